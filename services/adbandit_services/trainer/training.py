"""Training one arm while holding its lease: read, learn, publish."""

import logging
import math
import time
from collections import Counter
from contextlib import suppress

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.events import Offsets
from adbandit.core.forgetting import NO_MARK
from adbandit.core.wire.schema import Trained
from adbandit.core.workers.process_group import ProcessGroup
from adbandit.storage import EventLog, Page, Publisher, replay
from adbandit.storage.erasures import Erasures
from adbandit.storage.opening import scrub_models
from adbandit.storage.rejects import MALFORMED
from adbandit.training.erasing import erase_ads, with_requests
from adbandit.training.publishing import RegistryWatcher, resume
from adbandit_services import memory
from adbandit_services.trainer import metrics
from adbandit_services.trainer.figures import Reporter
from adbandit_services.trainer.rejects import keep_rejects
from adbandit_services.trainer.schedule import Schedule
from adbandit_services.trainer.source import LogSource
from adbandit_services.trainer.sweeper import Sweeper

logger = logging.getLogger(__name__)
_WORK_PER_WRITE = 100  # the figures of many ads are written less often
_ERASING_SECONDS = 10.0  # between two checkpoints for erasures, so that many share one


class Training:
    """Starts from the arm's checkpoint. What it has not saved is read from the log again."""

    def __init__(
        self,
        settings: Settings,
        publisher: Publisher,
        log: EventLog,
        process_group: ProcessGroup | None = None,
    ) -> None:
        process_group = process_group or ProcessGroup()
        self._arm = arm = publisher.arm
        self._publisher, self._settings = publisher, settings
        self._rejects = settings.data_dir / "arms" / arm / MALFORMED
        catalog = publisher.catalog()
        pipeline, restored = resume(
            publisher, settings, process_group, publisher.folder / "outcomes.db"
        )
        self.pipeline, self.learner = pipeline, (learner := pipeline.learner)
        for index in publisher.folder.glob("join.db*"):  # of checkpoints in format 1
            index.unlink()
        if not pipeline.join.needs_rebuilding:  # it has read nothing, so the store is another's
            pipeline.join.store.clear()
        self._source = source = LogSource(
            arm, settings, log, process_group, pipeline.join.watermark, publisher.check
        )
        self._quarantine, self._sweeper = source.quarantine, Sweeper(pipeline, source.again)
        self._saved_offsets = self._tried_offsets = source.offsets
        self._longest = settings.trainer.publish_every
        self._outcomes = Counter(pipeline.join.tally)
        self._last_event = time.monotonic()
        self._watcher = RegistryWatcher(publisher, pipeline)
        self._reporter = Reporter(settings, pipeline)
        self._published: Trained | None = Trained()
        """What the last version had learnt; None if one is owed whatever has been learnt."""
        if any(known.trained == learner.trained for known in catalog.versions):
            self._published = learner.trained.model_copy()
        if not restored and self._watcher.inherit(settings):
            self._published = None
        self._unsaved = self._registry_answers = False
        self._ads_offsets: Offsets | None = None
        self._ads_due = 0.0
        self._down = frozenset[str]()
        self._publishes = Schedule(self._longest, time.monotonic())
        self._checkpoints = Schedule(self._longest, time.monotonic())
        self._erasures, self._erased, self._erasing_due = Erasures(settings), NO_MARK, 0.0
        self._follow()
        if pipeline.recover(self._watcher.served_versions()):
            self._published = None
        self._erase()

    def step(self) -> bool:
        """Returns whether more is waiting."""
        self._publisher.check()
        if self.pipeline.join.needs_rebuilding:
            self._source.verify()
            logger.info("arm %s: reading the open click window from the log", self._arm)
            self.pipeline.rebuild(self._source.again, self._source.again_scattered)
        self._amend()
        began, behind = time.monotonic(), False
        try:
            behind = self._take_page()
        finally:  # an arm that cannot read has time to publish
            for schedule in (self._publishes, self._checkpoints):
                schedule.worked(time.monotonic() - began, behind)
        if self._sweeper.step(behind):
            self._count_outcomes()
        return behind or self._sweeper.busy

    def save_if_due(self) -> None:
        # If only other arms had traffic, the offsets must still keep ahead of retention.
        learnt, began = self.learner.trained != self._published, time.monotonic()
        if self._publishes.due(began) if learnt else self._unsaved and self._checkpoints.due(began):
            self.save()
            self._checkpoints.done(began, time.monotonic())
            if learnt:
                self._publishes.done(began, time.monotonic())

    def save(self) -> None:
        """Write the checkpoint, with a new version if anything was learnt."""
        self._follow()
        if self.learner.trained != self._published:
            self._publish()
        elif self._unsaved:
            self._publisher.save(self.pipeline.checkpoint(), resumed=self._watcher.resumed)
        else:
            return
        self._saved()
        self._published = self.learner.trained.model_copy()

    def report(self) -> None:
        """Obey the operator, and tell rankers the arm's figures."""
        self._follow()
        if self._watcher.resumed is not None:
            self.save()
        if time.monotonic() >= self._erasing_due:
            self._erase()
        self._publisher.put_figures(self._reporter.figures().model_dump())
        if (
            (offsets := self._source.offsets)
            and self._ads_offsets != offsets
            and (began := time.monotonic()) >= self._ads_due
        ):
            self._publisher.put_ads(self.pipeline.ads.to_bytes())
            self._ads_offsets = offsets
            self._ads_due = began + _WORK_PER_WRITE * (time.monotonic() - began)

    def finish(self) -> None:
        self._ads_due = self._erasing_due = 0.0
        self.save()
        self.report()

    def find_culprits(self) -> None:
        """After an error, among the events that were read since the last checkpoint."""
        self._quarantine.search(
            replay(self._source.whole, self._saved_offsets, self._tried_offsets)
        )

    def close(self) -> None:
        self.pipeline.close()
        self._sweeper.close()
        self._source.close()
        self._erasures.close()

    def _saved(self) -> None:
        self.pipeline.commit()
        self._watcher.resumed, self._saved_offsets = None, self._source.offsets
        self._unsaved = False
        memory.give_back()

    def _erase(self) -> None:
        """It costs a checkpoint. It makes no version, which would push an older one out."""
        self._erasures.read()
        forgotten = with_requests(self._erasures, store := self.pipeline.join.store)
        if forgotten.mark == self._erased:
            store.erase(forgotten)  # one that was made anew has nothing to erase, but is to know it
            return
        self._source.forget(forgotten)
        self.pipeline.erase(forgotten, self._sweeper.sweep)
        publisher = self._publisher
        if publisher.catalog().checkpoint:
            publisher.save(self.pipeline.checkpoint(), resumed=self._watcher.resumed)
            self._saved()
        erase_ads(publisher.registry, self._arm, forgotten)
        self._erasing_due = time.monotonic() + _ERASING_SECONDS
        self._erased = forgotten.mark
        with suppress(Unavailable):  # the eraser does it too, reports the fault and tries again
            scrub_models(self._settings)

    def _take_page(self) -> bool:
        try:
            page = self._source.next_page()
        except Unavailable:
            metrics.LAG.labels(self._arm).set(math.nan)
            raise
        self._tried_offsets = page.offsets
        if page.count and self._registry_answers:
            # What was served after a rollback must not be undone by it. A registry that is down
            # is left to publishing, which reports that and tries again at its own pace.
            with suppress(Unavailable):
                self._follow()
        self._learn(page)
        if page.count:
            self._last_event = time.monotonic()
        else:
            self.pipeline.pause(time.monotonic() - self._last_event)
        return bool(page.behind)

    def _follow(self) -> None:
        self._registry_answers = False
        if self._watcher.follow():
            self._published, self._unsaved = self.learner.trained.model_copy(), True
        self._registry_answers = True
        self._amend()

    def _amend(self) -> None:
        """Rankers serve a version that was gone back to as it is, so its successor is urgent."""
        try:
            if self.pipeline.amend(self._source.again):
                self._published, self._publishes = None, Schedule(self._longest, -math.inf)
        except Unavailable as error:  # halfway, so this learner must not be saved
            raise AdbanditError(str(error)) from None

    def _publish(self) -> None:
        arm, version = self._arm, self._publisher.next_version()
        snapshot, failed_check = self.pipeline.propose(version, time.time())
        held = failed_check.reason if failed_check else None
        checkpoint = self.pipeline.checkpoint()
        if (
            self._publisher.save(checkpoint, snapshot, held, self._watcher.resumed).serving
            == version
        ):
            self._watcher.serve(snapshot)
        if failed_check:
            metrics.HELD.labels(arm, failed_check.cause).inc()
            logger.error("arm %s: version %d is held back: %s", arm, version, held)
            return
        metrics.PUBLISHED.labels(arm).inc()
        logger.info(
            "arm %s: published version %d (%d impressions, %d clicks)",
            *(arm, version, snapshot.trained.impressions, snapshot.trained.clicks),
        )

    def _count_outcomes(self) -> None:
        for outcome, count in (self.pipeline.join.tally - self._outcomes).items():
            metrics.OUTCOMES.labels(self._arm, outcome).inc(count)
        self._outcomes, self._unsaved = Counter(self.pipeline.join.tally), True

    def _note_partitions(self, down: frozenset[str]) -> None:
        if down != self._down:
            news = f"going on without {', '.join(sorted(down))}" if down else "all can be read"
            logger.warning("arm %s: partitions of the log: %s", self._arm, news)
        self._down = down

    def _consume(self, page: Page) -> None:
        screened = self._quarantine.screen(page)
        with self._quarantine.risking(screened) as large:
            rejects = self.pipeline.consume(screened)
            if large:
                self.learner.flush()
        if rejects:
            metrics.MALFORMED.labels(self._arm).inc(len(rejects))
            others = [pair for pair in rejects if pair[0] not in self._quarantine]
            blamed = [(r, "it stopped the trainer") for r in page.records if r in self._quarantine]
            keep_rejects(self._rejects, blamed + others, self._erasures.known)

    def _learn(self, page: Page) -> None:
        arm = self._arm
        if page.count:
            self._consume(page)
            self._count_outcomes()
        if page.expired:
            metrics.EXPIRED.labels(arm).inc(page.expired)
            logger.error(
                "arm %s: %d events were LOST: retention deleted them before they were read. "
                "Training resumes at the oldest event that is left",
                *(arm, page.expired),
            )
        self._source.offsets = page.offsets
        join = self.pipeline.join
        metrics.SILENT.labels(arm).set(bool(join.held.clicks.alarm) or join.held.unconfirmed)
        metrics.NO_CONVERSIONS.labels(arm).set(
            join.conversions.sales.silent_since(join.watermark.now) is not None
        )
        self._note_partitions(page.down)
        metrics.EVENTS.labels(arm).inc(page.count and page.count - len(join.offers))
        metrics.LAG.labels(arm).set(math.nan if page.down else page.lag)
        metrics.LAST_READ.labels(arm).set_to_current_time()
