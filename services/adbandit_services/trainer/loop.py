"""The trainer's main loop, which every rank runs: starting arms, merging them, and failures."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import combinations

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, ConfigError, Unavailable
from adbandit.core.events import Offsets
from adbandit.core.process_group import ProcessGroup
from adbandit.storage import EventLog, LeaseLost, open_log
from adbandit_services import memory
from adbandit_services.process import calm_collector
from adbandit_services.trainer.arm import RETRY_SECONDS, Arm
from adbandit_services.trainer.pages import Pages
from adbandit_services.trainer.training import Training

logger = logging.getLogger(__name__)
_IDLE_SECONDS = 0.2
_RELOAD_SECONDS = 5.0
_REPORT_SECONDS = 1.0
_APART_SECONDS, _WORK_PER_LOOK = 5.0, 100  # before two joins that disagree are compared again


def run_trainer(
    settings: Settings, arms: Sequence[str], stop: threading.Event, process_group: ProcessGroup
) -> None:
    """Train until any worker's `stop` is set, then save."""
    process_group.stop = stop
    calm_collector()
    memory.keep()
    with closing(Trainer(settings, arms, process_group)) as trainer:
        while not process_group.stopping():
            if not trainer.step():
                stop.wait(_IDLE_SECONDS)


class Trainer:
    """Each arm starts in a `Training` of its own. Those take turns, and merge when they meet.

    An error on one rank is an error on all.
    """

    def __init__(
        self, settings: Settings, arms: Sequence[str], process_group: ProcessGroup
    ) -> None:
        self._settings, self._group = settings, process_group
        self._arms = {name: Arm(name, settings) for name in arms}
        self.trainings: dict[Training, EventLog] = {}
        """Each with the reader that follows the log for it."""

    def step(self) -> bool:
        """Do a little work. Returns whether more is waiting."""
        busy = self._start_arms()
        for training in list(self.trainings):
            if training in self.trainings and not self._group.stopping():
                busy |= self._advance(training)
        return busy

    def close(self) -> None:
        for arm in self._arms.values():
            arm.hurry()
        with ExitStack() as stack:
            stack.callback(self._let_go, list(self._arms))
            for training in list(self.trainings):
                stack.callback(self._attempt, training.arms, "publishing", training.finish)

    def _start_arms(self) -> bool:
        if not self._start_missing():
            return False
        # Leases come free a moment apart, and an arm that starts late cannot share the store.
        for arm in self._arms.values():
            arm.put_off("starting", 0)
        self._start_missing()
        for one, other in combinations(list(self.trainings), 2):
            both = [*one.arms, *other.arms]
            if {one, other} <= self.trainings.keys() and self._group.on_first(
                partial(self._are_copies, one, other)
            ):
                self._attempt(both, "merging", partial(self._merge, one, other))
        # Before any of them opens its store, which another may need a copy of.
        for training in [one for one in self.trainings if not one.begun]:
            fetch = partial(self._group.on_first, partial(self._fetch_store, training))
            self._attempt(training.arms, "starting", fetch)
        return True

    def _start_missing(self) -> bool:
        active = {name for training in self.trainings for name in training.arms}
        started = [
            self._attempt([name], "starting", partial(self._start, arm))
            for name, arm in self._arms.items()
            if name not in active
        ]
        return any(started)

    def _start(self, arm: Arm) -> bool:
        if not self._group.on_first(arm.take_lease):
            return False
        try:
            with ExitStack() as stack:
                log = stack.enter_context(closing(open_log(self._settings)))
                pages = Pages(self._group, kafka=bool(self._settings.log))
                training = Training(self._settings, arm.publisher, log, pages, list(self._arms))
                self.trainings[training] = log
                stack.pop_all()
            self._group.all_gather(None)  # or only some ranks might have started
        except BaseException:
            self._let_go([arm.name])
            raise
        arm.activate(training.learner.trained.impressions)
        return True

    def _are_copies(self, one: Training, other: Training) -> bool:
        suspect = any(self._arms[name].failed_at for name in (*one.arms, *other.arms))
        return not suspect and one.is_copy_of(other)

    def _fetch_store(self, training: Training) -> None:
        others = [one for one in self.trainings if not one.begun and one is not training]
        training.fetch_store([folder for one in others for folder in one.folders])

    def _advance(self, training: Training) -> bool:
        leads = [one.offsets for one in self._partners(training)]
        # It stops where another stands, or on live traffic the two would never meet.
        most = next((one for one in leads if _is_ahead(one, training.offsets)), None)
        # Apart, so that learning goes on without the registry, and publishing without the log.
        busy = self._attempt(training.arms, "learning", partial(training.step, most))
        if training in self.trainings:
            self._attempt(training.arms, "publishing", partial(self._publish, training))
        if met := [one for one in self._partners(training) if one.offsets == training.offsets]:
            both = [*training.arms, *met[0].arms]
            self._attempt(both, "merging", partial(self._merge_if_agreed, training, met[0]))
        return busy

    def _publish(self, training: Training) -> None:
        training.save_if_due()
        if self._is_due(training.arms, "reporting"):
            training.report()
            for name in training.arms:  # an operator may have moved the pointer
                self._group.on_first(self._arms[name].publisher.copy_to_disk)
                self._arms[name].put_off("reporting", _REPORT_SECONDS)

    def _partners(self, training: Training) -> list[Training]:
        """Those that it could merge with, if they were at the same offsets."""
        if len(trainings := list(self.trainings)) < 2:
            return []
        ready = self._group.on_first(lambda: list(map(self._is_ready, trainings)))
        found = [one for one, yes in zip(trainings, ready, strict=True) if yes]
        return [one for one in found if one is not training and training in found]

    def _is_ready(self, training: Training) -> bool:
        arms = [self._arms[name] for name in training.arms]
        return all(a.is_due("merging") and training.is_ready_to_merge(a.failed_at) for a in arms)

    def _merge_if_agreed(self, one: Training, other: Training) -> None:
        began = time.monotonic()
        if not self._group.on_first(partial(one.agrees_with, other)):
            pause = max(_APART_SECONDS, _WORK_PER_LOOK * (time.monotonic() - began))
            for name in one.arms:
                self._arms[name].put_off("merging", pause)
            return
        if self._group.on_first(partial(other.is_older_than, one)):
            one, other = other, one
        self._merge(one, other)
        one.save(publish=False)

    def _merge(self, one: Training, other: Training) -> None:
        one.merge(other)
        self.trainings.pop(other).close()
        for name in one.arms:
            self._arms[name].failed_at = {}
        logger.info("arms %s share one join of the log", ", ".join(one.arms))

    def _is_due(self, names: Sequence[str], work: str) -> bool:
        return self._group.broadcast(all(self._arms[name].is_due(work) for name in names))

    def _attempt(self, names: Sequence[str], work: str, action: Callable[[], bool | None]) -> bool:
        if not self._is_due(names, work):
            return False
        arms = [self._arms[name] for name in names]
        try:
            with self._group.together():
                result = action()
        except LeaseLost as error:
            logger.warning("%s; going back to the last checkpoint", error)
            self._let_go(names)
        except Unavailable as error:
            for arm in arms:
                arm.failed(work, error, RETRY_SECONDS)
        except BaseException as error:
            # The learners may have stopped halfway through a batch, so nothing of them is saved.
            failed = self._let_go(names)
            if isinstance(error, ConfigError) or not isinstance(error, Exception):
                raise
            for arm in arms:
                arm.failed(work, error, _RELOAD_SECONDS)
                arm.put_off("starting", _RELOAD_SECONDS)
            self._suspect(failed, error)
        else:
            for arm in arms:
                arm.succeeded(work)
            return bool(result)
        return False

    def _suspect(self, failed: Sequence[Training], error: Exception) -> None:
        """One of the arms may be to blame; and for an error that nobody foresaw, an event."""
        of_disk, foreseen = self._group.broadcast(
            (isinstance(error, OSError | sqlite3.Error), isinstance(error, AdbanditError))
        )
        for training in () if of_disk else failed:
            for name in training.arms if len(training.arms) > 1 or not foreseen else ():
                self._arms[name].failed_at = training.tried_offsets
            if not foreseen:
                with suppress(AdbanditError):
                    self._group.on_first(training.find_culprits)

    def _let_go(self, names: Sequence[str]) -> list[Training]:
        """Returns the trainings that have ended."""
        ended = [one for one in self.trainings if set(one.arms) & set(names)]
        with ExitStack() as stack:
            for name in names:
                stack.callback(self._arms[name].let_go)
            for training in ended:
                stack.callback(self.trainings.pop(training).close)
                stack.callback(training.close)
        return ended


def _is_ahead(one: Offsets, other: Offsets) -> bool:
    return one != other and one.keys() == other.keys() and all(one[p] >= other[p] for p in one)
