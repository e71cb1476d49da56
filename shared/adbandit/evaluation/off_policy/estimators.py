"""Off-policy estimates of a reward per impression, in fixed memory.

With w the target's chance of the logged ad over its propensity, r the reward and q a model of it:
IPS is mean(w r), self-normalised IPS is sum(w r) / sum(w), and doubly robust is
mean(E_target[q] + w (r - q)) (Dudik et al. 2011). Replay (Li et al. 2011) averages the rewards of
uniformly random impressions, each counted by the chance that the target agrees with it.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from adbandit.core.arrays import Floats
from adbandit.evaluation.experiment.sequential import BUCKETS, rate

_CONFIDENCE = 0.95
_FEWEST_EFFECTIVE_CLICKS = 10
_LEAST_EFFECTIVE_SHARE = 0.01
_LEAST_SUPPORT = 0.9


class Observation(NamedTuple):
    """One logged impression."""

    unit: int
    """Equal for impressions that may depend on each other, such as one user's."""
    propensity: float
    target: float
    """The target's chance of putting this ad in this position."""
    uniform: float
    """One over its chance if it is of a random slate, and otherwise 0."""
    logged: float
    """The reward that it brought."""
    reward: float
    """The reward that it would have brought under the target, which may ask another price."""
    modelled: float = math.nan
    expected: float = math.nan
    """A model's reward for this ad, and its mean over the target's choices."""
    times: int = 1
    """It stands for so many independent impressions."""


class Estimate(BaseModel):
    value: float
    low: float
    high: float


class Evaluation(BaseModel):
    target: str
    reward: str
    impressions: int
    clicks: int
    confidence: float
    effective_sample_size: float
    support: float
    """The mean weight: the share of the target's choices that the log covers."""
    logged: Estimate | None
    estimates: dict[str, Estimate | None]
    warnings: list[str]


_SUMS = ("rows", "logged", "w", "wr", "agreed", "agreed_r", "robust", "unmodelled")


class Estimators:
    def __init__(self, negative_rate: float = 1.0) -> None:
        """If only this share of the non-clicks was logged, each stands for those that were not."""
        self._negative_rate = negative_rate
        self._sums = {name: np.zeros(BUCKETS) for name in _SUMS}
        self._squares = self._agreed_squares = 0.0
        self._clicks, self._rng = 0, np.random.default_rng(0)

    @property
    def rows(self) -> int:
        return round(float(self._sums["rows"].sum()))

    def add(self, samples: Sequence[Observation]) -> None:
        if not samples:
            return
        table = np.array(samples, float)
        self._add(table[table[:, -1] == 1])
        for row in table[table[:, -1] > 1]:  # spread over the units, as its impressions would be
            times = self._rng.multinomial(int(row[-1]), np.full(BUCKETS, 1 / BUCKETS))
            spread = np.tile(row, (int(np.count_nonzero(times)), 1))
            spread[:, 0], spread[:, -1] = times.nonzero()[0], times[times > 0]
            self._add(spread)

    def _add(self, table: Floats) -> None:
        unit, propensity, target, uniform, logged, reward, q, expected, times = table.T
        w, agreed, known = target / propensity, target * uniform, np.isfinite(q)
        robust = w * reward + np.where(known, expected - w * q, 0)
        columns = (1, logged, w, w * reward, agreed, agreed * reward, robust, ~known * (1 - w))
        counts = times * np.where(logged, 1, 1 / self._negative_rate)
        for name, values in zip(_SUMS, columns, strict=True):
            np.add.at(self._sums[name], unit.astype(int) % BUCKETS, counts * values)
        self._squares += float(counts @ w**2)
        self._agreed_squares += float(counts @ agreed**2)
        self._clicks += int(times @ (logged != 0))

    def result(self, target: str, reward: str) -> Evaluation:
        sums, z = self._sums, NormalDist().inv_cdf(0.5 + _CONFIDENCE / 2)
        rows, weight = sums["rows"], float(sums["w"].sum())
        effective = weight**2 / self._squares if self._squares else 0.0
        replayed = sums["agreed"].sum() ** 2 / (self._agreed_squares or 1)
        mean = sums["logged"].sum() / self.rows
        size = sums["logged"].sum() / self._clicks if self._clicks else 1.0

        def estimate(totals: Floats, bases: Floats, count: float = effective) -> Estimate | None:
            if not count or not bases.any():
                return None
            found = _estimate(totals, bases, z, size / count)
            if reward == "ctr":
                found.high = min(found.high, max(found.value, 1.0))
            return found

        return Evaluation(
            target=target,
            reward=reward,
            impressions=self.rows,
            clicks=self._clicks,
            confidence=_CONFIDENCE,
            effective_sample_size=effective,
            support=weight / self.rows,
            logged=estimate(sums["logged"], rows, self.rows),
            estimates={
                "replay": estimate(sums["agreed_r"], sums["agreed"], replayed),
                "ips": estimate(sums["wr"], rows),
                "snips": estimate(sums["wr"], sums["w"]),
                # Where there is no model, the mean reward stands in for one.
                "dr": estimate(sums["robust"] + mean * sums["unmodelled"], rows),
            },
            warnings=list(self._warnings(effective, z)),
        )

    def _warnings(self, effective: float, z: float) -> Iterator[str]:
        support = rate(self._sums["w"], self._sums["rows"])
        mean, margin = support.total / support.base, 1.5 * z * math.sqrt(support.variance)
        size = f"the effective sample size is {effective:,.0f} of {self.rows:,} impressions"
        if mean < _LEAST_SUPPORT and mean + margin < 1:
            yield (
                f"missing support: the log covers only {mean:.0%} of the target's choices, and "
                f"{size}. IPS counts the rest as no reward; the other estimates guess it"
            )
        elif effective < _LEAST_EFFECTIVE_SHARE * self.rows:
            yield f"missing support: the log seldom makes the target's choices, so {size}"
        elif mean - margin > 1 / _LEAST_SUPPORT:
            yield f"the weights average {mean:.2f}, not 1: the propensities or the target are wrong"
        if (clicks := effective * self._clicks / self.rows) < _FEWEST_EFFECTIVE_CLICKS:
            yield f"{size}, worth about {clicks:.1f} clicks: too few to trust the intervals"


def _estimate(totals: Floats, bases: Floats, z: float, typical: float) -> Estimate:
    """A sum of rare rewards that comes out low also shows a low variance.

    So, as in Wilson's interval, the variance moves with the true value, by what one click adds to
    the estimate: as observed, or upwards at least as a click of `typical` weight would.
    Downwards half of that is taken, which is close to the exact limit for a Poisson count.
    """
    found = rate(totals, bases)
    value = found.total / found.base
    observed = found.variance / max(value, math.sqrt(found.variance), 1e-300)
    down, up = z * z * observed / 4, z * z * max(observed, typical) / 2
    low = value + down - math.sqrt(down * down + z * z * found.variance)
    high = value + up + math.sqrt(up * up + z * z * found.variance)
    return Estimate(value=value, low=min(max(low, 0.0), value), high=high)
