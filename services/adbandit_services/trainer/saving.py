"""Saving the arms of one feed, on rank 0. They save together, so that they can start together."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.forgetting import NO_MARK
from adbandit.storage.erasures import Erasures
from adbandit.storage.opening import scrub_models
from adbandit.training.erasing import erase_ads, with_requests
from adbandit.training.feed import Feed
from adbandit_services import memory
from adbandit_services.trainer.publishing import Publishing
from adbandit_services.trainer.schedule import Schedule
from adbandit_services.trainer.source import LogSource
from adbandit_services.trainer.stores import delete_stores

_ERASING_SECONDS = 10.0  # between two checkpoints for erasures, so that many share one
_EARLY = 0.5  # of its interval: an arm that has waited so long publishes along with another
_MOST_UNEVEN = 3  # saves in a row that only some arms have made; then they go on apart


class Saver:
    def __init__(self, settings: Settings, arm: Publishing, feed: Feed, source: LogSource) -> None:
        self._settings, self._feed, self._source = settings, feed, source
        self.arms = [arm]
        self.unsaved = self.has_saved = False
        self.saved_offsets, self._uneven = source.offsets, 0
        self._checkpoints = Schedule(settings.trainer.publish_every, time.monotonic())
        self.erasures, self._erased, self._erasing_due = Erasures(settings), NO_MARK, 0.0

    @property
    def folders(self) -> list[Path]:
        """The first has the outcome store."""
        return [arm.publisher.folder for arm in self.arms]

    def check(self) -> None:
        for arm in self.arms:
            arm.publisher.check()

    def amend(self) -> None:
        for arm in self.arms:
            arm.amend(self._source.again)

    def follow_if_possible(self) -> None:
        for arm in self.arms:
            arm.follow_if_possible(self._source.again)

    def was_rolled_back(self) -> bool:
        """Whether an operator has rolled any arm back since its last checkpoint."""
        for arm in self.arms:
            arm.follow(self._source.again)
        return any(arm.was_rolled_back for arm in self.arms)

    def worked(self, seconds: float, behind: bool) -> None:
        for schedule in (self._checkpoints, *(arm.schedule for arm in self.arms)):
            schedule.worked(seconds, behind)

    def hurry(self) -> None:
        """Nothing waits for its turn."""
        self._erasing_due = 0.0
        for arm in self.arms:
            arm.ads_due = 0.0

    def is_due(self) -> bool:
        now = time.monotonic()
        if schedules := [arm.schedule for arm in self.arms if arm.has_learnt]:
            return any(schedule.due(now) for schedule in schedules)
        # If only other arms had traffic, the offsets must still keep ahead of retention.
        return self.unsaved and self._checkpoints.due(now)

    def save_on_schedule(self, began: float) -> None:
        now = time.monotonic()
        published = self._save([arm for arm in self.arms if arm.schedule.due(now, _EARLY)])
        for schedule in (self._checkpoints, *(arm.schedule for arm in published)):
            schedule.done(began, time.monotonic())

    def save(self, publish: bool = True) -> None:
        self._save(self.arms if publish else [])

    def report(self) -> None:
        for arm in self.arms:
            arm.report(self._source.offsets)

    def new_erasures(self) -> Array | None:
        """If there are any, and it is their turn. Apply them, then `save_erased`."""
        if time.monotonic() < self._erasing_due:
            return None
        self.erasures.read()
        forgotten = with_requests(self.erasures, store := self._feed.join.store)
        if forgotten.mark == self._erased:
            store.erase(forgotten)  # one that was made anew has nothing to erase, but is to know it
            return None
        return forgotten.since(self._erased).erasures

    def save_erased(self) -> None:
        """It costs a checkpoint. It makes no version, which would push an older one out."""
        forgotten = self._source.forgotten
        if any(arm.publisher.catalog().checkpoint for arm in self.arms):
            self._write([])
        for arm in self.arms:
            erase_ads(arm.publisher.registry, arm.publisher.arm, forgotten)
        self._erasing_due = time.monotonic() + _ERASING_SECONDS
        self._erased = forgotten.mark
        with suppress(Unavailable):  # the eraser does it too, reports the fault and tries again
            scrub_models(self._settings)

    def close(self) -> None:
        self.erasures.close()

    def _save(self, due: Sequence[Publishing]) -> list[Publishing]:
        """Returns those of these that had a version to publish."""
        self.unsaved |= self.was_rolled_back()
        if (publishing := [arm for arm in due if arm.has_learnt]) or self.unsaved:
            self._write(publishing)
        return publishing

    def _write(self, publishing: Sequence[Publishing]) -> None:
        """One arm's fault does not keep the others from saving."""
        errors: list[AdbanditError] = []
        for arm in self.arms:
            try:
                arm.save(arm in publishing)
            except AdbanditError as error:
                errors.append(error)
        if errors:
            self.unsaved = True
            self._uneven += len(errors) < len(self.arms)
            worst = min(errors, key=lambda error: isinstance(error, Unavailable))
            raise AdbanditError(str(worst)) if self._uneven > _MOST_UNEVEN else worst
        self._feed.commit()
        delete_stores(self.folders[1:])
        self.saved_offsets, self._uneven = self._source.offsets, 0
        self.unsaved, self.has_saved = False, True
        memory.give_back()
