"""The times at which conversions could come: up to the last one, and outside any outage.

Silence is measured in the conversions that would have come at the usual rate. An outage is
forgiven if they turn up, as when they are sent in batches.
"""

import msgspec
import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.joining.outage import NEVER

FEWEST = 20  # conversions, before there is a usual rate
_OUTAGE = 20  # missing conversions
_FIRST_RATE = 0.04  # until there is a usual one, 500 clicks make an outage
_UPLOAD = 600.0  # seconds in which the conversions of one batch may come in any order
_FIRST_UPLOAD = 5  # conversions beyond those that the clicks since could explain


class Gap(msgspec.Struct):
    start: float
    end: float
    rate: float = 0.0
    """The usual one when it began; 0 if there was none yet."""
    returned: int = 0
    """Conversions that have come since, and are dated within it."""


class ConversionOutage(msgspec.Struct):
    until: float = -NEVER
    """The latest time of a conversion."""
    settled: float = -NEVER
    next_settled: float = -NEVER
    turned: float = -NEVER
    """`until` as it was one to two uploads ago; what that will be next; and since when."""
    arrivals: list[float] = []
    """Since the last review, after the latest one before."""
    gaps: list[Gap] = []
    heard: int = 0
    rate: float = 0.0
    usual_pause: float = 0.0
    """The length of the last outage that was forgiven."""
    missing: float = 0.0
    """Since `until`."""

    def hear(self, happened: Floats, received: Floats, instant: float) -> Floats:
        """When each arrived, on a clock that their own times move. So a batch shows no delay."""
        if not self.heard:
            self.gaps.append(Gap(-NEVER, float(happened.min()) - instant))
        arrivals = np.empty(len(happened))
        for i in received.argsort(kind="stable").tolist():
            if abs(received[i] - self.turned) > _UPLOAD:
                paused = received[i] - self.turned > 2 * _UPLOAD
                self.settled = self.until if paused else self.next_settled
                self.next_settled, self.turned = self.until, received.item(i)
            arrivals[i] = max(happened[i], self.settled)
            self.until = max(self.until, happened.item(i))
        for gap in self.gaps:
            gap.returned += int(np.count_nonzero((gap.start < happened) & (happened < gap.end)))
        self.heard += len(arrivals)
        self.arrivals += arrivals.tolist()
        return arrivals

    @property
    def silent(self) -> bool:
        return self.missing >= _OUTAGE

    def review(self, moments: Floats, converted: Floats, now: float) -> bool:
        """Returns whether an outage was forgiven.

        `moments` has, for each click, when its conversion would come; `converted` when they did.
        """
        times = np.unique(self.arrivals)
        between = np.bincount(times.searchsorted(moments), minlength=len(times) + 1)[1:-1]
        for i in np.flatnonzero((self.rate or _FIRST_RATE) * between >= _OUTAGE).tolist():
            self.gaps.append(Gap(times.item(i), times.item(i + 1), self.rate))
        self.arrivals = [self.until]
        forgiven = [gap for gap in self.gaps if self._forgiven(gap, moments, converted)]
        for gap in forgiven:
            self.gaps.remove(gap)
            self.usual_pause = gap.end - gap.start if gap.rate else self.usual_pause
        self.gaps = [gap for gap in self.gaps if gap.end >= moments.min(initial=NEVER)]
        tried = np.count_nonzero((moments <= self.until) & ~self.covers(moments))
        if len(converted) >= FEWEST and tried:
            self.rate = min(len(converted) / int(tried), 1.0)
        self.missing = (self.rate or _FIRST_RATE) * int(
            np.count_nonzero((self.until < moments) & (moments <= now))
        )
        return bool(forgiven)

    def covers(self, times: Floats) -> Array:
        """Which of these lie in an outage that is over."""
        if not self.gaps:
            return np.zeros(len(times), bool)
        starts, ends = self._borders()
        return np.asarray((times > starts[0]) & (times < ends[starts.searchsorted(times) - 1]))

    def watched(self, times: Floats) -> Floats:
        """The seconds outside outages from `until` back to each time, as a negative number."""
        back: Floats = np.minimum(times - self.until, 0)
        if not self.gaps:
            return back
        knots = np.column_stack(self._borders()).ravel() - self.until
        lengths = np.diff(np.append(knots, 0))
        lengths[::2] = 0
        seconds = np.append(-lengths[::-1].cumsum()[::-1], 0)
        return np.asarray(np.interp(back, np.append(knots, 0), seconds))

    def _borders(self) -> tuple[Floats, Floats]:
        starts, ends = np.array(sorted((gap.start, gap.end) for gap in self.gaps)).T
        return starts, ends

    def _forgiven(self, gap: Gap, moments: Floats, converted: Floats) -> bool:
        inside, after = (
            np.count_nonzero((start < moments) & (moments <= end))
            for start, end in ((gap.start, gap.end), (gap.end, self.until))
        )
        came = np.count_nonzero(converted > gap.start)
        if not gap.rate:
            return bool(came >= _FIRST_UPLOAD + 2 * after or 0 < self.rate * inside < _OUTAGE)
        missing, expected = gap.rate * inside, gap.rate * after
        burst = expected <= missing and came - expected >= missing / 2 + 3 * expected**0.5
        return bool(burst or gap.returned >= missing / 2 > 0)
