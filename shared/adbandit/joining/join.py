"""From events, in any order and however often repeated, to each thing that happened, once.

An impression's counts follow from its feedback in the window and from its lot in `Delay`. A batch
yields the counts after it less those before it, so there is no state to keep for each impression.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.checkpoint import State
from adbandit.config import Settings
from adbandit.events import Batch, DecisionEvent, Offsets, Record
from adbandit.joining.bound import Bound
from adbandit.joining.clock import SPARE_WINDOWS, Clock
from adbandit.joining.conversions import Conversions
from adbandit.joining.delay import Delay
from adbandit.joining.facts import Facts, look_up
from adbandit.joining.held import MOVED, totals
from adbandit.joining.outage import Outage
from adbandit.joining.parsing import (
    CLICK,
    CONFIRMATION,
    CONVERSION,
    KIND_KEYS,
    LEAST_SKEW,
    RETRACTION,
    Parsed,
    impressions,
    read_decision,
)
from adbandit.joining.unconfirmed import Unconfirmed
from adbandit.joining.window import Window
from adbandit.outcomes import Outcomes

SHORTEST_PAUSE = 2.0  # seconds
_RECALLED_BYTES = 16 * 2**20  # at a time


class _Rows(NamedTuple):
    """Impressions with no counts yet."""

    outcomes: Outcomes
    lots: Ints
    addresses: Ints
    logged: Floats

    def take(self, rows: Array) -> "_Rows":
        return _Rows(
            self.outcomes.take(rows), self.lots[rows], self.addresses[rows], self.logged[rows]
        )

    def followed_by(self, more: "_Rows | None") -> "_Rows":
        if more is None:
            return self
        columns = (np.append(*pair) for pair in zip(self[1:], more[1:], strict=True))
        return _Rows(Outcomes.join([self.outcomes, more.outcomes]), *columns)


class Join:
    """Yields the traffic of all arms. That of the `sources`, or all, is to be learnt."""

    def __init__(
        self, settings: Settings, sources: Iterable[str] | None, folder: Path | None
    ) -> None:
        self._settings, self._folder = settings, folder
        self._sources = None if sources is None else frozenset(sources)
        self._length = settings.trainer.click_window
        self._window, self._delay = Window(folder), Delay(self._length)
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
        read, clock, begin = self.clock.end, self.clock, self._window.end
        parsed = self._parse(r for r in batch.records if r.offset >= read.get(r.partition, 0))
        # Stored first: if the disk is full, nothing has moved and the batch can be tried again.
        new, heard, kinds = self._store(parsed)
        clock.advance(parsed, batch.behind, wall)
        self._note(parsed, new, heard, kinds, wall)
        _, told = look_up(self._window, heard[kinds == RETRACTION] ^ KIND_KEYS[RETRACTION])
        self.retracted_since = float(told["received"].min(initial=np.inf))

        due = self._delay.advance(clock.now)
        learnt = new.outcomes.learnt
        self._delay.open(new.lots[learnt], clock.segment, clock.horizon)
        self._delay.wait(new.outcomes.key[learnt], new.lots[learnt])
        touched = np.union1d(heard, due)
        recalled = self._recall(touched[self._window.find(touched) < begin])
        # One batch for both, or the new impressions would seem to have come in a silence.
        for rows in chain([new.followed_by(next(recalled, None))], recalled):
            yield from self._changes(rows, begin, due, wall)
        yield from self._after_the_click(heard[kinds == CONVERSION], heard[kinds == RETRACTION])
        yield from self.conversions.advance(clock, len(batch.records))

        yield from self._trust(self.outage.redeem(clock.now - self._length, clock.dropped_until))
        confirmed = heard[kinds == CONFIRMATION]
        yield from self._trust(self.unconfirmed.redeem(confirmed, clock.dropped_until))
        if clock.mark():
            self._window.start_segment()
        if count := clock.expire(min(clock.now, self.outage.undecided_since)):
            self._window.drop_segments(count)
            self._delay.forget(clock.dropped)
            self._bound.forget(clock.now, self._window)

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

    def rebuild(self, read: Callable[[Offsets, Offsets], Iterable[Batch]]) -> None:
        """After a restore, fill the window again. `read` gives the log from and to offsets."""
        self._window.close()
        self._window = Window(self._folder)
        self._delay.restore(self._delay.state())  # an earlier attempt may have ended halfway
        borders = [self.clock.start, *(offsets for _, offsets in self.clock.marks), self.clock.end]
        for number, (start, end) in enumerate(pairwise(borders)):
            if number:
                self._window.start_segment()
            for batch in read(start, end) if start != end else ():
                (rows, lots, *_), *_ = self._store(self._parse(batch.records))
                self._delay.wait(rows.key[rows.learnt], lots[rows.learnt])
        self.needs_rebuilding = False

    def close(self) -> None:
        self._window.close()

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
        if self._settings.impressions == "confirmed":
            self.unconfirmed = Unconfirmed.from_state(state["unconfirmed"])
        if "conversions" in state:
            self.conversions.restore(state["conversions"])
            self._bound.restore(state["bound"])
        self.tally, self.skews = Counter(state["tally"]), state["skews"]
        self.needs_rebuilding = bool(self.clock.end)

    def _parse(self, records: Iterable[Record]) -> Parsed:
        return Parsed(records, max(SPARE_WINDOWS * self._length, LEAST_SKEW))

    def _store(self, parsed: Parsed) -> tuple[_Rows, Ints, Ints]:
        """The new impressions; and for each new piece of feedback, its impression and kind."""
        payloads, count = parsed.decision_payloads + parsed.feedback_payloads, len(parsed.decisions)
        times = np.zeros((len(payloads), 2))
        times[:count] = parsed.decision_times or 0
        addresses = self._window.store(payloads, times)
        rows = self._rows(parsed.decisions, times[:count], addresses[:count])
        keys, kinds = np.array([parsed.feedback_keys, parsed.feedback_kinds], np.int64)
        first = self._window.add(keys ^ KIND_KEYS[kinds], addresses[count:])
        added = self._window.add(rows.outcomes.key, rows.addresses)
        return rows.take(added), keys[first], kinds[first]

    def _rows(self, decisions: list[DecisionEvent], times: Floats, at: Ints) -> _Rows:
        rows, owners = impressions(decisions, times[:, 0], self._sources)
        slates = rows.key[owners.searchsorted(owners)]
        return _Rows(rows, self._delay.lots(rows, slates), at[owners], times[owners, 1])

    def _recall(self, keys: Ints) -> Iterator[_Rows]:
        """Those of these impressions that the window has, each once. `keys` are in order."""
        addresses = self._window.find(keys)
        wanted, start = np.unique(addresses[addresses > 0]), 0
        decisions, times, size = [], [], 0
        for stop, address in enumerate(wanted.tolist(), 1):
            payload, time = self._window.read(address)
            decisions.append(read_decision(payload))
            times.append(time)
            if (size := size + len(payload)) >= _RECALLED_BYTES or stop == len(wanted):
                rows = self._rows(decisions, np.array(times), wanted[start:stop])
                found = rows.outcomes.key
                places = keys.searchsorted(found).clip(max=len(keys) - 1)
                own = np.flatnonzero(
                    (keys[places] == found) & (addresses[places] == rows.addresses)
                )
                # By key, as a window that was rebuilt has other addresses.
                yield rows.take(own[np.unique(found[own], return_index=True)[1]])
                decisions, times, size, start = [], [], 0, stop

    def _changes(self, rows: _Rows, begin: int, just_due: Ints, wall: float) -> Iterator[Outcomes]:
        facts = Facts(rows.outcomes, rows.logged, self._window, begin, self._settings)
        new, due = rows.addresses >= begin, self._delay.is_exposed(rows.lots)
        changes = facts.changes(new, due & ~np.isin(rows.outcomes.key, just_due), due)
        fresh = facts.known & ~facts.earlier
        retracted = facts.known[RETRACTION] & (new | fresh[RETRACTION])
        self.tally += Counter(
            joined=int((fresh & facts.on_time)[:CONVERSION].sum()),
            late=int((fresh & ~facts.on_time)[:CONVERSION].sum()),
            early=int((facts.earlier & new)[:CONVERSION].sum()),
            retraction=int(retracted.sum()),
            early_retraction=int((facts.earlier[RETRACTION] & new).sum()),
        )
        self.skews |= {name: (lag, self.clock.latest) for name, lag in facts.lags(fresh).items()}
        trusted = self._guard(changes, facts, new)
        time = np.where(changes.time > wall + SPARE_WINDOWS * self._length, wall, changes.time)
        changes = replace(changes, trusted=trusted, time=time, limited=self._bound.decide(changes))
        yield changes
        clicked = self.conversions.note(changes, facts, self.clock.horizon)
        yield from self.conversions.retract(changes.key[retracted], whole=False)
        priced = facts.charged & facts.known[CONVERSION] & ~facts.known[RETRACTION]
        yield from self.conversions.reprice(changes.key[priced])
        if (converted := facts.known[CONVERSION] & np.isin(changes.key, clicked)).any():
            self.tally["early_conversion"] += int((converted & facts.earlier[CONVERSION]).sum())
            earlier = changes.key[converted & facts.earlier[CONVERSION]]
            yield from self.conversions.convert(earlier, self._window, self.clock, self.tally)

    def _guard(self, changes: Outcomes, facts: Facts, new: Array) -> Array:
        """Which rows are trusted. The others are held back, as feedback may be lost."""
        clicked, learnt, horizon = changes.clicks > 0, changes.learnt, self.clock.horizon
        delays = facts.delays[clicked & learnt]
        self._delay.observe(changes.time[(changes.shown > 0) & learnt], delays)
        if self._settings.impressions == "confirmed":
            confirmed = facts.on_time[CONFIRMATION]
            alone = np.where(clicked & ~confirmed, facts.clicked_at, np.nan)
            fresh = confirmed & (new | ~facts.earlier[CONFIRMATION])
            heard = facts.feedback["received"][CONFIRMATION][fresh]
            held = self.unconfirmed.divert(changes, alone, heard, horizon)
            changes = replace(changes, trusted=~held)
        # A click that only a conversion shows does not prove that clicks get through.
        self.outage.listen(
            changes.time[new], facts.clicked_at[clicked & facts.on_time[CLICK]], horizon
        )
        return np.asarray(changes.trusted & ~self.outage.divert(changes))

    def _after_the_click(self, converted: Ints, retracted: Ints) -> Iterator[Outcomes]:
        """The keys of new feedback, whose impressions may have left the window."""
        conversions, gone = self.conversions, retracted[self._window.find(retracted) == 0]
        void = self._window.find(converted ^ KIND_KEYS[RETRACTION]) > 0
        self.tally += Counter(
            unmatched_conversion=int((~conversions.knows(converted) & ~void).sum()),
            unmatched_retraction=int((~conversions.knows(gone)).sum()),
        )
        for rows in conversions.retract(gone, whole=True):
            self.tally["retraction"] -= int(rows.shown.sum())
            self._bound.decide(rows, rows.limited)
            yield rows
        yield from conversions.convert(converted, self._window, self.clock, self.tally)

    def _trust(self, held: Array) -> Iterator[Outcomes]:
        """Moves counts that were held back to the trusted side."""
        if not len(held):
            return
        self.outage.dropped = self.outage.dropped + totals(
            held[self._window.find(held["key"]) == 0]
        )
        keys, first, owners = np.unique(held["key"], return_index=True, return_inverse=True)
        sums: dict[str, Array] = {name: np.bincount(owners, held[name]) for name in MOVED}
        for rows, *_ in self._recall(keys):
            places = keys.searchsorted(rows.key)
            position = held["position"][first[places]].astype(int)
            rows = replace(rows, position=position, limited=self._bound.recall(rows.key))
            self.conversions.trust(rows.key[sums["clicks"][places] > 0])
            back = {name: -sums[name][places] for name in MOVED}
            forth = {name: sums[name][places] for name in MOVED}
            yield Outcomes.join(
                [replace(rows, trusted=~rows.trusted, **back), replace(rows, **forth)]
            )

    def _note(self, parsed: Parsed, new: _Rows, heard: Ints, kinds: Ints, wall: float) -> None:
        self.rejects = parsed.malformed
        self.tally += Counter(
            malformed=len(parsed.malformed),
            trimmed=parsed.trimmed,
            repeated_decision=sum(len(one.ads) for one in parsed.decisions) - len(new.lots),
            duplicate=len(parsed.feedback_keys) - len(heard),
            unknown=int(np.count_nonzero(self._window.find(heard[kinds < CONVERSION]) == 0)),
        )
        if (ahead := new.outcomes.time.max(initial=0) - wall) > LEAST_SKEW:
            parsed.skews["ranker"] = float(ahead)
        now = self.clock.latest
        self.skews = {k: v for k, v in self.skews.items() if abs(now - v[1]) <= self._length}
        self.skews |= {source: (seconds, now) for source, seconds in parsed.skews.items()}
