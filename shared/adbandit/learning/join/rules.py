"""What an impression's feedback makes of it: shown, clicked, dismissed, released."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from adbandit.config import Settings
from adbandit.learning.join.changes import Change, Impression
from adbandit.learning.join.index import FeedbackRow
from adbandit.learning.join.schedule import Schedule

ByKind: TypeAlias = Mapping[str, FeedbackRow]
"""The first feedback of each kind for one impression."""


class _Facts(NamedTuple):
    shown: bool = False
    clicked: bool = False
    dismissed: bool = False
    released: bool = False
    priced: bool = False
    revenue: float = 0.0


class Rules:
    """A `slot` is the impression's place in the schedule; None if the arm does not learn it."""

    def __init__(self, settings: Settings) -> None:
        self._window = settings.trainer.click_window
        self._confirmed = settings.impressions == "confirmed"
        self.schedule = Schedule(self._window)

    def on_time(self, impression: Impression, feedback: FeedbackRow) -> bool:
        return feedback.happened - impression.time <= self._window

    def change(
        self, slot: int | None, impression: Impression, was: ByKind | None, now: ByKind
    ) -> Change | None:
        """From the feedback that it had to what it has. `was` is None for a new impression."""
        if was is None and not now and not self._confirmed:  # most are, so this is worth having
            released = slot is not None and self.schedule.released(slot)
            position, learnt = impression.ad.position, slot is not None
            change = Change(impression, position, learnt, True, False, False, released)
        else:
            before = _Facts() if was is None else self._facts(slot, impression, was)
            after = self._facts(slot, impression, now)
            if before == after:
                return None
            # A click must land on the position under which its impression was counted.
            position = _position(impression, (was or {}) if before.released else now)
            raised = [new and not old for old, new in zip(before[:-1], after[:-1], strict=True)]
            change = Change(impression, position, slot is not None, *raised)
            change.revenue = after.revenue - before.revenue
        if slot is not None and change.shown:
            self.schedule.saw_impression(slot)
        if slot is not None and change.clicked:
            self.schedule.saw_click(now["click"].time - impression.time)
        return change

    def release(self, impression: Impression, feedback: ByKind) -> Change | None:
        """Its slot has just become due."""
        facts = self._facts(None, impression, feedback)
        if facts.shown and not facts.clicked:  # a click has released it already
            return Change(impression, _position(impression, feedback), True, released=True)
        return None

    def _facts(self, slot: int | None, impression: Impression, feedback: ByKind) -> _Facts:
        kinds = [kind for kind, one in feedback.items() if self.on_time(impression, one)]
        clicked = "click" in kinds
        shown = not self._confirmed or clicked or "impression" in kinds
        due = slot is not None and (self.schedule.released(slot) or clicked)
        # A caller that charged for the impression did not charge our price for its click as well.
        prices = [price for kind in kinds if (price := feedback[kind].price) is not None]
        revenue = sum(prices) if prices else clicked * impression.ad.price
        priced = clicked and bool(prices)
        return _Facts(shown, clicked, "dismiss" in kinds, shown and due, priced, revenue)


def _position(impression: Impression, feedback: ByKind) -> int:
    for kind in ("impression", "click", "dismiss"):
        if kind in feedback and (position := feedback[kind].position) is not None:
            return position
    return impression.ad.position
