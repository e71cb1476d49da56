"""When an impression counts as a non-click, given that clicks come late.

Counted at once, a young ad's impressions would outrun its clicks and make it look confidently bad.
So impressions are released with the same spread of delays as the clicks have: when 40% of an age
group's clicks can have arrived, 40% of its impressions have been counted. Each counts exactly once.
"""

import numpy as np

from adbandit.arrays import Floats
from adbandit.learning.state import State

_BUCKETS = 4096  # steps of time in a click window
_LEVELS = 32  # the impressions of a bucket are released in this many lots


def slot(time: float, key: int, window: float) -> int:
    """An impression's bucket and lot, as one number."""
    return int(time // (window / _BUCKETS)) * _LEVELS + key % _LEVELS


class Schedule:
    def __init__(self, window: float, now: float | None = None) -> None:
        """Impressions from before `now` count as released."""
        self._width = window / _BUCKETS
        self._closed = -(2**62) if now is None else self._bucket(now)
        """Buckets up to this one are released in full."""
        self._levels: dict[int, int] = {}
        self._counts: dict[int, int] = {}
        self._closed_count = 0.0
        self._clicks: Floats = np.zeros(_BUCKETS + 1)
        """By delay."""
        self._due: Floats = np.full(_BUCKETS + 1, _LEVELS)
        """The level that a bucket should have reached, by age."""
        self._now = 0

    def released(self, slot: int) -> bool:
        bucket, lot = divmod(slot, _LEVELS)
        if bucket not in self._levels:
            if bucket <= self._closed or self._now - bucket > _BUCKETS:
                return True
            self._levels[bucket] = int(self._due[max(self._now - bucket, 0)])
        return lot < self._levels[bucket]

    def arrived(self, ages: Floats) -> Floats:
        """The share of clicks that comes within each of these delays."""
        shares: Floats = self._due[np.clip(ages // self._width, 0, _BUCKETS).astype(int)] / _LEVELS
        return shares

    def saw_impression(self, slot: int) -> None:
        self._counts[slot // _LEVELS] = self._counts.get(slot // _LEVELS, 0) + 1

    def saw_click(self, delay: float) -> None:
        self._clicks[min(max(int(delay / self._width), 0), _BUCKETS)] += 1

    def advance(self, now: float) -> list[int]:
        """The slots that have become due."""
        self._now = self._bucket(now)
        self._measure()
        due = self._due.astype(int).tolist()
        slots: list[int] = []
        for bucket, level in list(self._levels.items()):
            age = self._now - bucket
            if (wanted := due[min(max(age, 0), _BUCKETS)]) > level:
                slots += range(bucket * _LEVELS + level, bucket * _LEVELS + wanted)
                self._levels[bucket] = wanted
            if age > _BUCKETS:
                del self._levels[bucket]
                self._closed = max(self._closed, bucket)
        return slots

    def state(self) -> State:
        return {
            "closed": [self._closed, self._closed_count, self._now],
            "levels": list(self._levels.items()),
            "counts": list(self._counts.items()),
            "clicks": self._clicks,
            "due": self._due,
        }

    def restore(self, state: State) -> None:
        self._closed, self._closed_count, self._now = state["closed"]
        self._levels, self._counts = dict(state["levels"]), dict(state["counts"])
        self._clicks, self._due = state["clicks"], state["due"]

    def _bucket(self, time: float) -> int:
        return int(time // self._width)

    def _measure(self) -> None:
        """A delay's share is its clicks over the impressions old enough to have shown it."""
        for bucket in [bucket for bucket in self._counts if self._now - bucket > _BUCKETS]:
            self._closed_count += self._counts.pop(bucket)
        ages = np.maximum(self._now - np.fromiter(self._counts, np.int64), 0)
        open_counts = np.bincount(ages, list(self._counts.values()), _BUCKETS + 1)[::-1].cumsum()
        reached = open_counts[::-1] + self._closed_count
        if not self._clicks.any() or not reached[0]:
            return
        # The floor keeps one click on a handful of old impressions from deciding the shape.
        shares = (self._clicks / np.maximum(reached, 0.1 * reached[0])).cumsum()
        self._due = np.round(_LEVELS * shares / shares[-1])
        if self._closed_count > (most := max(8 * open_counts[-1], 100_000)):
            self._clicks *= 1 - (self._closed_count - most) / reached
            self._closed_count = float(most)
