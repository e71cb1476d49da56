"""Training one arm while holding its lease: read, learn, publish."""

import logging
import time
from collections import Counter

from adbandit.config import Settings
from adbandit.errors import FormatError
from adbandit.learning import Learner
from adbandit.schema import Trained
from adbandit.snapshot import Snapshot
from adbandit.stores import EventLog, Page, Publisher, replay
from adbandit.stores.log import PAGE_RECORDS
from adbandit_services.trainer import metrics
from adbandit_services.trainer.rejects import set_aside
from adbandit_services.trainer.schedule import Schedule

logger = logging.getLogger(__name__)


class Training:
    """Starts from the arm's checkpoint. What it has not saved is read from the log again."""

    def __init__(self, settings: Settings, publisher: Publisher, log: EventLog) -> None:
        self._arm = arm = publisher.arm
        self._publisher = publisher
        self._log = log
        self._rejects = settings.data_dir / "arms" / arm / "malformed.jsonl"
        versions = publisher.registry.catalog(arm).versions
        index = publisher.folder / "join.db"
        restored = publisher.restore(lambda data: Learner.restore(data, arm, settings, index))
        self.learner = learner = restored or Learner(arm, settings, index)
        self._offsets = dict(learner.offsets)
        self._outcomes = Counter(learner.outcomes)
        self._published = versions[-1].trained if versions else Trained()
        self._unsaved = False
        self._publishes = Schedule(settings.trainer.publish_every, time.monotonic())
        self._checkpoints = Schedule(settings.trainer.publish_every, time.monotonic())

    def step(self) -> bool:
        """Returns whether more is waiting."""
        self._publisher.check()
        if self.learner.unindexed:
            logger.info("arm %s: rebuilding the click index from the log", self._arm)
            self.learner.reindex(replay(self._log, *self.learner.unindexed))
        page = self._log.read(self._offsets, limit=PAGE_RECORDS)
        self._learn(page)
        return bool(page.behind)

    def save_if_due(self) -> None:
        now = time.monotonic()
        if self.learner.trained != self._published:
            if self._publishes.due(now):
                self.save()
                self._publishes.done(now)
                self._checkpoints.done(now)
        elif self._unsaved and self._checkpoints.due(now):
            # Only other arms had traffic. The offsets must still keep ahead of retention.
            self.save()
            self._checkpoints.done(now)

    def save(self) -> None:
        """Write the checkpoint, with a new version if anything was learnt."""
        trained = self.learner.trained.model_copy()
        if trained == self._published and not self._unsaved:
            return
        try:
            snapshot = None if trained == self._published else self._snapshot()
            checkpoint = self.learner.checkpoint()
        except FormatError as error:
            # No checkpoint either: the last one is the way back.
            logger.error("arm %s: not published: %s", self._arm, error)
            metrics.REFUSED.labels(self._arm).inc()
            return
        self._publisher.save(checkpoint, snapshot)
        self._published, self._unsaved = trained, False
        self.learner.committed()
        if snapshot:
            metrics.PUBLISHED.labels(self._arm).inc()
            logger.info(
                "arm %s: published version %d (%d impressions, %d clicks)",
                *(self._arm, snapshot.version, trained.impressions, trained.clicks),
            )

    def figures(self) -> dict[str, object]:
        """What rankers can show of this trainer."""
        return {
            "time": time.time(),
            "trained": self.learner.trained.model_dump(),
            "outcomes": dict(self.learner.outcomes),
        }

    def close(self) -> None:
        self.learner.close()

    def _snapshot(self) -> Snapshot:
        return self.learner.snapshot(self._publisher.next_version(), time.time())

    def _learn(self, page: Page) -> None:
        arm = self._arm
        if page.records:
            if rejects := self.learner.consume(page):
                metrics.MALFORMED.labels(arm).inc(len(rejects))
                set_aside(self._rejects, rejects)
            self._unsaved = True
            for outcome, count in (self.learner.outcomes - self._outcomes).items():
                metrics.OUTCOMES.labels(arm, outcome).inc(count)
            self._outcomes = Counter(self.learner.outcomes)
        if page.expired:
            metrics.EXPIRED.labels(arm).inc(page.expired)
            logger.error(
                "arm %s: %d events were LOST: retention deleted them before they were read. "
                "Training resumes at the oldest event that is left",
                *(arm, page.expired),
            )
        self._offsets = page.offsets
        metrics.EVENTS.labels(arm).inc(len(page.records))
        metrics.LAG.labels(arm).set(page.lag)
        metrics.LAST_READ.labels(arm).set_to_current_time()
