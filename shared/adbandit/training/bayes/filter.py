"""The online update: a compiled pass that steps the weights after each row (docs/model.md, 3-4)."""

import math

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.caches import AHEAD, prefetch
from adbandit.core.compiled import compiled
from adbandit.model.snapshot import START_LOGIT
from adbandit.training.bayes.design import blocks
from adbandit.training.bayes.priors import Priors
from adbandit.training.bayes.weights import Arrays, WeightTable
from adbandit.training.rows import Rows

_PAUSE_KEPT = 0.99  # for each row, so that a weight in steady use has no long pause on record
_HOUR = np.float32(1 / 24)  # the least pause, which also keeps it out of the slow denormal range
_NEXT_ROW = 256  # entries ahead, whose cells arrive while those of this row are written


def filter_rows(
    rows: Rows, table: WeightTable, priors: Priors, day: float, new: bool = False
) -> None:
    """Only rows that are `new` to the model say whether its priors predict well."""
    labels = rows.exposures, rows.clicks, rows.offsets
    model, today = (priors.scores, table.cells, table.buckets), np.float32(day)
    for block in blocks(rows, priors.scales, table.bits):
        table.count = _filter(block, labels, model, table.count, today, new)


def posterior(rows: Rows, table: WeightTable, scales: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of each row's logit."""
    means, variances = np.empty((2, len(rows)))
    for block in blocks(rows, scales, table.bits):
        _posterior(block, table.cells, means, variances)
    return means + rows.offsets + START_LOGIT, variances


@compiled
def _moments(block: Arrays, i: int, cells: Array) -> tuple[float, float]:
    """Of the block's row i."""
    (_, starts, buckets, _, values), mean, variance = block, 0.0, 0.0
    for j in range(starts[i], starts[i + 1]):
        prefetch(cells, buckets, j + AHEAD)
        cell, x = cells[buckets[j]], values[j]
        mean += x * cell["mean"]
        variance += x * x / (1 + cell["precision"])
    return mean, variance


@compiled
def _posterior(block: Arrays, cells: Array, means: Floats, variances: Floats) -> None:
    for i, row in enumerate(block[0]):
        means[row], variances[row] = _moments(block, i, cells)


@compiled
def _filter(
    block: Arrays, labels: Arrays, model: Arrays, count: int, day: np.float32, new: bool
) -> int:
    """Returns the new number of buckets in use."""
    (rows, starts, buckets, groups, values), (exposures, clicks, offsets) = block, labels
    scores, cells, in_use = model
    for i, row in enumerate(rows):
        mean, variance = _moments(block, i, cells)
        logit = START_LOGIT + offsets[row] + mean
        slope, curvature = _at_mode(logit, variance, exposures[row], clicks[row])
        surprise, expected = _surprise(logit, variance, exposures[row] * new, clicks[row] * new)
        # A weight that moves changes the curvature of its earlier rows too.
        skew = slope * (1 - 2 / (1 + math.exp(-logit - variance * slope)))
        for j in range(starts[i], starts[i + 1]):
            prefetch(cells, buckets, j + _NEXT_ROW)
            cell, group, x = cells[buckets[j]], groups[j], values[j]
            weight, precision, own = cell["mean"], cell["precision"], cell["group"] == group
            if not cell["used"]:
                in_use[count], count, cell["used"] = buckets[j], count + 1, day
            cell["pause"] = max(cell["pause"] * np.float32(_PAUSE_KEPT), day - cell["used"], _HOUR)
            cell["used"] = day
            left, gain = 1 / (1 + precision), x * x * curvature
            # A new scale keeps the evidence in the group's own buckets, and stretches the others.
            lever = x * weight * (left if own else 0.5)
            more = x * x * skew * (1 - left)
            scores[group, 0] += lever * surprise
            scores[group, 1] += lever * lever * expected
            cell["mean"] = weight + x * slope / (1 + max(precision + more / 2, 0.0))
            cell["precision"] = max(precision + gain + more, 0.0)
            # A majority vote (Boyer and Moore), weighted by what each row tells.
            lead = cell["lead"] + (gain if own else -gain)
            cell["group"], cell["lead"] = cell["group"] if lead > 0 else group, abs(lead)
    return count


@compiled
def _surprise(logit: float, variance: float, exposure: float, clicks: float) -> tuple[float, float]:
    """The slope and the curvature of a row's log likelihood by the logit that was predicted."""
    rate = 1 / (1 + math.exp(-logit))
    curvature = exposure * rate * (1 - rate)
    trust = 1 / (1 + variance * curvature)
    return trust * (clicks - exposure * rate), trust * curvature


@compiled
def _at_mode(logit: float, variance: float, exposure: float, clicks: float) -> tuple[float, float]:
    """Equation 3, by Newton's method within a shrinking bracket."""
    low, high, slope, curvature = clicks - exposure, clicks, 0.0, 0.0
    for _ in range(40):
        rate = 1 / (1 + math.exp(-logit - variance * slope))
        excess, curvature = clicks - exposure * rate - slope, exposure * rate * (1 - rate)
        low, high = (max(slope, low), high) if excess > 0 else (low, min(slope, high))
        step = excess / (1 + variance * curvature)
        if abs(step * variance) < 1e-3:
            return slope + step, curvature
        step /= max(abs(step * variance), 1)  # the logistic is no parabola beyond one logit
        slope = slope + step if low <= slope + step <= high else (low + high) / 2
    return slope, curvature
