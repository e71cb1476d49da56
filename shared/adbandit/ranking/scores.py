"""What the model says of each candidate."""

import math
from operator import mul
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adbandit.arrays import Floats, Ints, sigmoid

_CONTESTED = 0.04  # the c of equation 19
_HERMITE = np.polynomial.hermite_e.hermegauss(7)  # quadrature for a standard normal
_NODES: list[float] = _HERMITE[0].tolist()
_WEIGHTS: list[float] = (_HERMITE[1] / _HERMITE[1].sum()).tolist()

Heads: TypeAlias = bool | Literal["spread"]
"""With "spread", `Scores.deviations` has one column: the standard deviation of the heads."""


class Scores(NamedTuple):
    """One row for each candidate."""

    ctr: Floats
    logit: Floats
    variance: Floats
    """Of the logit."""
    own_variance: Floats
    """The part of it that comes from the ad's own features, whatever the context."""
    id_keys: Ints
    deviations: Floats
    """(candidates, heads): each head less `logit`; no columns unless heads were asked for."""

    @property
    def heads(self) -> Floats:
        return self.deviations + self.logit[:, None]

    def take(self, rows: Ints) -> "Scores":
        return Scores._make(column[rows] for column in self)

    def reach(self, trials: Floats) -> Floats:
        """The posterior deviations that so many future trials of each ad can repay (19)."""
        gain = (trials * self.ctr * (1 - self.ctr)).astype(np.float32) * self.own_variance
        return np.sqrt(np.log1p(gain * gain * _CONTESTED**2) * 0.5)

    def uncertainty(self, row: int) -> float:
        """The posterior standard deviation of the click rate. NumPy is slower on so few numbers."""
        logit, deviation = self.logit.item(row), math.sqrt(self.variance.item(row))
        if not deviation:
            return 0.0
        rates = [0.5 + 0.5 * math.tanh((logit + deviation * node) / 2) for node in _NODES]
        mean = sum(map(mul, rates, _WEIGHTS))
        return math.sqrt(sum(map(mul, [(rate - mean) ** 2 for rate in rates], _WEIGHTS)))


def mean_rate(logit: Floats, variance: Floats) -> Floats:
    """The mean click rate under a normal logit."""
    rates: Floats = sigmoid(logit[:, None] + np.sqrt(variance)[:, None] * _NODES) @ _WEIGHTS
    return rates
