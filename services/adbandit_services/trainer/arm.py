"""One arm's place in a trainer: active or standby, and what to do when a step fails."""

import logging
import math
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, ConfigError, Unavailable
from adbandit.storage import LeaseHeld, LeaseLost, Publisher, open_log
from adbandit_services.process import Trouble
from adbandit_services.trainer import metrics
from adbandit_services.trainer.pages import Pages
from adbandit_services.trainer.training import Training

logger = logging.getLogger(__name__)
_RETRY_SECONDS = 1.0
_RELOAD_SECONDS = 5.0
_REPORT_SECONDS = 1.0


class Arm:
    """Every rank has one. They go by rank 0's clock, and an error on one is an error on all."""

    def __init__(self, name: str, settings: Settings, pages: Pages) -> None:
        self._name, self._pages, self._group = name, pages, pages.process_group
        self._settings = settings
        self._log = open_log(settings)
        self._publisher = Publisher(settings, name)
        self._training: Training | None = None
        self._held = ExitStack()
        self._standing_by = False
        self._not_before: dict[str, float] = {}
        self._troubles = {
            work: Trouble(f"arm {name}: {work}") for work in ("starting", "learning", "publishing")
        }
        metrics.begin(name)
        metrics.LAG.labels(name).set(math.nan)

    def step(self) -> bool:
        """Do a little work. Returns whether more is waiting."""
        if self._training is None:
            return self._attempt("starting", self._take_over)
        # Apart, so that learning goes on without the registry, and publishing without the log.
        busy = self._attempt("learning", self._training.step)
        self._attempt("publishing", self._publish)
        return busy

    def close(self) -> None:
        self._not_before.clear()
        try:
            if self._training:
                self._attempt("publishing", self._training.finish)
        finally:
            self._let_go()
            self._log.close()

    def _is_due(self, work: str) -> bool:
        return self._group.broadcast(time.monotonic() >= self._not_before.get(work, 0))

    def _attempt(self, work: str, action: Callable[[], bool | None]) -> bool:
        if not self._is_due(work):
            return False
        try:
            with self._group.together():
                result = action()
        except LeaseLost as error:
            logger.warning("%s; going back to the last checkpoint", error)
            self._let_go()
        except Unavailable as error:
            self._failed(work, error, _RETRY_SECONDS)
        except BaseException as error:
            # The learner may have stopped halfway through a batch, so nothing of it is saved.
            training = self._training
            self._let_go()
            if isinstance(error, ConfigError) or not isinstance(error, Exception):
                raise
            self._failed(work, error, _RELOAD_SECONDS)
            self._not_before["starting"] = self._not_before[work]
            unforeseen = not isinstance(error, AdbanditError | OSError | sqlite3.Error)
            if self._group.broadcast(training is not None and unforeseen):
                with suppress(AdbanditError):
                    self._group.on_first(training.find_culprits if training else tuple)
        else:
            self._troubles[work].clear()
            return bool(result)
        return False

    def _failed(self, work: str, error: Exception, pause: float) -> None:
        self._troubles[work].report(error)
        metrics.ERRORS.labels(self._name).inc()
        self._not_before[work] = time.monotonic() + pause

    def _take_over(self) -> bool:
        if not self._group.on_first(self._take_lease):
            return False
        try:
            training = Training(self._settings, self._publisher, self._log, self._pages)
            self._training = self._held.enter_context(closing(training))
            self._group.all_gather(None)  # or only some ranks might have started
        except BaseException:
            self._let_go()
            raise
        self._standing_by = False
        metrics.ACTIVE.labels(self._name).set(1)
        learnt = training.learner.trained.impressions
        logger.info("arm %s: training, with %d impressions learnt so far", self._name, learnt)
        return True

    def _take_lease(self) -> bool:
        try:
            self._held.enter_context(self._publisher)
        except LeaseHeld as error:
            self._stand_by(error)
            return False
        return True

    def _stand_by(self, error: LeaseHeld) -> None:
        if not self._standing_by:
            logger.info("arm %s: standby, while %s trains it", self._name, error.holder)
        self._standing_by = True
        self._not_before["starting"] = time.monotonic() + _RETRY_SECONDS
        self._publisher.copy_to_disk()

    def _publish(self) -> None:
        if self._training is None:
            return
        self._training.save_if_due()
        if self._is_due("reporting"):
            self._training.report()
            # An operator may have moved the pointer.
            self._group.on_first(self._publisher.copy_to_disk)
            self._not_before["reporting"] = time.monotonic() + _REPORT_SECONDS

    def _let_go(self) -> None:
        self._training = None
        metrics.ACTIVE.labels(self._name).set(0)
        metrics.LAG.labels(self._name).set(math.nan)
        metrics.SILENT.labels(self._name).set(0)
        metrics.NO_CONVERSIONS.labels(self._name).set(0)
        self._held.close()
