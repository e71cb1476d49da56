"""The online update: a compiled pass that steps the weights after each row (docs/model.md, 3-4)."""

import math

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.compiled import compiled
from adbandit.model.snapshot import START_LOGIT
from adbandit.training.bayes.design import Design, expand
from adbandit.training.bayes.priors import Priors
from adbandit.training.bayes.weights import Arrays, WeightTable
from adbandit.training.rows import Rows

_PAUSE_KEPT = 0.99  # for each row, so that a weight in steady use has no long pause on record
_HOUR = np.float32(1 / 24)  # the least pause, which also keeps it out of the slow denormal range


def filter_rows(
    rows: Rows, table: WeightTable, priors: Priors, day: float, new: bool = False
) -> None:
    """Only rows that are `new` to the model say whether its priors predict well."""
    design, labels = Design(rows), (rows.exposures, rows.clicks, rows.offsets)
    sides = design.contexts, design.ads, design.entries
    model = priors.scales, priors.scores, table.cells, table.buckets
    table.count = _filter(*sides, labels, model, table.bits, table.count, np.float32(day), new)


def posterior(rows: Rows, table: WeightTable, scales: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of each row's logit."""
    design, (means, variances) = Design(rows), np.empty((2, len(rows)))
    sides = design.contexts, design.ads, design.entries
    _posterior(*sides, scales, table.cells, table.bits, means, variances)
    return means + rows.offsets + START_LOGIT, variances


@compiled
def _moments(entries: Arrays, size: int, scales: Floats, cells: Array) -> tuple[float, float]:
    """It also multiplies each entry's value by its group's scale."""
    (buckets, groups, values), mean, variance = entries, 0.0, 0.0
    for j in range(np.uint64(size)):  # no branches, so that the cache misses overlap
        cell = cells[np.uint32(buckets[j])]
        values[j] = x = values[j] * scales[np.uint32(groups[j])]
        mean += x * cell["mean"]
        variance += x * x / (1 + cell["precision"])
    return mean, variance


@compiled
def _posterior(
    contexts: Arrays,
    ads: Arrays,
    entries: Arrays,
    scales: Floats,
    cells: Array,
    bits: int,
    means: Floats,
    variances: Floats,
) -> None:
    for row in range(len(means)):
        size = expand(contexts, ads, row, bits, entries)
        means[row], variances[row] = _moments(entries, size, scales, cells)


@compiled
def _filter(
    contexts: Arrays,
    ads: Arrays,
    entries: Arrays,
    labels: Arrays,
    model: Arrays,
    bits: int,
    count: int,
    day: np.float32,
    new: bool,
) -> int:
    """Returns the new number of buckets in use."""
    (buckets, groups, values), (exposures, clicks, offsets) = entries, labels
    scales, scores, cells, in_use = model
    for row in range(len(clicks)):
        size = expand(contexts, ads, row, bits, entries)
        mean, variance = _moments(entries, size, scales, cells)
        logit = START_LOGIT + offsets[row] + mean
        slope, curvature = _at_mode(logit, variance, exposures[row], clicks[row])
        surprise, expected = _surprise(logit, variance, exposures[row] * new, clicks[row] * new)
        # A weight that moves changes the curvature of its earlier rows too.
        skew = slope * (1 - 2 / (1 + math.exp(-logit - variance * slope)))
        for j in range(np.uint64(size)):
            cell, x = cells[np.uint32(buckets[j])], values[j]
            if not cell["used"]:
                in_use[count], count, cell["used"] = buckets[j], count + 1, day
            cell["pause"] = max(cell["pause"] * np.float32(_PAUSE_KEPT), day - cell["used"], _HOUR)
            cell["used"], gain = day, x * x * curvature
            left = 1 / (1 + cell["precision"])
            # A new scale keeps the evidence in the group's own buckets, and stretches the others.
            lever = x * cell["mean"] * (left if cell["group"] == groups[j] else 0.5)
            more = x * x * skew * (1 - left)
            scores[np.uint32(groups[j]), 0] += lever * surprise
            scores[np.uint32(groups[j]), 1] += lever * lever * expected
            cell["mean"] += x * slope / (1 + max(cell["precision"] + more / 2, 0))
            cell["precision"] = max(cell["precision"] + gain + more, 0)
            # A majority vote (Boyer and Moore), weighted by what each row tells.
            lead = cell["lead"] + (gain if cell["group"] == groups[j] else -gain)
            cell["group"], cell["lead"] = cell["group"] if lead > 0 else groups[j], abs(lead)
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
