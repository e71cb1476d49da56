"""The online update: a compiled pass that steps the weights after each row (docs/model.md, 3-4)."""

import math
from typing import Any

import numpy as np

from adbandit.core import record_lanes as lanes
from adbandit.core.arrays import Array, Floats
from adbandit.core.byte_lanes import lowest_bit
from adbandit.core.caches import prefetch_at
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.record_lanes import LANES, larger, load_records, store_records, where
from adbandit.model.snapshot import START_LOGIT
from adbandit.training.bayes.design import blocks
from adbandit.training.bayes.priors import Priors
from adbandit.training.bayes.weights import Arrays, WeightTable
from adbandit.training.rows import Rows

_PAUSE_KEPT = np.float32(0.99)  # for each row, so a weight in steady use records no long pause
_HOUR = np.float32(1 / 24)  # the least pause, which also keeps it out of the slow denormal range
_AHEAD = 128  # entries, whose cells arrive while those before them are worked on


def filter_rows(
    rows: Rows, table: WeightTable, priors: Priors, day: float, new: bool = False
) -> None:
    """Only rows that are `new` to the model say whether its priors predict well."""
    labels = rows.exposures, rows.clicks, rows.offsets
    model, today = (priors.scores.ravel(), table.cells, table.buckets), np.float32(day)
    for block in blocks(rows, priors.scales, table.bits):
        table.count = _filter(block, labels, model, table.count, today, new)


def posterior(rows: Rows, table: WeightTable, scales: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of each row's logit."""
    means, variances = np.empty((2, len(rows)))
    for block in blocks(rows, scales, table.bits):
        _posterior(block, table.cells, means, variances)
    return means + rows.offsets + START_LOGIT, variances


@compiled_step
def _span(starts: Array, i: int) -> tuple[Any, Any]:
    """Signed, as a sum of both kinds would be a float."""
    return np.int64(starts[i]), np.int64(starts[i + 1])


@compiled_step
def _moments(
    cells: Array, buckets: Array, values: Floats, start: int, stop: int
) -> tuple[float, float]:
    """Of the logit of the row that has these entries."""
    means = variances = where(lanes.first(0), 0, 0)
    for j in range(start, stop, LANES):
        if j + _AHEAD + LANES <= len(buckets):
            for k in range(LANES):
                prefetch_at(cells, buckets[np.uint64(j + _AHEAD + k)])
        weight, precision, _, _, _, _ = load_records(cells, buckets, j)
        x, own = lanes.load(values, j), lanes.first(stop - j)
        means = where(own, means + x * weight, means)
        variances = where(own, variances + x * x / (1 + precision), variances)
    return lanes.total(means), lanes.total(variances)


@compiled
def _posterior(block: Arrays, cells: Array, means: Floats, variances: Floats) -> None:
    rows, starts, buckets, _, values = block
    for i, row in enumerate(rows):
        start, stop = _span(starts, i)
        means[row], variances[row] = _moments(cells, buckets, values, start, stop)


@compiled
def _filter(
    block: Arrays, labels: Arrays, model: Arrays, count: int, day: np.float32, new: bool
) -> int:
    """Returns the new number of buckets in use."""
    (rows, starts, buckets, groups, values), (exposures, clicks, offsets) = block, labels
    (sums, cells, in_use), levers = model, np.empty(len(values) + LANES)
    for i, row in enumerate(rows):
        start, stop = _span(starts, i)
        mean, variance = _moments(cells, buckets, values, start, stop)
        logit = START_LOGIT + offsets[row] + mean
        slope, curvature = _at_mode(logit, variance, exposures[row], clicks[row])
        surprise, expected = _surprise(logit, variance, exposures[row] * new, clicks[row] * new)
        # A weight that moves changes the curvature of its earlier rows too.
        skew = slope * (1 - 2 / (1 + math.exp(-logit - variance * slope)))
        j = start
        while j < stop:
            # Entries that share a bucket step it one after the other.
            size = min(LANES, stop - j) if lanes.distinct(buckets, j, stop - j) else 1
            weight, precision, owner, lead, used, pause = load_records(cells, buckets, j)
            x, group = lanes.load(values, j), lanes.load(groups, j)
            own, unused = owner == group, lanes.bits(used == 0) & ((1 << size) - 1)
            while unused:
                in_use[count], count = buckets[j + lowest_bit(unused)], count + 1
                unused &= unused - 1
            pause = larger(larger(pause * _PAUSE_KEPT, where(used == 0, 0, day - used)), _HOUR)
            left, gain = 1 / (1 + precision), x * x * curvature
            # A new scale keeps the evidence in the group's own buckets, and stretches the others.
            lanes.store(levers, j - start, x * weight * where(own, left, 0.5))
            more = x * x * skew * (1 - left)
            weight = weight + x * slope / (1 + larger(precision + more * 0.5, 0))
            precision = larger(precision + gain + more, 0)
            # A majority vote (Boyer and Moore), weighted by what each row tells.
            lead = where(own, lead + gain, lead - gain)
            owner, lead = where(lead > 0, owner, group), larger(lead, 0 - lead)
            store_records(cells, buckets, j, size, (weight, precision, owner, lead, day, pause))
            j += size
        for k in range(np.uint64(stop - start)):
            place, lever = np.uint64(2) * groups[starts[i] + k], levers[k]
            sums[place] += lever * surprise
            sums[place + np.uint64(1)] += lever * lever * expected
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
