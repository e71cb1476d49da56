"""When an impression counts as a non-click, given that clicks come late (docs/model.md, 11-12).

Counted at once, a young ad's impressions would outrun its clicks, and it would look surely bad.
So time is cut into steps, and each step's impressions into hash buckets. The buckets are "exposed",
or given to the model, one by one, at the pace at which clicks usually arrive.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.hashing import distinct
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State

STEPS = 4096  # in a click window
BUCKETS = 32  # in a step
_BURST = 0.1  # the longest that one lasts, of the silence before it
_NEWS = 0.01  # of all clicks, which may change what is known of their delay


class Waiting:
    """The impressions that are not yet exposed. Like the window, this is rebuilt from the log."""

    def __init__(self, window: float, slates_from: int) -> None:
        self._width, self._slates_from = window / STEPS, slates_from
        self._keys: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self.exposed: dict[int, int] = {}
        """As `ClickDelay.exposed`."""

    def buckets(self, rows: Outcomes, slates: Ints) -> Ints:
        """Each row's step x BUCKETS + hash bucket. `slates` is the key of its slate's first ad."""
        steps = _steps(rows.time, self._width)
        buckets: Ints = (
            steps * BUCKETS + np.where(steps >= self._slates_from, slates, rows.key) % BUCKETS
        )
        return buckets

    def add(self, keys: Ints, buckets: Ints) -> None:
        rows = np.flatnonzero(~self.is_exposed(buckets))
        rows = rows[buckets[rows].argsort(kind="stable")]
        found, starts = np.unique(buckets[rows], return_index=True)
        for bucket, own in zip(found.tolist(), np.split(keys[rows], starts[1:]), strict=False):
            self._keys[bucket].frombytes(own.tobytes())

    def is_exposed(self, buckets: Ints) -> Array:
        firsts, places = distinct(steps := buckets // BUCKETS)
        exposed = np.array([self.exposed.get(one, BUCKETS) for one in steps[firsts].tolist()], int)
        return np.asarray(buckets % BUCKETS < exposed[places])

    def pop(self, buckets: Iterable[int]) -> Ints:
        keys = array("q")
        for bucket in buckets:
            keys.extend(self._keys.pop(bucket, ()))
        return np.array(keys, np.int64)


class ClickDelay:
    def __init__(self, window: float) -> None:
        self._width = window / STEPS
        self._now = 0
        self.exposed: dict[int, int] = {}
        """For each step, how many of its buckets are. A step that is not listed has all."""
        self._segments: dict[int, int] = {}
        """For each step, the last segment of the window that has one of its impressions."""
        self.slates_from = -(2**62)
        """From this step on a slate is in one bucket. Format 1 hashed each impression by itself."""

        self._shown: dict[int, int] = {}
        self._shown_before = 0.0
        """Impressions by step, and those that are older than the window."""
        self._clicks: Floats = np.zeros(STEPS + 1)
        """By delay."""
        self._due: Floats = np.full(STEPS + 1, float(BUCKETS))
        """The buckets that a step should have exposed, by age."""
        self._heard: list[float] = []
        """When the last silence began, until when a burst may follow it, and the last click."""

    def open(self, steps: Ints, segment: int, horizon: float) -> None:
        """Take note of new impressions' steps. Those from beyond `horizon` have a wrong clock."""
        for step in steps.tolist():
            self._segments[step] = segment
            if step not in self.exposed:
                age = STEPS + 1 if step * self._width > horizon else max(self._now - step, 0)
                self.exposed[step] = round(self._due[min(max(age - 1, 0), STEPS)])

    def advance(self, now: float) -> list[int]:
        """The buckets whose turn has come."""
        self._now = int(now // self._width)
        self._measure()
        # Clicks come all the time. Were buckets to come only when a step ends, in dense traffic
        # the click rate would seem to rise within each step, and the model would follow that.
        earlier = np.append(self._due[0], self._due[:-1])
        shares = earlier + (self._due - earlier) * (now / self._width - self._now)
        shares[-1] = self._due[-1]
        due, buckets = shares.round().astype(int).tolist(), list[int]()
        for step, exposed in self.exposed.items():
            if (
                exposed < BUCKETS
                and (wanted := due[min(max(self._now - step, 0), STEPS)]) > exposed
            ):
                self.exposed[step] = wanted
                buckets += range(step * BUCKETS + exposed, step * BUCKETS + wanted)
        return buckets

    def catch_up(self, other: "ClickDelay") -> list[int]:
        """The buckets that only the other has exposed, whose turn thereby comes."""
        buckets: list[int] = []
        for step, exposed in self.exposed.items():
            self.exposed[step] = wanted = max(exposed, other.exposed.get(step, BUCKETS))
            buckets += range(step * BUCKETS + exposed, step * BUCKETS + wanted)
        return buckets

    def forget(self, before: int) -> list[int]:
        """The segments before this one have left the window. Returns their unexposed buckets."""
        buckets: list[int] = []
        for step in [step for step, segment in self._segments.items() if segment < before]:
            del self._segments[step]
            buckets += range(step * BUCKETS + self.exposed.pop(step), (step + 1) * BUCKETS)
        return buckets

    def observe(self, shown: Floats, delays: Floats, arrivals: Floats) -> None:
        """The times of newly shown impressions; the delays of new clicks, and when they came."""
        steps, counts = np.unique(self._steps(shown), return_counts=True)
        for step, count in zip(steps.tolist(), counts.tolist(), strict=True):
            self._shown[step] = self._shown.get(step, 0) + count
        if len(shown) and not self._heard:
            self._heard = [float(shown.min())] * 3
        if len(delays):
            order = arrivals.argsort()
            delays = delays[order] - self._waits(arrivals[order], delays[order])
            np.add.at(self._clicks, self._steps(delays).clip(0, STEPS), 1)
        # A backlog's batch can have most of the clicks so far. Its youngest impressions would
        # seem to have lost theirs, if they were judged by the delays from before it.
        if len(delays) > _NEWS * self._clicks.sum():
            self._measure()

    def arrived(self, ages: Floats) -> Floats:
        """The share of clicks that comes within each of these delays."""
        shares: Floats = self._due[self._steps(ages).clip(0, STEPS)].round() / BUCKETS
        return shares

    def surely_arrived(self, ages: Floats) -> Floats:
        """`arrived` is as of a step's end, which in a long click window is minutes too late."""
        steps, ends = (ages / self._width).clip(min=1e-9), self._due.round()
        # Of the first step only the end is known. At a steady hazard, quick clicks count at once.
        first = BUCKETS * (1 - (1 - ends[0] / BUCKETS) ** steps.clip(max=1))
        due = np.where(steps < 1, first, np.interp(steps - 1, np.arange(STEPS + 1), ends)).round()
        return np.asarray(np.where(due < BUCKETS, due - 0.5, due).clip(min=0) / BUCKETS)

    def state(self) -> State:
        return {
            "now": self._now,
            "steps": [
                (step, buckets, self._segments[step]) for step, buckets in self.exposed.items()
            ],
            "slates_from": self.slates_from,
            "shown": list(self._shown.items()),
            "shown_before": self._shown_before,
            "clicks": self._clicks,
            "due": self._due,
            "heard": self._heard,
        }

    def restore(self, state: State) -> None:
        self._now, self.slates_from = state["now"], state["slates_from"]
        self.exposed = {step: buckets for step, buckets, _ in state["steps"]}
        self._segments = {step: segment for step, _, segment in state["steps"]}
        self._shown, self._shown_before = dict(state["shown"]), state["shown_before"]
        self._clicks, self._due, self._heard = state["clicks"], state["due"], state["heard"]

    def _waits(self, arrivals: Floats, delays: Floats) -> Floats:
        """For each, the silence that it has ended, alone or as one of a burst.

        A batch of clicks brings all that are due, whatever their age, so waiting for it is no
        delay. The guard covers the silence itself.
        """
        began, reach, last = self._heard or [arrivals[0]] * 3
        starts = np.concatenate([[began, min(last, arrivals[0])], arrivals[:-1]])
        reaches = np.append(reach, arrivals + _BURST * (arrivals - starts[1:]))
        furthest = np.maximum.accumulate(reaches)
        own = np.maximum.accumulate(np.arange(len(starts)) * (reaches == furthest))
        self._heard = [starts.item(own[-1]), furthest.item(-1), arrivals.item(-1)]
        starts = starts[own[1:]]
        ends = (furthest[1:] + _BURST * starts) / (1 + _BURST)
        # What was shown only afterwards has not waited, as when traffic resumes after a night.
        waited = arrivals - delays < ends + self._width
        if waited.mean() < 0.5:  # so the burst is over, and must hide no later silence
            self._heard = [arrivals.item(-1)] * 3
        return np.asarray((arrivals - starts).clip(min=0) * waited)

    def _steps(self, times: Floats) -> Ints:
        return _steps(times, self._width)

    def _measure(self) -> None:
        """Equation 11: a delay's clicks, over the impressions old enough to have shown it."""
        for step in [step for step in self._shown if self._now - step > STEPS]:
            self._shown_before += self._shown.pop(step)
        ages = np.maximum(self._now - np.fromiter(self._shown, np.int64), 0)
        younger = np.bincount(ages, list(self._shown.values()), STEPS + 1)[::-1].cumsum()
        reached = younger[::-1] + self._shown_before
        if not self._clicks.any() or not reached[0]:
            return
        # The floor keeps one click on a handful of old impressions from deciding the shape.
        shares = (self._clicks / np.maximum(reached, 0.1 * reached[0])).cumsum()
        self._due = BUCKETS * shares / shares[-1]
        if self._shown_before > (most := max(8 * younger[-1], 100_000)):
            self._clicks *= 1 - (self._shown_before - most) / reached
            self._shown_before = float(most)


def _steps(times: Floats, width: float) -> Ints:
    """NumPy's `//` is slow, and a slate's rows share their time."""
    new = np.diff(times, prepend=np.nan) != 0
    return np.asarray((times[new] // width).astype(np.int64)[new.cumsum() - 1])
