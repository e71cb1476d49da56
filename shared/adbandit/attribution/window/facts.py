"""The rules that turn an impression's feedback into counts: shown, clicked, charged, retracted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adbandit.attribution.window.parsing import (
    CLICK,
    CONFIRMATION,
    CONVERSION,
    DISMISSAL,
    FEEDBACK,
    KIND_KEYS,
    LEAST_SKEW,
    RETRACTED,
    RETRACTION,
    SPARE_WINDOWS,
)
from adbandit.attribution.window.segments import Window
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import PER_CLICK, PER_IMPRESSION, Outcomes


def _feedback_at(window: Window, addresses: Ints) -> dict[str, Floats]:
    """By the names in `FEEDBACK`: what it says, or NaN where the address is 0."""
    places = np.flatnonzero(addresses)
    entries = window.entries(addresses.ravel()[places], FEEDBACK)
    feedback = {name: np.full(addresses.shape, np.nan) for name in FEEDBACK.names or ()}
    for name, values in feedback.items():
        values.ravel()[places] = entries[name]
    return feedback


class Rules(NamedTuple):
    click_window: float
    confirming: bool | None
    """An impression counts only with its own event, or a click. None leaves it to its decision."""
    sources: frozenset[str] | None
    """The arms whose traffic is to be learnt; None for all."""


class FeedbackSummary(NamedTuple):
    """What the guards and the conversions need of `Facts`: an entry for each impression."""

    clicked_at: Floats
    delay: Floats
    click_heard: Floats
    """The change in its clicks, without one that only a conversion shows."""
    click_time: Floats
    clicker: Floats
    """When its reported click happened, and the `short_user` that the click named; or NaN."""
    confirming: Array
    confirmed: Array
    just_confirmed_at: Floats
    just_retracted_at: Floats
    converted: Array
    charged: Array
    clicks: Floats
    dismissals: Floats
    priced: Floats
    revenue: Floats
    """Those four are the counts now."""

    def take(self, rows: Array) -> "FeedbackSummary":
        return FeedbackSummary(*(column[rows] for column in self))

    @classmethod
    def join(cls, parts: Sequence["FeedbackSummary"]) -> "FeedbackSummary":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


class Facts:
    """The first feedback of each kind for some impressions. Arrays are (kinds, impressions)."""

    def __init__(
        self,
        rows: Outcomes,
        logged: Floats,
        confirming: Array,
        window: Window,
        batch: int,
        rules: Rules,
        whole: bool = False,
    ) -> None:
        """`logged` is when the log took each row, and `batch` is the present batch's address.

        `confirming` says whose decisions ask for that.
        `whole` also looks for retractions of their whole requests.
        """
        self._rows, self._confirming = rows, confirming
        if rules.confirming is not None:
            self._confirming = np.full(len(rows), rules.confirming)
        addresses = window.find_kin(rows.key, len(KIND_KEYS))
        self._whole = np.zeros(len(rows), bool)
        if whole:
            own, shared = addresses[RETRACTION], window.find(rows.request ^ KIND_KEYS[RETRACTION])
            self._whole = (shared > 0) & ((own == 0) | (shared < own))
            own[self._whole] = shared[self._whole]
        self.feedback = _feedback_at(window, addresses)
        self.known, self.earlier = addresses > 0, (addresses > 0) & (addresses < batch)
        happened, longest = self.feedback["happened"], rules.click_window
        # Feedback that follows its decision's logging is on time, whatever the ranker's clock said.
        follows = (happened - logged >= -LEAST_SKEW) & (happened - logged <= longest)
        self._behind = np.where(logged - rows.time > longest * SPARE_WINDOWS, logged - rows.time, 0)
        self._rescued = follows & (self._behind > LEAST_SKEW) & (happened - rows.time > longest)
        self.on_time = (happened - rows.time <= longest) | self._rescued
        # Later, only chance would still have it in the window, and a sweep could not know that.
        kept = np.maximum(logged, rows.time) + longest * (1 + SPARE_WINDOWS)
        self.on_time &= self.feedback["received"] <= kept
        proofs = [CLICK, CONVERSION]  # a conversion implies its click
        received = np.where(self.on_time[proofs], self.feedback["received"][proofs], np.nan)
        self.clicked_at = np.fmin(*received)
        self.delays = self.clicked_at - np.where(self._rescued[proofs].any(0), logged, rows.time)
        priced = self.on_time[:CONVERSION] & ~np.isnan(self.feedback["price"][:CONVERSION])
        self.charged = np.asarray(priced.any(axis=0))

    def seen_at(self, heard: Array) -> Floats:
        """When feedback first showed that each was seen. `heard` is `known` or `earlier`."""
        received = np.where(heard & self.on_time, self.feedback["received"], np.nan)
        return np.asarray(np.fmin.reduce(received[:RETRACTION]))

    def tally(self, first: Array, new: Array) -> Counter[str]:
        """`first` picks one row for each key, and `new` those that came in this batch."""
        fresh = self.known & ~self.earlier & first
        return Counter(
            joined=int((fresh & self.on_time)[:CONVERSION].sum()),
            late=int((fresh & ~self.on_time)[:CONVERSION].sum()),
            early=int((self.earlier & new & first)[:CONVERSION].sum()),
        )

    def retracted_early(self, new: Array) -> Array:
        """Of these new impressions, the retractions that came before them, as `RETRACTED`."""
        own = new & self.earlier[RETRACTION] & ~self._whole
        found = np.zeros(np.count_nonzero(own), RETRACTED)
        found["key"] = self._rows.key[own]
        found["received"] = self.feedback["received"][RETRACTION, own]
        return found

    def lags(self) -> dict[str, float]:
        """The clocks that the new feedback shows to be behind, with their skews."""
        fresh = self.known & ~self.earlier
        stamped = fresh & (self.feedback["happened"] < self.feedback["received"])
        lags = {
            "feedback": (self.feedback["happened"] - self._rows.time)[stamped].min(initial=0),
            "ranker": -(self._behind * (self._rescued & fresh)).max(initial=0),
        }
        return {name: float(lag) for name, lag in lags.items() if lag < -LEAST_SKEW}

    def changes(
        self, stood: Array, stands: Array, was_due: Array, due: Array
    ) -> tuple[Outcomes, FeedbackSummary]:
        """The counts now, less those before this batch. Only an answer that stands has any."""
        before = self._counts(self.earlier, was_due, stood)
        after = self._counts(self.known, due, stands)
        counts: dict[str, Any] = {name: after[name] - before[name] for name in after}
        # A click must land on the position under which its impression was exposed.
        heard = np.where(before["exposure"] > 0, self.earlier, self.known)
        position = self._rows.slot
        for kind in (CONVERSION, DISMISSAL, CLICK, CONFIRMATION):  # the last has the final word
            given = self.feedback["position"][kind]
            position = np.where(heard[kind] & ~np.isnan(given), given, position)
        clicked = np.fmax(self.clicked_at, self._rows.time)
        confirmed, received = self.on_time[CONFIRMATION], self.feedback["received"]
        just = self.known & stands & ~(self.earlier & stood)
        summary = FeedbackSummary(
            clicked_at=self.clicked_at,
            delay=self.delays,
            click_heard=counts.pop("click_heard"),
            click_time=np.where(self.on_time[CLICK], self.feedback["happened"][CLICK], np.nan),
            clicker=self.feedback["user"][CLICK],
            confirming=self._confirming,
            confirmed=confirmed,
            just_confirmed_at=np.where(
                confirmed & just[CONFIRMATION], received[CONFIRMATION], np.nan
            ),
            just_retracted_at=np.where(just[RETRACTION], received[RETRACTION], np.nan),
            converted=self.known[CONVERSION],
            charged=self.charged,
            **{name: after[name] for name in FeedbackSummary._fields[-4:]},
        )
        return replace(self._rows, position=position.astype(int), heard=clicked, **counts), summary

    def _counts(self, heard: Array, due: Array, stands: Array) -> dict[str, Floats]:
        real, unit = stands & ~heard[RETRACTION], self._rows.unit
        valid, prices = heard & self.on_time & real, self.feedback["price"][:CONVERSION]
        clicked = valid[CLICK] | valid[CONVERSION]
        shown = real & (clicked | valid[CONFIRMATION] | ~self._confirming)
        # A caller that charged for the impression did not charge our price for its click as well.
        charged = valid[:CONVERSION] & ~np.isnan(prices)
        billed = np.where(unit == PER_IMPRESSION, shown, clicked & (unit == PER_CLICK))
        ours = billed & ~charged.any(axis=0)
        return {
            "ranked": real * 1.0,
            "shown": shown * 1.0,
            "exposure": (shown & self._rows.learnt & (due | clicked)) * 1.0,
            "clicks": clicked * 1.0,
            "click_heard": valid[CLICK] * 1.0,
            "retracted": (stands & ~real) * 1.0,
            "dismissals": valid[DISMISSAL] * 1.0,
            "priced": clicked * 1.0 - ours,
            "revenue": np.where(charged, prices, 0).sum(axis=0) + ours * self._rows.price,
        }
