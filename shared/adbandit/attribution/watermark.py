"""The watermark: how far the log has been read, in offsets and in event time."""

from collections.abc import Sequence
from itertools import zip_longest
from statistics import median_low
from typing import NamedTuple

import msgspec

from adbandit.attribution.window.parsing import SPARE_WINDOWS, Parsed
from adbandit.core.events import Offsets

_SEGMENTS_A_WINDOW = 16
_WITNESSES = 5  # a jump in time is believed when most of this many events show it


class Reading(NamedTuple):
    """What the watermark needs of a batch: its end, and its last times as `Parsed` has them."""

    end: Offsets
    times: dict[str, list[float]]
    logged: list[float]
    live: list[float]
    taken: dict[str, float]

    @classmethod
    def of(cls, read: Parsed) -> "Reading":
        times = {partition: own[-_WITNESSES:].tolist() for partition, own in read.times.items()}
        logged, live = (own[-_WITNESSES:].tolist() for own in (read.logged, read.live))
        return cls(read.end, times, logged, live, read.taken)

    @classmethod
    def join(cls, parts: Sequence["Reading"]) -> "Reading":
        names = dict.fromkeys(name for part in parts for name in part.end)
        timed = dict.fromkeys(name for part in parts for name in part.times)
        last = {name: max(parts, key=lambda part: part.end.get(name, 0)) for name in names}
        return cls(
            {name: part.end[name] for name, part in last.items()},
            {name: _woven([part.times.get(name, []) for part in parts]) for name in timed},
            _woven([part.logged for part in parts]),
            _woven([part.live for part in parts]),
            {name: part.taken[name] for name, part in last.items()},
        )


def _woven(lists: Sequence[list[float]]) -> list[float]:
    """So that it ends with the last of each."""
    backwards = zip_longest(*(own[::-1] for own in lists))
    return [time for times in backwards for time in times if time is not None][::-1]


class Watermark(msgspec.Struct):
    window: float
    start: Offsets = {}
    """Where the click window begins."""
    end: Offsets = {}
    taken: dict[str, float] = {}
    """When the log took each partition's last record, by which that can be known again."""
    now: float = 0.0
    """The time of the slowest partition that still has records waiting."""
    latest: float = 0.0
    """That of the quickest."""
    times: dict[str, list[float]] = {}
    """Of each partition's last events."""
    logged: list[float] = []
    """When the log took the last records."""
    live: list[float] = []
    """The times of the last events whose own time agreed with the log's."""
    marks: list[tuple[float, Offsets]] = []
    """The ends of segments: every record before these offsets had happened by this time."""
    lost: tuple[float, int] | None = None
    """When the log was last found to have lost events that were read, and how many."""
    dropped: int = 0
    dropped_until: float = 0.0
    """The number of segments that have left the window, and the time of the last."""

    @property
    def horizon(self) -> float:
        """No later time is believed."""
        return max(self.latest, self._believed(self.live or [0.0])) + SPARE_WINDOWS * self.window

    @property
    def segment(self) -> int:
        """The number of the open one."""
        return self.dropped + len(self.marks)

    def advance(self, read: Reading, behind: frozenset[str], wall: float) -> None:
        """`wall` is the reader's own clock: nothing that it reads can lie in its future."""
        self.end, self.taken = self.end | read.end, self.taken | read.taken
        for partition, new in read.times.items():
            self.times[partition] = self._last(self.times.get(partition, []), new, wall)
        self.logged = self._last(self.logged, read.logged, wall)
        self.live = self._last(self.live, read.live, wall)
        if believed := {name: self._believed(last) for name, last in self.times.items()}:
            self.latest = max(believed.values())
            self.now = min((believed.get(name, self.now) for name in behind), default=self.latest)

    def rewind(self, partition: str, offset: int | None) -> None:
        """The log has lost this partition from that offset on, or has it no more at all."""

        def within(offsets: Offsets) -> Offsets:
            others = {name: at for name, at in offsets.items() if name != partition}
            if offset is None or partition not in offsets:
                return others
            return others | {partition: min(offsets[partition], offset)}

        self.start, self.end = within(self.start), within(self.end)
        self.marks = [(time, within(offsets)) for time, offsets in self.marks]
        self.taken.pop(partition, None)

    def mark(self) -> bool:
        """Ends the open segment if that is due."""
        # Old events can come late, from an outbox. What lies before them is not old for that.
        time = max(self.latest, self._believed(self.logged or [0.0]))
        due = not self.marks or abs(time - self.marks[-1][0]) >= self.window / _SEGMENTS_A_WINDOW
        if due := due and self.end != (self.marks[-1][1] if self.marks else self.start):
            self.marks.append((time, self.end))
        return due

    def expire(self, now: float) -> int:
        """Returns how many segments have left the window."""
        cutoff = now - self.window * (1 + SPARE_WINDOWS)
        count = max((i + 1 for i, (time, _) in enumerate(self.marks) if time < cutoff), default=0)
        if count:
            self.dropped_until, self.start = self.marks[count - 1]
            self.dropped += count
            del self.marks[:count]
        return count

    def _last(self, old: list[float], new: Sequence[float], wall: float) -> list[float]:
        most = wall + SPARE_WINDOWS * self.window
        return [*old, *(time if time <= most else wall for time in new[-_WITNESSES:])][-_WITNESSES:]

    def _believed(self, last: list[float]) -> float:
        """The newest of the times that are not far ahead of their median."""
        most = median_low(last) + SPARE_WINDOWS * self.window
        return max(time for time in last if time <= most)
