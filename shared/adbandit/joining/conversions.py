"""What becomes of a click after it is counted: its conversion, or a retraction.

A click is a trial of the conversion model once it converts, or else from a moment that is drawn
from the fitted delay (docs/model.md, 16). So a young one is unknown, and no failure.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from adbandit.arrays import Array, Ints
from adbandit.checkpoint import State
from adbandit.joining.clicks import SKIPPED, TRIED, UNDECIDED, WAITING, Clicks
from adbandit.joining.clock import Clock
from adbandit.joining.conversion_delay import ConversionDelay
from adbandit.joining.conversion_outage import FEWEST, ConversionOutage
from adbandit.joining.facts import Summary
from adbandit.joining.parsing import LEAST_SKEW
from adbandit.outcomes import PER_CONVERSION, Outcomes
from adbandit.withheld import Withheld

_SPARE = 1 / 16  # of the window, for conversions that are on their way
_REVIEWS = 2048  # in a window, at least
_EVENTS_A_REVIEW = 0.02  # of the clicks kept, as a review passes over them all
_SLACK = 0.05  # a trial is taken back only if the delay has clearly grown
_HIGHEST_RATE = 0.95
_NEVER_CONVERTED = 500  # clicks on bids per conversion, before that is worth a warning
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread more evenly than random draws


class Conversions:
    def __init__(self, window: float) -> None:
        self._length, self._clicks = window, Clicks()
        self.delay, self._outage = ConversionDelay(window), ConversionOutage()
        self._reviewed, self._events = 0.0, 0
        self._all_tracked = True
        self.silent_since: float | None = None

    def note(self, rows: Outcomes, facts: Summary, horizon: float, withheld: Withheld) -> Ints:
        """Follow the clicked impressions in the window. Returns the keys of the new ones."""
        clicks, clicked = self._clicks, facts.clicks > 0
        # A checkpoint of an older release has clicks in its window that are not kept here.
        new = clicked & ((rows.clicks > 0) | facts.converted & ~facts.converted_earlier)
        new[new] = clicks.find(rows.key[new]) < 0
        if new.any():
            clicks.add(withheld.fetch(rows.take(new)))
            clicks.rows["clicked"][-new.sum() :] = np.minimum(facts.clicked_at[new], horizon)
        places = clicks.find(rows.key[clicked])
        kept = np.flatnonzero(clicked)[places >= 0]
        for name in ("dismissals", "priced", "revenue"):
            clicks.rows[name][places[places >= 0]] = getattr(facts, name)[kept]
        clicks.rows["charged"][places[places >= 0]] = facts.charged[kept]
        return np.asarray(rows.key[new])

    def reprice(self, keys: Ints) -> Iterator[Outcomes]:
        """The caller has named a price for these, perhaps after their conversion."""
        places = np.sort(self._clicks.find(keys))
        places = places[places >= 0]
        places = places[~np.isnan(self._clicks.rows["delay"][places])]
        for rows, part in self._clicks.recall(places):
            yield self._priced(rows, places[part])

    def trust(self, keys: Ints) -> None:
        places = self._clicks.find(keys)
        self._clicks.rows["trusted"][places[places >= 0]] = True

    def retract(self, keys: Ints, whole: bool) -> Iterator[Outcomes]:
        """If not `whole`, the window takes back the impression and its click."""
        places = np.sort(self._clicks.find(keys))
        places = places[places >= 0]
        places = places[~self._clicks.rows["retracted"][places]]
        self._clicks.rows["retracted"][places] = True
        for rows, part in self._clicks.recall(places):
            kept = self._clicks.rows[places[part]]
            yield replace(
                rows,
                trusted=np.ones(len(rows), bool),
                heard=rows.heard + np.nan_to_num(kept["delay"]),
                trials=-1.0 * (kept["trial"] == TRIED),
                conversions=-1.0 * ~np.isnan(kept["delay"]),
                value=-kept["value"],
                priced=-1.0 * kept["more_priced"],
                revenue=-kept["more_revenue"],
            )
            if whole:
                back = {name: -1.0 * kept[name] for name in ("dismissals", "priced", "revenue")}
                back |= dict.fromkeys(("ranked", "shown", "clicks"), -np.ones(len(rows)))
                yield replace(rows, exposure=-1.0 * rows.learnt, **back)

    def knows(self, keys: Ints) -> Array:
        return self._clicks.find(keys) >= 0

    def convert(
        self, keys: Ints, told: Array, clock: Clock, tally: Counter[str]
    ) -> Iterator[Outcomes]:
        """These impressions have a new click, or a new conversion, which is `told` as FEEDBACK."""
        rows, places = self._clicks.rows, self._clicks.find(keys)
        order = np.argsort(places)[np.count_nonzero(places < 0) :]
        order = order[np.isnan(rows["delay"][places[order]]) & ~rows["retracted"][places[order]]]
        places, told = places[order], told[order]
        late = told["happened"] - rows["clicked"][places] > self._length
        tally["unmatched_conversion"] += int(late.sum())
        found = ~np.isnan(told["received"]) & ~late
        if not len(places := places[found]):
            return
        told, clicked = told[found], rows["clicked"][places]
        received = np.minimum(told["received"], clock.horizon)
        # A time before its own click is a wrong one.
        believed = told["happened"] >= np.minimum(clicked, rows["time"][places]) - LEAST_SKEW
        happened = np.where(believed, np.minimum(told["happened"], received), received)
        arrived = self._outage.hear(np.maximum(happened, clicked), received, self.delay.instant)
        rows["delay"][places], rows["value"][places] = arrived - clicked, told["value"]
        rows["price"][places] = told["price"]
        tally["conversion"] += len(places)
        self._all_tracked = self._all_are_tracked() if self._is_small() else self._all_tracked
        self._decide_tracking(places)
        for outcomes, part in self._clicks.recall(places):
            yield self._converted(outcomes, places[part])

    def advance(self, clock: Clock, events: int, idle: bool = False) -> Iterator[Outcomes]:
        """The trials whose moment has come. `events` have been read since the last call."""
        clicks, self._events = self._clicks, self._events + events
        leaving = clicks.leaving(clock.now - self._length * (1 + _SPARE))
        due = self._events > (
            0 if idle and self._is_small() else _EVENTS_A_REVIEW * len(clicks.rows)
        )
        if due or abs(clock.now - self._reviewed) >= self._length / _REVIEWS:
            self._reviewed, self._events = clock.now, 0
            yield from self._review(clock.now, leaving)
            clicks.drop(leaving)

    def state(self) -> State:
        return {
            "clicks": self._clicks.state(),
            "shares": self.delay.shares,
            "outage": msgspec.to_builtins(self._outage),
            "own": [self._reviewed, self._events, self._all_tracked, self.silent_since],
        }

    def restore(self, state: State) -> None:
        self._clicks.restore(state["clicks"])
        self.delay.shares = state["shares"]
        self._outage = msgspec.convert(state["outage"], ConversionOutage)
        self._reviewed, self._events, self._all_tracked, self.silent_since = state["own"]

    def _is_small(self) -> bool:
        return len(self._clicks.rows) < 1000 / _EVENTS_A_REVIEW

    def _converted(self, rows: Outcomes, places: Ints) -> Outcomes:
        kept = self._clicks.rows[places]
        self._clicks.rows["trial"][places] = TRIED
        counts = {"conversions": np.ones(len(rows)), "value": kept["value"]}
        return replace(self._priced(rows, places), trials=1.0 * (kept["trial"] != TRIED), **counts)

    def _priced(self, rows: Outcomes, places: Ints) -> Outcomes:
        """With the change in what their conversions add to the revenue."""
        kept = self._clicks.rows[places]
        given = ~np.isnan(kept["price"])
        ours = (rows.unit == PER_CONVERSION) & ~kept["charged"] & ~given
        replaced = given & ~kept["charged"]  # the caller's first price replaces ours
        revenue = np.where(given, kept["price"], ours * rows.price) - replaced * kept["revenue"]
        priced = replaced * (1.0 - kept["priced"]) - ours
        self._clicks.rows["more_revenue"][places] = revenue
        self._clicks.rows["more_priced"][places] = priced
        counts = {"revenue": revenue - kept["more_revenue"], "priced": priced - kept["more_priced"]}
        return replace(rows, trusted=np.ones(len(rows), bool), **counts)

    def _all_are_tracked(self) -> bool:
        """Those who pay by the click may report no sales. Their silence then says nothing."""
        rows = self._clicks.rows
        own, converted = rows["unit"] == PER_CONVERSION, ~np.isnan(rows["delay"])
        if not own.any() or own.all():
            return not own.any()
        others = converted[~own]
        return bool(others.sum() >= FEWEST and others.mean() >= converted[own].mean() / 3)

    def _decide_tracking(self, places: Ints) -> None:
        rows = self._clicks.rows
        places = places[rows["tracked"][places] == UNDECIDED]
        rows["tracked"][places] = self._all_tracked | (rows["unit"][places] == PER_CONVERSION)

    def _review(self, now: float, leaving: int) -> Iterator[Outcomes]:
        rows, outage = self._clicks.rows, self._outage
        if not outage.heard:
            bidding = rows["clicked"][rows["unit"] == PER_CONVERSION]
            self.silent_since = bidding.item(0) if len(bidding) >= _NEVER_CONVERTED else None
            return
        self._all_tracked = self._all_are_tracked()
        real = ~rows["retracted"] & (rows["limited"] == 0)
        watched = real & (self._all_tracked | (rows["unit"] == PER_CONVERSION))
        clicked, sold = rows["clicked"], real & ~np.isnan(rows["delay"])
        draws = (self._clicks.first + np.arange(len(rows))) * _GOLDEN % 1
        moments, converted = clicked + self.delay.quantiles(draws), clicked + rows["delay"]
        if outage.review(moments[watched], converted[watched & sold], now):
            rows["trial"][rows["trial"] == SKIPPED] = WAITING
        paused = now - outage.until <= 1.5 * outage.usual_pause
        self.silent_since = outage.until if outage.silent and not paused else None
        if (seen := sold & ~outage.covers(converted)).any():
            self.delay.fit(clicked[real], rows["delay"][seen], outage.watched)

        draws /= 1 - min(outage.rate, _HIGHEST_RATE) * (
            1 - draws
        )  # those that convert need no turn
        moments = clicked + self.delay.quantiles(draws)
        due = moments <= outage.until
        due[:leaving] |= (moments[:leaving] <= now) & (not outage.silent)
        due &= real & (rows["trial"] == WAITING)
        lost = due & outage.covers(moments)
        early = real & ~sold & (rows["trial"] == TRIED)
        early &= self.delay.arrived(np.maximum(outage.until - clicked, 0)) < draws - _SLACK
        rows["trial"][due], rows["trial"][lost], rows["trial"][early] = TRIED, SKIPPED, WAITING
        self._decide_tracking(places := np.flatnonzero(due & ~lost | early))
        places = places[(rows["tracked"][places] > 0) & rows["learnt"][places]]
        for outcomes, part in self._clicks.recall(places):
            trials = np.where(early[places[part]], -1.0, 1.0)
            yield replace(outcomes, trusted=np.ones(len(trials), bool), trials=trials)
