"""Putting a numeric feature of unknown unit on a common scale."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
from pydantic import BaseModel

from adbandit.core.arrays import Floats

_KNOTS = 9
LIMIT = 4.0


class Scale(BaseModel, frozen=True):
    """Maps a number to its normal score by quantiles. Weights follow it, so it seldom changes."""

    knots: tuple[float, ...]
    scores: tuple[float, ...]
    repeats: bool
    """Values recur, so each one is worth a weight of its own."""

    @classmethod
    def fit(cls, counts: Mapping[float, float]) -> "Scale":
        """`counts` holds at least two distinct values."""
        values, ranks = _ranked(counts)
        wanted = np.searchsorted(ranks, np.linspace(0.02, 0.98, _KNOTS))
        picks = np.unique(np.minimum(wanted, len(values) - 1))
        if len(picks) < 2:
            picks = np.array([0, len(values) - 1])
        return cls(
            knots=tuple(values[i] for i in picks),
            scores=tuple(NormalDist().inv_cdf(ranks.item(i)) for i in picks),
            repeats=len(counts) < 0.7 * sum(counts.values()),
        )

    def misfit(self, counts: Mapping[float, float]) -> float:
        """The largest error in the share of these values that it takes to lie below a knot."""
        values, ranks = _ranked(counts)
        found = np.interp(self.knots, values, ranks, left=0, right=1)
        return float(np.abs(found - [NormalDist().cdf(score) for score in self.scores]).max())

    def score(self, value: float) -> float:
        knots, scores = self.knots, self.scores
        right = bisect_right(knots, value, 1, len(knots) - 1)
        share = (value - knots[right - 1]) / (knots[right] - knots[right - 1])
        # Past the outer knots the scale turns logarithmic, so an outlier stays harmless.
        if share > 1:
            share = 1 + math.log(share)
        elif share < 0:
            share = -math.log1p(-share)
        score = scores[right - 1] + share * (scores[right] - scores[right - 1])
        return score if -LIMIT < score < LIMIT else math.copysign(LIMIT, score)

    @np.errstate(all="ignore")
    def score_all(self, values: Floats) -> Floats:
        knots, scores = np.array(self.knots), np.array(self.scores)
        left = knots[1:-1].searchsorted(values, "right")
        share = (values - knots[left]) / (knots[left + 1] - knots[left])
        share = np.where(share > 1, 1 + np.log(share), share)
        share = np.where(share < 0, -np.log1p(-share), share)
        found: Floats = scores[left] + share * (scores[left + 1] - scores[left])
        return found.clip(-LIMIT, LIMIT)


class NumberState(BaseModel):
    scale: Scale
    field: int
    """The field of the score; those of the coarse and the fine bin follow it."""


def _ranked(counts: Mapping[float, float]) -> tuple[list[float], Floats]:
    values = sorted(counts)
    # The root keeps one very common value, often zero, from taking up the whole scale.
    mass = np.sqrt([counts[value] for value in values])
    return values, (mass.cumsum() - mass / 2) / mass.sum()


def spell(value: float, exact: bool) -> str:
    """A number as a category: 7 and 7.0 are "7". A quantity keeps four digits of a fraction."""
    if isinstance(value, int) or value.is_integer():
        return str(int(value))
    return repr(value) if exact else f"{value:.4g}"
