"""Which clicks the conversion model counts as trials (docs/model.md, 16).

A young click may yet convert, so it is not a failure. It becomes a trial when it converts, or when
its wait is over (its "turn"). Clicks are hashed into partitions, and each partition waits for one
quantile of the conversion delay. So a few times decide it all, and nothing is stored for a click.
"""

from typing import NamedTuple

import numpy as np

from adbandit.attribution.outages.guard import NEVER
from adbandit.attribution.store import PARTITIONS
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION
from adbandit.core.stored.checkpoint import State

DOUBTED, LOST, UNTRACKED = range(3)
_ASKED = np.dtype([("clicked", "<f8"), ("part", "i1"), ("sold", "<f8")])


class Gap(NamedTuple):
    """A time whose conversions are not learnt, and nor are the clicks whose turn came in it."""

    kind: int
    """DOUBTED may yet be learnt. UNTRACKED is only for ads that do not bid per conversion."""
    start: float
    end: float
    firsts: Floats
    lasts: Floats
    """For each partition, those clicks' times."""


class Trials(NamedTuple):
    until: float = -NEVER
    """The time up to which conversions are known."""
    turns: Floats = np.full(PARTITIONS, -NEVER)
    """For each partition, the latest click that has had its turn."""
    gaps: tuple[Gap, ...] = ()

    def counts(self, clicks: Array, units: Ints) -> Floats:
        """(2, clicks): whether each is a trial, and whether a success."""
        clicked, sold, parts = clicks["clicked"], clicks["sold"], clicks["part"]
        tried, success = clicked <= self.turns[parts], ~np.isnan(sold)
        for gap in self.gaps:
            own = (units != PER_CONVERSION) | (gap.kind != UNTRACKED)
            tried &= ~(own & (gap.firsts[parts] < clicked) & (clicked <= gap.lasts[parts]))
            success &= ~(own & (gap.start < sold) & (sold <= gap.end))
        return np.array([tried | success, success], float)

    def differ(self, other: "Trials", clicked: Floats | float, parts: Ints, sold: float) -> Array:
        """Whether the two would count such clicks otherwise, under either kind of bid."""
        clicks = np.empty(len(parts), _ASKED)
        clicks["clicked"], clicks["part"], clicks["sold"] = clicked, parts, sold
        units = (np.full(clicks.shape, unit) for unit in (PER_CLICK, PER_CONVERSION))
        return np.asarray(
            np.any([self.counts(clicks, one) != other.counts(clicks, one) for one in units], (0, 1))
        )

    def advanced(self, until: float, waits: Floats, kind: int | None) -> "Trials":
        """Over a time that is a gap of this kind, or none."""
        turns, gaps = np.maximum(self.turns, until - waits), self.gaps
        if kind is not None:
            gap = Gap(kind, self.until, until, self.turns, turns)
            if gaps and (gaps[-1].kind, gaps[-1].end) == (kind, self.until):
                gap, gaps = gaps[-1]._replace(end=until, lasts=turns), gaps[:-1]
            gaps = (*gaps, gap)
        return Trials(until, turns, gaps)

    def blind(self) -> Floats:
        """(gaps, 2): the times in which no conversion could come."""
        return np.array([gap[1:3] for gap in self.gaps if gap.kind != UNTRACKED]).reshape(-1, 2)

    def watched(self, times: Floats) -> Floats:
        """The seconds outside those from `until` back to each time, as a negative number."""
        knots = np.concatenate([[-NEVER], self.blind().ravel(), [self.until]]) - self.until
        lengths = np.diff(knots)
        lengths[1::2] = 0
        seconds = np.append(-lengths[::-1].cumsum()[::-1], 0)
        # From the newest back, as the sums of the oldest have lost their small digits.
        return np.asarray(np.interp(self.until - times, -knots[::-1], seconds[::-1]))

    def state(self) -> State:
        gaps = [[*gap[:3], gap.firsts.tolist(), gap.lasts.tolist()] for gap in self.gaps]
        return {"until": self.until, "turns": self.turns, "gaps": gaps}

    @classmethod
    def from_state(cls, state: State) -> "Trials":
        gaps = (Gap(kind, a, b, np.array(c), np.array(d)) for kind, a, b, c, d in state["gaps"])
        return cls(state["until"], state["turns"], tuple(gaps))
