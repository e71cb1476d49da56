"""From events, in any order and however often repeated, to each thing that happened, once."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
from xxhash import xxh3_64_intdigest

from adbandit import events
from adbandit.arrays import Floats
from adbandit.config import Settings
from adbandit.errors import FormatError
from adbandit.events import Batch, DecisionEvent, Offsets, Record, ServedAd
from adbandit.learning.join.index import FeedbackRow, ImpressionRow, JoinIndex, Span
from adbandit.learning.join.progress import Progress
from adbandit.learning.join.schedule import Schedule
from adbandit.learning.state import State


class Impression(msgspec.Struct, array_like=True, gc=False):
    time: float
    request_id: str
    user_id: str | None
    arm: str
    model_version: int
    randomized: bool
    context: msgspec.Raw
    ad: ServedAd
    split: str = ""
    assigned: bool = False


class Change(NamedTuple):
    """What has just become true of an impression. Each flag is raised at most once for it."""

    impression: Impression
    position: int
    learnt: bool
    """It is traffic that this arm learns from."""
    shown: bool = False
    clicked: bool = False
    dismissed: bool = False
    released: bool = False
    """It now counts as an exposure, by the schedule for late clicks."""


class _Facts(NamedTuple):
    shown: bool = False
    clicked: bool = False
    dismissed: bool = False
    released: bool = False


class _Parsed(NamedTuple):
    impressions: list[tuple[ImpressionRow, Impression]]
    feedback: list[FeedbackRow]
    end: Offsets
    times: dict[str, float]
    malformed: list[tuple[Record, str]]


_ByKind: TypeAlias = Mapping[str, FeedbackRow]
_IMPRESSION = msgspec.json.Decoder(Impression)


def _key(request_id: str, ad_id: str) -> int:
    return xxh3_64_intdigest(f"{len(request_id)}:{request_id}{ad_id}".encode()) - 2**63


class Join:
    """Reports on the arm's own traffic, on what it learns from, and on all random traffic."""

    def __init__(self, arm: str, settings: Settings, index: Path | None) -> None:
        self._sources = frozenset(settings.sources(arm))
        self._watched = self._sources | {arm}
        self._window = settings.trainer.click_window
        self._confirmed = settings.impressions == "confirmed"
        self._index = JoinIndex(index)
        self._schedule = Schedule(self._window)
        self.progress = Progress(self._window)
        self.outcomes: Counter[str] = Counter()
        self.ranked: list[Impression] = []
        """What the last batch ranked for the first time, in any arm."""
        self.click_times: list[float] = []
        """When the last batch's clicks on any arm's impressions were received."""
        self._lineage = os.urandom(8).hex()
        self._opened = False

    def consume(self, batch: Batch) -> tuple[list[Change], list[tuple[Record, str]]]:
        """The changes, and the malformed records with the reason."""
        if not self._opened:
            self.prune()
        read = self.progress.end
        parsed = self._parse(r for r in batch.records if r.offset >= read.get(r.partition, 0))
        keys = [row.key for row, _ in parsed.impressions] + [row.key for row in parsed.feedback]
        stored = {row.key: row for row in self._index.impressions(keys)}
        earlier = self._feedback(keys)
        # Stored first: if the disk is full, nothing has moved and the batch can be tried again.
        rows = [row for row, _ in parsed.impressions]
        self._index.add(rows, parsed.feedback, self._span(read | parsed.end))
        self.progress.advance(parsed.end, parsed.times, batch.behind)
        changes = self._release(self._schedule.advance(self.progress.now), read, earlier, set(keys))
        changes += self._match(parsed, stored, earlier)
        self.outcomes += Counter(malformed=len(parsed.malformed))
        return changes, parsed.malformed

    def arrived(self, times: Floats) -> Floats:
        """For impressions made at these times, the share of their clicks that is in by now."""
        return self._schedule.arrived(self.progress.now - times)

    def unindexed(self) -> tuple[Offsets, Offsets] | None:
        """The range of the log that the index lacks after a restore."""
        held, needed = self._index.span(), self._span(self.progress.end)
        if not needed.end or (
            held
            and held.origin == needed.origin
            and all(held.start[part] <= needed.start.get(part, 0) for part in held.start)
            and all(held.end.get(part, 0) >= needed.end[part] for part in needed.end)
        ):
            return None
        return needed.start, needed.end

    def reindex(self, batches: Iterable[Batch]) -> None:
        unfinished, end = Span(os.urandom(8).hex(), {}, {}), self.progress.end
        self._index.keep_only(unfinished)
        for batch in batches:
            parsed = self._parse(r for r in batch.records if r.offset < end.get(r.partition, 0))
            self._index.add([row for row, _ in parsed.impressions], parsed.feedback, unfinished)
        self._index.add([], [], self._span(end))

    def prune(self) -> None:
        self._index.keep_only(self._span(self.progress.end))
        self._opened = True

    def close(self) -> None:
        self._index.close()

    def state(self) -> State:
        return {
            "lineage": self._lineage,
            "window": self._window,
            "progress": self.progress.state(),
            "schedule": self._schedule.state(),
            "outcomes": dict(self.outcomes),
        }

    def restore(self, state: State) -> None:
        self._lineage, self.outcomes = state["lineage"], Counter(state["outcomes"])
        self.progress.restore(state["progress"])
        if state["window"] == self._window:
            self._schedule.restore(state["schedule"])
        else:
            self._schedule = Schedule(self._window, self.progress.now)

    def _span(self, end: Offsets) -> Span:
        origin = f"{self._lineage} {self._window} {sorted(self._sources)}"
        return Span(origin, self.progress.start, end)

    def _parse(self, records: Iterable[Record]) -> _Parsed:
        parsed = _Parsed([], [], {}, {}, [])
        for record in records:
            place = record.partition, record.offset
            parsed.end[record.partition] = record.offset + 1
            try:
                event = events.decode(record)
            except FormatError as error:
                parsed.malformed.append((record, str(error)))
                continue
            parsed.times[record.partition] = event.time
            if isinstance(event, DecisionEvent):
                parsed.impressions.extend(self._row(event, ad, *place) for ad in event.ads)
            else:
                key = _key(event.request_id, event.ad_id)
                happened = event.time if event.timestamp is None else event.timestamp
                row = FeedbackRow(key, event.event, event.time, happened, event.position, *place)
                parsed.feedback.append(row)
        return parsed

    def _row(
        self, event: DecisionEvent, ad: ServedAd, partition: str, offset: int
    ) -> tuple[ImpressionRow, Impression]:
        impression = Impression(
            event.time,
            event.request_id,
            event.user_id,
            event.arm,
            event.model_version,
            event.randomized,
            event.context,
            ad,
            event.split,
            event.assigned,
        )
        key = _key(event.request_id, ad.id)
        learnt = event.arm in self._sources and not event.randomized
        slot = self._schedule.slot(event.time, key) if learnt else None
        watched = event.randomized or event.arm in self._watched
        payload = msgspec.json.encode(impression) if watched else None
        return ImpressionRow(key, slot, payload, partition, offset), impression

    def _feedback(self, keys: Sequence[int]) -> dict[int, dict[str, FeedbackRow]]:
        found: dict[int, dict[str, FeedbackRow]] = defaultdict(dict)
        for row in self._index.feedback(keys):
            found[row.key][row.kind] = row
        return found

    def _release(
        self, slots: Sequence[int], read: Offsets, earlier: Mapping[int, _ByKind], touched: set[int]
    ) -> list[Change]:
        """Impressions from before this batch whose turn has come, judged as they stood then."""
        rows = [r for r in self._index.in_slots(slots) if r.offset < read.get(r.partition, 0)]
        rows.sort(key=lambda row: (row.slot, row.key))
        untouched = self._feedback([row.key for row in rows if row.key not in touched])
        changes = []
        for row in rows:
            assert row.payload is not None
            impression = _IMPRESSION.decode(row.payload)
            feedback = earlier.get(row.key) or untouched.get(row.key, {})
            facts = self._facts(row, impression, feedback)
            if facts.shown and not facts.clicked:  # a click has released it already
                changes.append(
                    Change(impression, _position(impression, feedback), True, released=True)
                )
        return changes

    def _match(
        self, parsed: _Parsed, stored: Mapping[int, ImpressionRow], earlier: Mapping[int, _ByKind]
    ) -> list[Change]:
        touched: dict[int, tuple[ImpressionRow, Impression]] = {}
        self.click_times = []
        for row, impression in parsed.impressions:
            if row.key not in stored and row.key not in touched:
                touched[row.key] = row, impression
                if row.key in earlier:
                    self._note_early(row, impression, earlier[row.key])
            elif row.payload:
                self.outcomes["repeated_decision"] += 1
        self.ranked = [impression for _, impression in touched.values()]

        later: dict[int, dict[str, FeedbackRow]] = {}
        for one in parsed.feedback:
            kinds = later.setdefault(one.key, dict(earlier.get(one.key, {})))
            if (
                one.key not in touched
                and one.key in stored
                and (payload := stored[one.key].payload)
            ):
                touched[one.key] = stored[one.key], _IMPRESSION.decode(payload)
            if one.key not in touched and one.key not in stored:
                self.outcomes["duplicate" if one.kind in kinds else "unknown"] += 1
            elif one.key in touched and touched[one.key][0].payload:
                on_time = self._on_time(touched[one.key][1], one)
                outcome = "duplicate" if one.kind in kinds else "joined" if on_time else "late"
                self.outcomes[outcome] += 1
            known = one.key in touched or one.key in stored
            if kinds.setdefault(one.kind, one) is one and one.kind == "click" and known:
                self.click_times.append(one.time)

        changes = []
        for key, (row, impression) in touched.items():
            before = earlier.get(key, {})
            if row.payload and (
                change := self._change(
                    row, impression, key in stored, before, later.get(key, before)
                )
            ):
                changes.append(change)
        return changes

    def _note_early(self, row: ImpressionRow, impression: Impression, feedback: _ByKind) -> None:
        if row.payload:
            self.outcomes["early"] += len(feedback)
        if "click" in feedback:
            self.click_times.append(impression.time)

    def _change(
        self, row: ImpressionRow, impression: Impression, known: bool, was: _ByKind, now: _ByKind
    ) -> Change | None:
        before = self._facts(row, impression, was) if known else _Facts()
        after = self._facts(row, impression, now)
        if before == after:
            return None
        # A click must land on the position under which its impression was counted.
        position = _position(impression, was if before.released else now)
        raised = [new and not old for old, new in zip(before, after, strict=True)]
        change = Change(impression, position, row.slot is not None, *raised)
        if row.slot is not None and change.shown:
            self._schedule.saw_impression(row.slot)
        if row.slot is not None and change.clicked:
            self._schedule.saw_click(now["click"].time - impression.time)
        return change

    def _facts(self, row: ImpressionRow, impression: Impression, feedback: _ByKind) -> _Facts:
        kinds = [kind for kind, one in feedback.items() if self._on_time(impression, one)]
        clicked = "click" in kinds
        shown = not self._confirmed or clicked or "impression" in kinds
        due = row.slot is not None and (self._schedule.released(row.slot) or clicked)
        return _Facts(shown, clicked, "dismiss" in kinds, shown and due)

    def _on_time(self, impression: Impression, feedback: FeedbackRow) -> bool:
        return feedback.happened - impression.time <= self._window


def _position(impression: Impression, feedback: _ByKind) -> int:
    for kind in ("impression", "click", "dismiss"):
        if kind in feedback and (position := feedback[kind].position) is not None:
            return position
    return impression.ad.position
