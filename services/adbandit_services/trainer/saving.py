"""Rank 0's dealings with the registry: versions, checkpoints, figures, rollbacks and erasures."""

import logging
import math
import time
from contextlib import suppress

from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.events import Offsets
from adbandit.core.forgetting import NO_MARK
from adbandit.core.wire.schema import Trained
from adbandit.storage import Publisher
from adbandit.storage.erasures import Erasures
from adbandit.storage.opening import scrub_models
from adbandit.training.erasing import erase_ads, with_requests
from adbandit.training.pipeline import Pipeline
from adbandit.training.publishing import RegistryWatcher
from adbandit_services import memory
from adbandit_services.trainer import metrics
from adbandit_services.trainer.figures import Reporter
from adbandit_services.trainer.schedule import Schedule
from adbandit_services.trainer.source import LogSource

logger = logging.getLogger(__name__)
_WORK_PER_WRITE = 100  # the figures of many ads are written less often
_ERASING_SECONDS = 10.0  # between two checkpoints for erasures, so that many share one


class Saver:
    def __init__(
        self, settings: Settings, publisher: Publisher, pipeline: Pipeline, source: LogSource
    ) -> None:
        self._settings, self._publisher, self._arm = settings, publisher, publisher.arm
        self._pipeline, self._learner, self._source = pipeline, pipeline.learner, source
        self._watcher, self._reporter = (
            RegistryWatcher(publisher, pipeline),
            Reporter(settings, pipeline),
        )
        self._published: Trained | None = Trained()
        """What the last version had learnt; None if one is owed whatever has been learnt."""
        self.unsaved = self._registry_answers = False
        self.saved_offsets = source.offsets
        self._ads_offsets: Offsets | None = None
        self._ads_due = self._erasing_due = 0.0
        self._longest = settings.trainer.publish_every
        self._publishes = Schedule(self._longest, time.monotonic())
        self._checkpoints = Schedule(self._longest, time.monotonic())
        self.erasures, self._erased = Erasures(settings), NO_MARK

    def start(self, restored: bool) -> None:
        """`restored` says whether the pipeline comes from a checkpoint."""
        pipeline, trained = self._pipeline, self._learner.trained
        for index in self._publisher.folder.glob("join.db*"):  # of checkpoints in format 1
            index.unlink()
        if not pipeline.join.needs_rebuilding:  # it has read nothing, so the store is another's
            pipeline.join.store.clear()
        if any(known.trained == trained for known in self._publisher.catalog().versions):
            self._published = trained.model_copy()
        if not restored and self._watcher.inherit(self._settings):
            self._published = None
        self._follow()
        if pipeline.recover(self._watcher.served_versions()):
            self._published = None

    def worked(self, seconds: float, behind: bool) -> None:
        for schedule in (self._publishes, self._checkpoints):
            schedule.worked(seconds, behind)

    def hurry(self) -> None:
        """Nothing waits for its turn."""
        self._ads_due = self._erasing_due = 0.0

    def is_due(self) -> bool:
        # If only other arms had traffic, the offsets must still keep ahead of retention.
        learnt, now = self._learner.trained != self._published, time.monotonic()
        return self._publishes.due(now) if learnt else self.unsaved and self._checkpoints.due(now)

    def save_on_schedule(self, began: float) -> None:
        learnt = self._learner.trained != self._published
        self.save()
        self._checkpoints.done(began, time.monotonic())
        if learnt:
            self._publishes.done(began, time.monotonic())

    def save(self) -> None:
        self._follow()
        if self._learner.trained != self._published:
            self._publish()
        elif self.unsaved:
            self._publisher.save(self._pipeline.checkpoint(), resumed=self._watcher.resumed)
        else:
            return
        self._saved()
        self._published = self._learner.trained.model_copy()

    def was_rolled_back(self) -> bool:
        """By an operator, since the last checkpoint."""
        self._follow()
        return self._watcher.resumed is not None

    def follow_if_possible(self) -> None:
        if self._registry_answers:
            # What was served after a rollback must not be undone by it. A registry that is down
            # is left to publishing, which reports that and tries again at its own pace.
            with suppress(Unavailable):
                self._follow()

    def amend(self) -> None:
        """Rankers serve a version that was gone back to as it is, so its successor is urgent."""
        try:
            if self._pipeline.amend(self._source.again):
                self._published, self._publishes = None, Schedule(self._longest, -math.inf)
        except Unavailable as error:  # halfway, so this learner must not be saved
            raise AdbanditError(str(error)) from None

    def report(self) -> None:
        self._publisher.put_figures(self._reporter.figures().model_dump())
        if (
            (offsets := self._source.offsets)
            and self._ads_offsets != offsets
            and (began := time.monotonic()) >= self._ads_due
        ):
            self._publisher.put_ads(self._pipeline.ads.to_bytes())
            self._ads_offsets = offsets
            self._ads_due = began + _WORK_PER_WRITE * (time.monotonic() - began)

    def new_erasures(self) -> Array | None:
        """If there are any, and it is their turn. Apply them, then `save_erased`."""
        if time.monotonic() < self._erasing_due:
            return None
        self.erasures.read()
        forgotten = with_requests(self.erasures, store := self._pipeline.join.store)
        if forgotten.mark == self._erased:
            store.erase(forgotten)  # one that was made anew has nothing to erase, but is to know it
            return None
        return forgotten.since(self._erased).erasures

    def save_erased(self) -> None:
        """It costs a checkpoint. It makes no version, which would push an older one out."""
        publisher, forgotten = self._publisher, self._source.forgotten
        if publisher.catalog().checkpoint:
            publisher.save(self._pipeline.checkpoint(), resumed=self._watcher.resumed)
            self._saved()
        erase_ads(publisher.registry, self._arm, forgotten)
        self._erasing_due = time.monotonic() + _ERASING_SECONDS
        self._erased = forgotten.mark
        with suppress(Unavailable):  # the eraser does it too, reports the fault and tries again
            scrub_models(self._settings)

    def close(self) -> None:
        self.erasures.close()

    def _saved(self) -> None:
        self._pipeline.commit()
        self._watcher.resumed, self.saved_offsets = None, self._source.offsets
        self.unsaved = False
        memory.give_back()

    def _follow(self) -> None:
        self._registry_answers = False
        if self._watcher.follow():
            self._published, self.unsaved = self._learner.trained.model_copy(), True
        self._registry_answers = True
        self.amend()

    def _publish(self) -> None:
        arm, version = self._arm, self._publisher.next_version()
        snapshot, failed_check = self._pipeline.propose(version, time.time())
        held = failed_check.reason if failed_check else None
        checkpoint = self._pipeline.checkpoint()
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
