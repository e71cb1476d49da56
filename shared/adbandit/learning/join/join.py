"""From events, in any order and however often repeated, to each thing that happened, once."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from adbandit.arrays import Floats
from adbandit.config import Settings
from adbandit.events import Batch, Offsets, Record
from adbandit.learning.join.changes import Change, Impression
from adbandit.learning.join.index import JoinIndex, Span
from adbandit.learning.join.matching import Match
from adbandit.learning.join.parsing import Parser, read_payload
from adbandit.learning.join.progress import Progress
from adbandit.learning.join.rules import ByKind, Rules
from adbandit.learning.join.schedule import Schedule
from adbandit.learning.state import State


class Join:
    """Reports on the arm's own traffic, on what it learns from, and on all random traffic."""

    def __init__(self, arm: str, settings: Settings, index: Path | None) -> None:
        self._window = settings.trainer.click_window
        self._parser, self._rules = Parser(arm, settings), Rules(settings)
        self._index = JoinIndex(index)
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
        unread = (r for r in batch.records if r.offset >= read.get(r.partition, 0))
        parsed = self._parser.parse(unread)
        keys = [row.key for row in parsed.rows] + [row.key for row in parsed.feedback]
        stored = {row.key: row for row in self._index.impressions(keys)}
        earlier = self._index.feedback(keys)
        # Stored first: if the disk is full, nothing has moved and the batch can be tried again.
        self._index.add(parsed.rows, parsed.feedback, self._span(read | parsed.end))
        self.progress.advance(parsed.end, parsed.times, parsed.logged, batch.behind)
        changes = self._release(read, earlier, set(keys))
        match = Match(self._rules, parsed, stored, earlier)
        self.ranked, self.click_times = match.ranked, match.click_times
        self.outcomes += match.outcomes + Counter(
            malformed=len(parsed.malformed), trimmed=parsed.trimmed
        )
        return changes + match.changes(), parsed.malformed

    def arrived(self, times: Floats) -> Floats:
        """For impressions made at these times, the share of their clicks that is in by now."""
        return self._rules.schedule.arrived(self.progress.now - times)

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
            read = (r for r in batch.records if r.offset < end.get(r.partition, 0))
            parsed = self._parser.parse(read)
            self._index.add(parsed.rows, parsed.feedback, unfinished)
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
            "schedule": self._rules.schedule.state(),
            "outcomes": dict(self.outcomes),
        }

    def restore(self, state: State) -> None:
        self._lineage, self.outcomes = state["lineage"], Counter(state["outcomes"])
        self.progress.restore(state["progress"])
        if state["window"] == self._window:
            self._rules.schedule.restore(state["schedule"])
        else:
            self._rules.schedule = Schedule(self._window, self.progress.now)

    def _span(self, end: Offsets) -> Span:
        origin = f"{self._lineage} {self._window} {sorted(self._parser.sources)}"
        return Span(origin, self.progress.start, end)

    def _release(
        self, read: Offsets, earlier: Mapping[int, ByKind], touched: set[int]
    ) -> list[Change]:
        """Impressions from before this batch whose turn has come, judged as they stood then."""
        slots = self._rules.schedule.advance(self.progress.now)
        rows = [r for r in self._index.in_slots(slots) if r.offset < read.get(r.partition, 0)]
        rows.sort(key=lambda row: (row.slot, row.key))
        untouched = self._index.feedback([row.key for row in rows if row.key not in touched])
        changes = []
        for row in rows:
            assert row.payload is not None
            feedback = earlier.get(row.key) or untouched.get(row.key, {})
            if change := self._rules.release(read_payload(row.payload), feedback):
                changes.append(change)
        return changes
