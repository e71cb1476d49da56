"""The join: events in, `Outcomes` out. Events may come in any order, and repeats count once.

Each rank's `Shard` matches its own requests with their feedback. What needs the whole traffic is
decided here: the watermark, the click delay, outages, the contribution cap and conversions.

All ranks call `consume`, `pause`, `expose_as`, `refill`, `erase` and `in_window`. The changes go to
rank 0, so on the other ranks this state stays empty, and nothing is yielded.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np

from adbandit.attribution.click_delay import ClickDelay
from adbandit.attribution.contribution_cap import ContributionCap
from adbandit.attribution.conversions.tracker import SPARE, Conversions
from adbandit.attribution.outages.guard import NEVER
from adbandit.attribution.outages.held import MOVED, Held
from adbandit.attribution.retractions.sweep import Sweep
from adbandit.attribution.store import OutcomeStore
from adbandit.attribution.watermark import Reading, Watermark
from adbandit.attribution.window.facts import FeedbackSummary, Rules
from adbandit.attribution.window.parsing import LEAST_SKEW, RETRACTED, SPARE_WINDOWS
from adbandit.attribution.window.shard import Changes, News, Shard
from adbandit.attribution.window.shards import Courier, Shards
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.config import Settings
from adbandit.core.events import Batch, OffersEvent, Offsets, Record
from adbandit.core.forgetting import Forgotten
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored.checkpoint import State

Read: TypeAlias = Callable[[Offsets, Offsets], Iterable[Batch]]
"""Gives the log from and to offsets."""
SHORTEST_PAUSE = 2.0  # seconds
_SPARE_VERSIONS = 16  # as some were held back, or never stored
_NO_KEYS = np.zeros(0, np.int64)


class Join:
    """Yields the traffic of all arms. That of the `sources`, or all, is to be learnt.

    The caller must take all that a method yields.
    """

    def __init__(
        self,
        settings: Settings,
        sources: Iterable[str] | None,
        folder: Path | None,
        process_group: ProcessGroup | None = None,
        store: OutcomeStore | None = None,
        courier: Courier | None = None,
        all_shown: bool = False,
    ) -> None:
        """With `all_shown`, each ad that was ranked counts as shown, whatever asks otherwise."""
        self._settings, self._length = settings, settings.trainer.click_window
        confirming = settings.impressions == "confirmed" and not all_shown
        self._rules = Rules(
            self._length,
            confirming if confirming or all_shown else None,
            None if sources is None else frozenset(sources),
        )
        self._folder, self._group, self._courier = folder, process_group or ProcessGroup(), courier
        self.delay, self.cap = ClickDelay(self._length), ContributionCap()
        self._shards = self._new_shards()
        self.watermark, self.held = Watermark(self._length), Held(self._length, confirming)
        self.store = store or OutcomeStore()
        self.conversions = Conversions(settings.trainer, self.store, self.cap)
        self.pending: Array = np.zeros(0, RETRACTED)
        """Retractions of what is not in the window, until a sweep has looked for that."""
        self._refused_at = -NEVER
        """When a sweep last found too few of its impressions to take back their clicks."""
        self.published = -NEVER
        """The last `stamp`. Only what a version has learnt can come back."""
        self.versions: list[tuple[float, Offsets]] = []
        """The last stamps, each with how far the log had been read."""
        self.tally: Counter[str] = Counter()
        """What became of the events, by kind."""
        self.strays: list[tuple[str, Floats, int]] = []
        """For the caller to take: an event that matched nothing, when such came, and +1 or -1."""
        self.skews: dict[str, tuple[float, float]] = {}
        """For each source of wrong times: the seconds that it is ahead, and when it last was."""
        self.rejects: list[tuple[Record, str]] = []
        """The last batch's malformed records, each with the reason."""
        self.offers: list[tuple[Record, OffersEvent]] = []
        """The last batch's sums of offers."""
        self.retracted_since = np.inf
        """When the first of the last batch's retractions was received."""
        self.needs_rebuilding = False

    @property
    def window_start(self) -> float:
        """Feedback on an earlier impression is refused as late."""
        return self.watermark.now - self._length * (1 + SPARE_WINDOWS)

    def consume(
        self, batch: Batch, wall: float, meanwhile: Callable[[], None] = lambda: None
    ) -> Iterator[Outcomes]:
        """`wall` is the time by the caller's own clock. `meanwhile` is as in `Shards.changes`."""
        assert not self.needs_rebuilding
        watermark, shards, before = self.watermark, self._shards, self.watermark.now
        news = shards.store(batch, watermark.end)
        due, sold = self._advance(news, batch.behind, wall) if news else [], list[Ints]()
        for parts in shards.changes(self.delay.exposed, due, meanwhile):
            yield from self._changes(parts, before, wall, sold)
        if news:
            self.tally["order_item"] += self.conversions.add_items(_of_all(news, "items"))
            yield from self._purchases(_of_all(news, "purchases"), _of_all(news, "void"), sold)
        self._await_sweep(_of_all(news, "gone"))
        yield from self._trust(self.held.redeem(_of_all(news, "confirmed"), watermark, self.delay))
        self._expire()

    def pause(self, seconds: float) -> Iterator[Outcomes]:
        """The log has been idle for this long, so a short silence at its end is no outage."""
        if self._group.broadcast(seconds >= SHORTEST_PAUSE and not self.needs_rebuilding):
            yield from self._trust(self.held.redeem(_NO_KEYS, self.watermark, self.delay, seconds))
            yield from self.conversions.convert(_NO_KEYS, self.watermark, idle=True)

    def expose_as(self, other: "Join") -> Iterator[Outcomes]:
        """Exposes all that another join at the same offsets has. Both must be settled."""
        self._shards.store(Batch([]), self.watermark.end)
        due = self.delay.catch_up(other.delay)
        for parts in self._shards.changes(self.delay.exposed, due, lambda: None):
            rows = Outcomes.join([part.rows for part in parts])
            yield self.held.without_lost(replace(rows, limited=self.cap.recall(rows.key)))

    def take_history(self, other: "Join") -> None:
        """Of one that this replaces: where its versions were made, and what the log has lost."""
        self.published = max(self.published, other.published)
        self.versions = sorted((dict(other.versions) | dict(self.versions)).items())
        losses = filter(None, (self.watermark.lost, other.watermark.lost))
        self.watermark.lost = max(losses, default=None)

    def sweep(self, read: Read) -> Sweep:
        """For the pending retractions. Have it read to its end, and then `finish` it."""
        log = read({}, self.watermark.end) if self.watermark.start else ()
        return Sweep(self.pending, log, self._rules, self._folder)

    def finish(self, sweep: Sweep) -> Iterator[Outcomes]:
        done = np.isin(self.pending["key"], sweep.wanted["key"])
        wanted, self.pending = self.pending[done], self.pending[~done]
        self.retracted_since = wanted["received"].min(initial=np.inf)
        found = sweep.shard.holds(wanted["key"])
        for part in sweep.changes(wanted["key"][found].tolist()):
            yield from self._taken_back(part.rows)
            yield from map(
                self._journal, self.conversions.retract(part.rows.key[part.rows.clicks < 0])
            )
        # The log has lost these, and the store has only the clicked ones. Were those to go alone,
        # an honest ad would seem never to be clicked.
        left = wanted[~found & (wanted["key"] != wanted["request"])]
        clicked = self.store.knows(left["key"])
        if clicked.sum() < len(left) / 2:
            self._refused_at = self.watermark.latest
        if abs(self.watermark.latest - self._refused_at) > self._length:  # they may come one by one
            for rows in self.conversions.retract(left["key"], whole=True):
                yield from self._taken_back(rows)
            left = left[~clicked]
        self._stray("retract", left["received"])
        yield from self.conversions.reattribute(self.watermark)

    def look_back(self, read: Read) -> Iterator[Outcomes]:
        """A whole sweep."""
        if len(self.pending):
            with closing(self.sweep(read)) as sweep:
                while sweep.read():
                    pass
                yield from self.finish(sweep)

    def erase(self, forgotten: Forgotten) -> None:
        """From the click window."""
        self._shards.own.erase(forgotten)

    def stamp(self) -> float:
        """Takes note of a new version, and returns a time that is after all it has learnt."""
        latest, after = self.watermark.latest, float(np.nextafter(self.published, NEVER))
        self.published = latest if latest < after - self._length else max(latest, after)
        kept = (_SPARE_VERSIONS + self._settings.storage.versions) * len(self._settings.arms)
        self.versions = [*self.versions[-kept:], (self.published, self.watermark.end)]
        return self.published

    def arrived(self, times: Floats) -> Floats:
        """For impressions made at these times, the share of their clicks that is in by now."""
        return self.delay.arrived(self.watermark.now - times)

    def heard(self, times: Floats) -> Floats:
        """As `arrived`, but 0 where feedback may be lost."""
        return np.asarray(self.arrived(times) * ~self.held.clicks.doubts(times))

    def in_window(self, keys: Ints) -> Array:
        return self._shards.holds(keys)

    def twin(self, store: OutcomeStore | None = None) -> "Join":
        """A new one like this, in this process alone."""
        return Join(self._settings, self._rules.sources, self._folder, store=store)

    def refill(self, read: Read) -> None:
        """After a restore, fill the window again."""
        marks = [offsets for _, offsets in self.watermark.marks]
        borders, exposed, self.delay.slates_from = self._group.broadcast(
            (
                [self.watermark.start, *marks, self.watermark.end],
                self.delay.exposed,
                self.delay.slates_from,
            )
        )
        self._shards.own.close()  # an earlier attempt may have ended halfway
        self._shards = self._new_shards()
        for number, (start, end) in enumerate(pairwise(borders)):
            if number:
                self._shards.own.start_segment()
            for batch in read(start, end) if start != end else ():
                self._shards.own.refill(batch, exposed)
        self._group.all_gather(None)  # another rank may yet fail
        self.needs_rebuilding = False

    def close(self, store: bool = True) -> None:
        self._shards.own.close()
        if store:
            self.store.close()

    def state(self) -> State:
        return {
            "clock": msgspec.to_builtins(self.watermark),
            "delay": self.delay.state(),
            "held": self.held.state(),
            "conversions": self.conversions.state(),
            "bound": self.cap.state(),
            "pending": self.pending.view(np.uint8),
            "published": [self.published, self.versions],
            "refused_at": self._refused_at,
            "tally": dict(self.tally),
            "skews": self.skews,
        }

    def restore(self, state: State) -> None:
        self.watermark = msgspec.convert(state["clock"], Watermark)
        if self.watermark.window == self._length:  # or else all that it holds counts as exposed
            self.delay.restore(state["delay"])
        self.watermark.window = self._length
        self.held.restore(state["held"])
        self.conversions.restore(state["conversions"])
        self.cap.restore(state["bound"])
        self.pending = state["pending"].view(RETRACTED)
        (self.published, self.versions), self._refused_at = state["published"], state["refused_at"]
        self.tally, self.skews = Counter(state["tally"]), state["skews"]
        self.needs_rebuilding = bool(self.watermark.end)

    def _new_shards(self) -> Shards:
        own = Shard(self._rules, self.delay.slates_from, self._folder)
        return Shards(own, self._group, self._courier)

    def _advance(self, news: list[News], behind: frozenset[str], wall: float) -> list[int]:
        """Returns the buckets whose turn has come."""
        watermark = self.watermark
        watermark.advance(Reading.join([one.reading for one in news]), behind, wall)
        self._note(news, wall)
        due = self.delay.advance(watermark.now)
        self.delay.open(np.unique(_of_all(news, "steps")), watermark.segment, watermark.horizon)
        return due

    def _note(self, news: list[News], wall: float) -> None:
        self.rejects = [reject for one in news for reject in one.rejects]
        self.offers = [pair for one in news for pair in one.offers]
        self.retracted_since = min(one.retracted_since for one in news)
        self.tally = sum((one.tally for one in news), self.tally)
        skews = {source: seconds for one in news for source, seconds in one.skews.items()}
        if (ahead := max(one.newest for one in news) - wall) > LEAST_SKEW:
            skews["ranker"] = ahead
        now = self.watermark.latest
        self.skews = {k: v for k, v in self.skews.items() if abs(now - v[1]) <= self._length}
        self.skews |= {source: (seconds, now) for source, seconds in skews.items()}

    def _changes(
        self, parts: list[Changes], before: float, wall: float, sold: list[Ints]
    ) -> Iterator[Outcomes]:
        """`before` was the time before this batch. `sold` gains keys that have purchases."""
        for part in parts:
            self.tally += part.tally
            self.skews |= {name: (lag, self.watermark.latest) for name, lag in part.lags.items()}
            if len(early := part.retracted_early):  # a sweep may have given up on them
                self._stray(
                    "retract", early[~np.isin(early["key"], self.pending["key"])]["received"], -1
                )
        rows = Outcomes.join([part.rows for part in parts])
        facts, conversions = FeedbackSummary.join([part.facts for part in parts]), self.conversions
        # A click that was slow to reach the log was missed for that much longer.
        lags, new = (before - facts.clicked_at).clip(min=0) * (rows.ranked == 0), rows.clicks > 0
        arrivals = np.minimum(facts.clicked_at + lags, self.watermark.latest)
        self.delay.observe(rows.time[rows.shown > 0], (facts.delay + lags)[new], arrivals[new])
        time = np.where(rows.time > wall + SPARE_WINDOWS * self._length, wall, rows.time)
        rows = replace(rows, time=time, limited=self.cap.decide(rows))
        self.tally["retraction"] += int(rows.retracted.sum())
        yield self._journal(self.held.divert(rows, facts, self.watermark, self.delay))
        sold.append(rows.key[facts.converted & (facts.clicks > 0)])
        if len(early := rows.key[facts.converted & (rows.clicks > 0)]):
            self._stray(
                "conversion", self.store.purchases(early[~self.store.knows(early)])["received"], -1
            )
        yield from conversions.note(rows, facts, self.watermark.horizon)
        retracted = ~np.isnan(facts.just_retracted_at)
        yield from map(self._journal, conversions.retract(rows.key[retracted]))

    def _purchases(self, purchases: Array, void: Array, sold: list[Ints]) -> Iterator[Outcomes]:
        new = self.store.add_purchases(purchases) if len(purchases) else void
        self.tally["duplicate"] += int((~new).sum())
        if len(told := purchases[new & ~void]):
            unmatched = ~self.store.knows(told["key"]) | self.conversions.is_late(told)
            self.tally["conversion"] += int((~unmatched).sum())
            self._stray("conversion", told["received"][unmatched])
        keys = np.unique(np.concatenate([told["key"], *sold]))
        yield from self.conversions.convert(keys, self.watermark)

    def _await_sweep(self, gone: Array) -> None:
        # A retraction may also come before its decision.
        self.pending = self.pending[~self.in_window(self.pending["key"].copy())]
        if len(gone):
            self.pending = np.append(self.pending, gone[~np.isin(gone["key"], self.pending["key"])])

    def _stray(self, event: str, received: Floats, sign: int = 1) -> None:
        if len(received):
            kind = "retraction" if event == "retract" else event
            self.tally[f"{'unmatched' if sign > 0 else 'early'}_{kind}"] += len(received)
            self.strays.append((event, received, sign))

    def _taken_back(self, rows: Outcomes) -> Iterator[Outcomes]:
        """For impressions that have left the window."""
        self.tally["retraction"] += int(rows.retracted.sum())
        rows = replace(rows, limited=self.cap.decide(rows))
        yield self._journal(self.held.without_lost(rows) if rows.shown.any() else rows)

    def _journal(self, rows: Outcomes) -> Outcomes:
        """Keeps what these rows take back, for a model that is set back to before them."""
        back = (rows.shown < 0) | (rows.trials < 0) | (rows.conversions < 0)
        if (back := back & rows.trusted & (rows.time <= self.published)).any():
            applied = max(self.watermark.latest, np.nextafter(self.published, NEVER))
            self.store.add_retractions(rows.take(back), float(applied))
        return rows

    def _trust(self, held: Array) -> Iterator[Outcomes]:
        """Moves counts that were held back to the trusted side."""
        if not self._group.broadcast(len(held)):
            return
        self.held.drop(held[~self.in_window(held["key"].copy())])
        keys, first, owners = np.unique(held["key"], return_index=True, return_inverse=True)
        sums = {name: np.bincount(owners, held[name]) for name in MOVED}
        for rows in self._shards.recall(keys):
            places = keys.searchsorted(rows.key)
            # The window gives a key's first answer, which need not be the one that stands.
            own = held[first[places]]
            rows = replace(rows, time=own["time"], learnt=own["learnt"], randomized=~own["learnt"])
            rows = replace(
                rows, position=own["position"].astype(int), limited=self.cap.recall(rows.key)
            )
            yield rows.moved({name: sums[name][places] for name in MOVED})

    def _expire(self) -> None:
        watermark, marked = self.watermark, self.watermark.mark()
        decided = min(watermark.now, self.held.undecided_since)
        count = watermark.expire(decided)
        buckets = self.delay.forget(watermark.dropped) if count else []
        if self._shards.turn_segments(marked, count, buckets):
            self.cap.forget(watermark.now, self.in_window)
        if count:
            # A retraction that waits for a sweep still needs its click.
            now = float(self.pending["received"].min(initial=watermark.now))
            clicked = now - self._settings.trainer.conversion_window * (1 + SPARE)
            self.conversions.forget(clicked)
            self.store.expire(
                clicked, min(clicked, watermark.now - self._settings.storage.retention)
            )
        # The window keeps some for longer, but their clicks would now be refused as late.
        self.held.expire(max(watermark.dropped_until, decided - self._length * (1 + SPARE_WINDOWS)))


def _of_all(news: list[News], name: str) -> Array:
    return np.concatenate([getattr(one, name) for one in news] or [_NO_KEYS])
