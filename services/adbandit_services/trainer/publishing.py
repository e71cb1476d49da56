"""One arm's dealings with the registry: versions, checkpoints, figures and rollbacks."""

import logging
import math
import time
from contextlib import suppress

from adbandit.attribution import Read
from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.events import Offsets
from adbandit.core.wire.schema import Trained
from adbandit.storage import Publisher
from adbandit.training.pipeline import Pipeline
from adbandit.training.publishing import RegistryWatcher
from adbandit_services.trainer import metrics
from adbandit_services.trainer.figures import Reporter
from adbandit_services.trainer.schedule import Schedule

logger = logging.getLogger(__name__)
_WORK_PER_WRITE = 100  # the figures of many ads are written less often


class Publishing:
    """For rank 0. Wherever it takes `read`, that gives the log."""

    def __init__(self, settings: Settings, publisher: Publisher, pipeline: Pipeline) -> None:
        self._settings, self.publisher, self._arm = settings, publisher, publisher.arm
        self._pipeline, self._learner = pipeline, pipeline.learner
        self._watcher = RegistryWatcher(publisher, pipeline)
        self._reporter = Reporter(settings, pipeline)
        self._published: Trained | None = Trained()
        """What the last version had learnt; None if one is owed whatever has been learnt."""
        self._registry_answers = False
        self._ads_offsets: Offsets | None = None
        self.ads_due = 0.0
        self.schedule = Schedule(settings.trainer.publish_every, time.monotonic())

    @property
    def has_learnt(self) -> bool:
        """Since its last version."""
        return self._learner.trained != self._published

    @property
    def was_rolled_back(self) -> bool:
        """By an operator, since the last checkpoint."""
        return self._watcher.resumed is not None

    def start(self, restored: bool) -> None:
        """`restored` says whether the pipeline comes from a checkpoint."""
        pipeline, trained = self._pipeline, self._learner.trained
        for index in self.publisher.folder.glob("join.db*"):  # of checkpoints in format 1
            index.unlink()
        if any(known.trained == trained for known in self.publisher.catalog().versions):
            self._published = trained.model_copy()
        if not restored and self._watcher.inherit(self._settings):
            self._published = None
        self._follow()
        if pipeline.recover(self._watcher.served_versions()):
            self._published = None

    def follow(self, read: Read) -> None:
        self._follow()
        self.amend(read)

    def follow_if_possible(self, read: Read) -> None:
        if self._registry_answers:
            # What was served after a rollback must not be undone by it. A registry that is down
            # is left to publishing, which reports that and tries again at its own pace.
            with suppress(Unavailable):
                self.follow(read)

    def amend(self, read: Read) -> None:
        """Rankers serve a version that was gone back to as it is, so its successor is urgent."""
        try:
            if self._pipeline.amend(read):
                self._published = None
                self.schedule = Schedule(self._settings.trainer.publish_every, -math.inf)
        except Unavailable as error:  # halfway, so this learner must not be saved
            raise AdbanditError(str(error)) from None

    def save(self, publish: bool) -> None:
        """The checkpoint, and perhaps a new version with it."""
        if publish:
            self._publish()
            self._published = self._learner.trained.model_copy()
        else:
            self.publisher.save(self._pipeline.checkpoint(), resumed=self._watcher.resumed)
        self._watcher.resumed = None

    def report(self, offsets: Offsets) -> None:
        self.publisher.put_figures(self._reporter.figures().model_dump())
        if offsets and self._ads_offsets != offsets and (began := time.monotonic()) >= self.ads_due:
            self.publisher.put_ads(self._pipeline.ads.to_bytes())
            self._ads_offsets = offsets
            self.ads_due = began + _WORK_PER_WRITE * (time.monotonic() - began)

    def _follow(self) -> None:
        self._registry_answers = False
        if self._watcher.follow():
            self._published = self._learner.trained.model_copy()
        self._registry_answers = True

    def _publish(self) -> None:
        arm, version = self._arm, self.publisher.next_version()
        snapshot, failed_check = self._pipeline.propose(version, time.time())
        held = failed_check.reason if failed_check else None
        checkpoint = self._pipeline.checkpoint()
        catalog = self.publisher.save(checkpoint, snapshot, held, self._watcher.resumed)
        if catalog.serving == version:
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
