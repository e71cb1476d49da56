"""From events, in any order and however often repeated, to each thing that happened, once.

Each worker's `Share` matches its requests with their feedback. All that needs the whole traffic
is decided here: time, the click delay, outages, the bound on one user, and conversions.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.checkpoint import State
from adbandit.config import Settings
from adbandit.errors import AdbanditError, Unavailable
from adbandit.events import Batch, Offsets, Record
from adbandit.joining.bound import Bound
from adbandit.joining.clock import SPARE_WINDOWS, Clock, Reading
from adbandit.joining.conversions import Conversions
from adbandit.joining.delay import Delay
from adbandit.joining.facts import Rules, Summary
from adbandit.joining.held import MOVED, totals
from adbandit.joining.outage import Outage
from adbandit.joining.parsing import LEAST_SKEW
from adbandit.joining.share import Changes, News, Share
from adbandit.joining.unconfirmed import Unconfirmed
from adbandit.outcomes import Outcomes
from adbandit.team import Remote, Team
from adbandit.withheld import Withheld

T = TypeVar("T")
SHORTEST_PAUSE = 2.0  # seconds


class Join:
    """Yields the traffic of all arms. That of the `sources`, or all, is to be learnt."""

    def __init__(
        self,
        settings: Settings,
        sources: Iterable[str] | None,
        folder: Path | None,
        withheld: Withheld | None = None,
    ) -> None:
        self._length, confirming = (
            settings.trainer.click_window,
            settings.impressions == "confirmed",
        )
        self._rules = Rules(
            self._length, confirming, None if sources is None else frozenset(sources)
        )
        self._folder, self._withheld = folder, withheld or Withheld(Team())
        self._delay = Delay(self._length)
        self._shares = self._new_shares()
        self.clock = Clock(self._length)
        self.outage, self.unconfirmed = Outage(), Unconfirmed()
        self.conversions, self._bound = Conversions(settings.trainer.conversion_window), Bound()
        self.tally: Counter[str] = Counter()
        """What became of the events, by kind."""
        self.skews: dict[str, tuple[float, float]] = {}
        """For each source of wrong times: the seconds that it is ahead, and when it last was."""
        self.rejects: list[tuple[Record, str]] = []
        """The last batch's malformed records, each with the reason."""
        self.retracted_since = np.inf
        """When the first of the last batch's retractions was received."""
        self.needs_rebuilding = False

    def consume(self, batch: Batch, wall: float) -> Iterator[Outcomes]:
        """The caller must take all that this yields. `wall` is the time by its own clock."""
        assert not self.needs_rebuilding
        clock, shares, news = self.clock, self._shares, self._store(batch)
        clock.advance(Reading.join([one.reading for one in news]), batch.behind, wall)
        self._note(news, wall)

        def of_all(name: str) -> Array:
            return np.concatenate([getattr(one, name) for one in news])

        due = self._delay.advance(clock.now)
        self._delay.open(np.unique(of_all("steps")), clock.segment, clock.horizon)
        for parts in self._in_turns(Share.changes, self._delay.exposed, due):
            yield from self._changes(parts, wall)
        yield from self._after_the_click(*map(of_all, ("converted", "conversions", "void", "gone")))
        yield from self.conversions.advance(clock, batch.count)

        yield from self._trust(self.outage.redeem(clock.now - self._length, clock.dropped_until))
        yield from self._trust(self.unconfirmed.redeem(of_all("confirmed"), clock.dropped_until))
        if clock.mark():
            shares.each(Share.start_segment)
        if count := clock.expire(min(clock.now, self.outage.undecided_since)):
            shares.each(Share.drop_segments, count, self._delay.forget(clock.dropped))
            self._bound.forget(clock.now, self.in_window)

    def pause(self, seconds: float) -> Iterator[Outcomes]:
        """The log has been idle for this long, so a short silence at its end is no outage."""
        if seconds >= SHORTEST_PAUSE:
            yield from self._trust(self.outage.pause(seconds))
            yield from self._trust(self.unconfirmed.pause())
            yield from self.conversions.advance(self.clock, 0, idle=True)

    def arrived(self, times: Floats) -> Floats:
        """For impressions made at these times, the share of their clicks that is in by now."""
        return self._delay.arrived(self.clock.now - times)

    def unmatched(self) -> dict[str, int]:
        """By event, those whose click or impression is unknown, or was too old."""
        kinds = {"conversion": "conversion", "retract": "retraction"}
        return {
            event: max(self.tally[f"unmatched_{kind}"] - self.tally[f"early_{kind}"], 0)
            for event, kind in kinds.items()
        }

    def in_window(self, keys: Ints) -> Array:
        return np.asarray(np.any(self._shares.each(Share.holds, keys), axis=0))

    def rebuild(self, read: Callable[[Offsets, Offsets], Iterable[Batch]]) -> None:
        """After a restore, fill the window again. `read` gives the log from and to offsets."""
        self._shares.close()  # an earlier attempt may have ended halfway
        self._shares = shares = self._new_shares()
        borders = [self.clock.start, *(offsets for _, offsets in self.clock.marks), self.clock.end]
        for number, (start, end) in enumerate(pairwise(borders)):
            if number:
                shares.each(Share.start_segment)
            for batch in read(start, end) if start != end else ():
                shares.each(Share.refill, batch.records, batch.dealt, self._delay.exposed)
        self.needs_rebuilding = False

    def close(self) -> None:
        self._shares.close()

    def state(self) -> State:
        return {
            "clock": msgspec.to_builtins(self.clock),
            "delay": self._delay.state(),
            "outage": self.outage.state(),
            "unconfirmed": self.unconfirmed.state(),
            "conversions": self.conversions.state(),
            "bound": self._bound.state(),
            "tally": dict(self.tally),
            "skews": self.skews,
        }

    def restore(self, state: State) -> None:
        self.clock = msgspec.convert(state["clock"], Clock)
        if self.clock.window == self._length:  # or else all that it holds counts as exposed
            self._delay.restore(state["delay"])
        self.clock.window = self._length
        self.outage = Outage.from_state(state["outage"])
        if self._rules.confirming:
            self.unconfirmed = Unconfirmed.from_state(state["unconfirmed"])
        if "conversions" in state:
            self.conversions.restore(state["conversions"])
            self._bound.restore(state["bound"])
        self.tally, self.skews = Counter(state["tally"]), state["skews"]
        self.needs_rebuilding = bool(self.clock.end)

    def _new_shares(self) -> Remote[Share]:
        team, kept = self._withheld.team, self._withheld.kept
        return team.make(Share, team, kept, self._rules, self._delay.slates_from, self._folder)

    def _store(self, batch: Batch) -> list[News]:
        """First of all: if the one disk is full, nothing has moved, and it can be tried again."""
        try:
            return self._shares.each(Share.store, batch.records, batch.dealt, self.clock.end)
        except Unavailable as error:
            if self._withheld.team.size == 1:
                raise
            raise AdbanditError(str(error)) from None  # the others have stored their part

    def _in_turns(self, method: Callable[..., T | None], *args: object) -> Iterator[list[T]]:
        answers = self._shares.each(method, *args)
        while parts := [part for part in answers if part is not None]:
            yield parts
            answers = self._shares.each(Share.more)

    def _note(self, news: list[News], wall: float) -> None:
        self.rejects = [reject for one in news for reject in one.rejects]
        self.retracted_since = min(one.retracted_since for one in news)
        self.tally = sum((one.tally for one in news), self.tally)
        skews = {source: seconds for one in news for source, seconds in one.skews.items()}
        if (ahead := max(one.newest for one in news) - wall) > LEAST_SKEW:
            skews["ranker"] = ahead
        now = self.clock.latest
        self.skews = {k: v for k, v in self.skews.items() if abs(now - v[1]) <= self._length}
        self.skews |= {source: (seconds, now) for source, seconds in skews.items()}

    def _changes(self, parts: list[Changes], wall: float) -> Iterator[Outcomes]:
        for part in parts:
            self.tally += part.tally
            self.skews |= {name: (lag, self.clock.latest) for name, lag in part.lags.items()}
        rows = Outcomes.join([part.rows for part in parts])
        facts, conversions = Summary.join([part.facts for part in parts]), self.conversions
        trusted = self._guard(rows, facts)
        time = np.where(rows.time > wall + SPARE_WINDOWS * self._length, wall, rows.time)
        yield (rows := replace(rows, trusted=trusted, time=time, limited=self._bound.decide(rows)))
        clicked = conversions.note(rows, facts, self.clock.horizon, self._withheld)
        yield from conversions.retract(rows.key[facts.just_retracted], whole=False)
        yield from conversions.reprice(rows.key[facts.charged & facts.converted & ~facts.retracted])
        if (early := facts.converted_earlier).any() and (
            early := early & np.isin(rows.key, clicked)
        ).any():
            self.tally["early_conversion"] += int(early.sum())
            told = facts.conversion[early]
            yield from conversions.convert(rows.key[early], told, self.clock, self.tally)

    def _guard(self, rows: Outcomes, facts: Summary) -> Array:
        """Which rows are trusted. The others are held back, as feedback may be lost."""
        clicked, learnt, horizon = rows.clicks > 0, rows.learnt, self.clock.horizon
        self._delay.observe(rows.time[(rows.shown > 0) & learnt], facts.delay[clicked & learnt])
        if self._rules.confirming:
            alone = np.where(clicked & ~facts.confirmed, facts.clicked_at, np.nan)
            heard = facts.just_confirmed_at[~np.isnan(facts.just_confirmed_at)]
            rows = replace(rows, trusted=~self.unconfirmed.divert(rows, alone, heard, horizon))
        # A click that only a conversion shows does not prove that clicks get through.
        heard = facts.clicked_at[clicked & facts.click_heard]
        self.outage.listen(rows.time[facts.new], heard, horizon)
        return np.asarray(rows.trusted & ~self.outage.divert(rows))

    def _after_the_click(
        self, converted: Ints, told: Array, void: Array, gone: Ints
    ) -> Iterator[Outcomes]:
        """New feedback whose impressions may have left the window, as `News` has it."""
        conversions = self.conversions
        self.tally += Counter(
            unmatched_conversion=int((~conversions.knows(converted) & ~void).sum()),
            unmatched_retraction=int((~conversions.knows(gone)).sum()),
        )
        for rows in conversions.retract(gone, whole=True):
            self.tally["retraction"] -= int(rows.shown.sum())
            self._bound.decide(rows, rows.limited)
            yield rows
        yield from conversions.convert(converted, told, self.clock, self.tally)

    def _trust(self, held: Array) -> Iterator[Outcomes]:
        """Moves counts that were held back to the trusted side."""
        if not len(held):
            return
        self.outage.dropped = self.outage.dropped + totals(held[~self.in_window(held["key"])])
        keys, first, owners = np.unique(held["key"], return_index=True, return_inverse=True)
        sums: dict[str, Array] = {name: np.bincount(owners, held[name]) for name in MOVED}
        for rows in map(Outcomes.join, self._in_turns(Share.recall, keys)):
            places = keys.searchsorted(rows.key)
            position = held["position"][first[places]].astype(int)
            rows = replace(rows, position=position, limited=self._bound.recall(rows.key))
            self.conversions.trust(rows.key[sums["clicks"][places] > 0])
            back = {name: -sums[name][places] for name in MOVED}
            forth = {name: sums[name][places] for name in MOVED}
            yield Outcomes.join(
                [replace(rows, trusted=~rows.trusted, **back), replace(rows, **forth)]
            )
