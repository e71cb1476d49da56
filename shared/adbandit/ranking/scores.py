"""What the model says of each candidate."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import LARGEST_LOGIT, Floats, Ints, sigmoid
from adbandit.core.compiled import compiled_part, compiled_short

_HERMITE = np.polynomial.hermite_e.hermegauss(7)  # quadrature for a standard normal
_NODES, _WEIGHTS = _HERMITE[0], _HERMITE[1] / _HERMITE[1].sum()

Heads: TypeAlias = bool | Literal["spread"]
"""What a policy needs of the heads: each one, only their standard deviation, or nothing."""

LOGIT, VARIANCE, OWN_VARIANCE, HEADS_VARIANCE, HEADS = range(5)
"""The columns of what the wide part, or the network, adds to each candidate's `Scores`. From
`HEADS` on the network has one for each head's deviation, if each is needed."""


class Scores(NamedTuple):
    """One row for each candidate."""

    ctr: Floats
    logit: Floats
    variance: Floats
    """Of the logit."""
    own_variance: Floats
    """The part of it that only showing this ad can remove."""
    id_keys: Ints
    deviations: Floats
    """(candidates, heads): each head less `logit`. A single column is their standard deviation."""
    reach: Floats = np.zeros(0, np.float32)
    """Unless empty, a factor that each row of `deviations` has yet to be multiplied by."""

    @property
    def heads(self) -> Floats:
        scaled = self.deviations * self.reach[:, None] if len(self.reach) else self.deviations
        return scaled + self.logit[:, None]

    def take(self, rows: Ints) -> "Scores":
        return Scores._make(column[rows] if len(column) else column for column in self)

    def uncertainty(self, row: int) -> float:
        """The posterior standard deviation of the click rate, whose mean is `ctr`."""
        return _deviation(self.logit.item(row), self.variance.item(row), self.ctr.item(row))


def summed(wide: Floats, deep: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The `Scores` of two parts, without `id_keys` and with no heads. `deep` may be empty."""
    ctr, sums = np.empty(len(wide)), np.empty((HEADS, len(wide)), np.float32)
    _sum(wide, deep, ctr, sums)
    return ctr, sums[LOGIT], sums[VARIANCE], sums[OWN_VARIANCE], sums[HEADS_VARIANCE, :, None]


@compiled_short
def _sum(wide: Floats, deep: Floats, ctr: Floats, sums: Floats) -> None:
    for ad in range(len(wide)):
        for i in range(HEADS):
            sums[i, ad] = wide[ad, i] + deep[ad, i] if len(deep) else wide[ad, i]
        ctr[ad] = rate_of(np.float64(sums[LOGIT, ad]))
        sums[HEADS_VARIANCE, ad] = math.sqrt(sums[HEADS_VARIANCE, ad])


@compiled_part
def rate_of(logit: float) -> float:
    """As `sigmoid`, for compiled callers."""
    return 1 / (1 + math.exp(-min(max(logit, -LARGEST_LOGIT), LARGEST_LOGIT)))


@compiled_short
def _deviation(logit: float, variance: float, ctr: float) -> float:
    centre, mean, square = rate_of(logit), 0.0, 0.0
    for i in range(len(_NODES)):
        gap = rate_of(logit + math.sqrt(variance) * _NODES[i]) - centre
        mean, square = mean + _WEIGHTS[i] * gap, square + _WEIGHTS[i] * gap * gap
    # Around a calibrated mode the rates average more than `ctr`, and spread more in proportion.
    slopes = ctr * (1 - ctr) / ((centre + mean) * (1 - centre - mean))
    return math.sqrt(max(square - mean * mean, 0.0)) * slopes


def mean_rate(logit: Floats, variance: Floats) -> Floats:
    """The mean click rate under a normal logit."""
    rates: Floats = sigmoid(logit[:, None] + np.sqrt(variance)[:, None] * _NODES) @ _WEIGHTS
    return rates
