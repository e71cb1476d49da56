"""Weights that take a random walk, at a speed inferred from the data (docs/model.md, 9)."""

from typing import NamedTuple

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.learning.bayes.solver import Likelihood
from adbandit.learning.bayes.weights import Weights

_EPOCHS = 20
_LONGEST_STEP = 1.5
_SPEEDS = np.array([0, 0.001, 0.004, 0.016, 0.06, 0.25, 1.0]) / 10_000  # logit variance a row
_SPEED_PRIOR = np.log([4, 1, 1, 1, 0.5, 0.1, 0.01])


class _Walk(NamedTuple):
    """Logits, for each unit."""

    path: Floats
    """(epochs, units)"""
    variances: Floats
    """Of the path's end."""
    speed: float


class Drifted(NamedTuple):
    units: Ints
    """The columns that were followed."""
    precisions: Floats
    """Of their weights now."""
    speed: float
    """The variance that they gain with each row."""

    def loosen(self, columns: Weights, retired: int) -> None:
        """Old evidence says less about a weight that moves, so drift reopens exploration."""
        units = self.units
        columns.precisions[units] = np.minimum(columns.precisions[units], self.precisions)
        kept = 1 / (1 + columns.old_precisions[units] * self.speed * retired)
        columns.old_precisions[units] *= kept
        columns.old_shifts[units] *= kept


def follow(
    data: Likelihood, columns: Weights, scale: float, row_columns: Ints, past: Floats
) -> Drifted:
    """Let one group's weights drift, of which each row has one, in `row_columns`.

    The weights stay those of the present. Each row's entry in `past`, which is part of its offset,
    becomes its weight at that time less its weight now.
    """
    used = np.bincount(row_columns, minlength=len(columns)) > 0
    units, lengths = np.flatnonzero(used), _epochs(len(past))
    unit = (used.cumsum() - 1)[row_columns]
    cells = np.arange(len(lengths)).repeat(lengths) * len(units) + unit
    residuals, curvature = data.derivatives(data.logits(columns.means))
    shifts, precisions = (
        np.bincount(cells, terms, len(lengths) * len(units)).reshape(len(lengths), -1).astype(float)
        for terms in (residuals + curvature * past, curvature)
    )
    old = 1 + columns.old_precisions[units]
    start = scale * (columns.old_shifts[units] / old - columns.means[units])
    walk = _smooth(shifts, precisions, lengths, start, scale**2 / old, scale**2)
    # The smoother trusts a quadratic loss, which overshoots when a rate jumps.
    now = np.clip(walk.path[-1], -_LONGEST_STEP, _LONGEST_STEP)
    change = np.clip(walk.path.take(cells) - past, -_LONGEST_STEP, _LONGEST_STEP) - now[unit]
    past += change
    data.offsets += change
    columns.means[units] += now / scale
    first = np.clip(walk.path[0] - scale * columns.anchors[units], -_LONGEST_STEP, _LONGEST_STEP)
    columns.anchors[units] += (first - now) / scale
    return Drifted(units, np.maximum(scale**2 / walk.variances - 1, 0), walk.speed / scale**2)


def _epochs(rows: int) -> Ints:
    """How many rows each epoch has. Recent epochs are shorter, to catch a change early."""
    ends = rows - (rows * np.linspace(1, 0, _EPOCHS + 1) ** 2).astype(np.int64)
    return np.diff(np.unique(ends)).astype(np.int64)


def _smooth(
    shifts: Floats, precisions: Floats, lengths: Ints, mean: Floats, variance: Floats, most: float
) -> _Walk:
    """A Kalman smoother for all units at once.

    `precisions` and `shifts` (precision x observed value) are (epochs, units). `mean` and
    `variance` describe the start, and drift takes no variance above `most`, that of the prior.
    """

    def run(speeds: Floats) -> tuple[list[tuple[Floats, Floats, Floats]], Floats]:
        means, variances = np.tile(mean, (len(speeds), 1)), np.tile(variance, (len(speeds), 1))
        steps, evidence = [], np.zeros(len(speeds))
        for shift, precision, length in zip(shifts, precisions, lengths, strict=True):
            ahead = np.minimum(variances + speeds[:, None] * length, most)
            surprise, gain = shift - precision * means, 1 + ahead * precision
            variances = ahead / gain
            fit = surprise**2 * variances + means * (shift + surprise) - np.log(gain)
            evidence += fit.sum(axis=1) / 2
            means = means + variances * surprise
            steps.append((means[0], variances[0], ahead[0]))
        return steps, evidence

    odds = run(_SPEEDS)[1] + _SPEED_PRIOR
    speed = np.average(np.sqrt(_SPEEDS), weights=np.exp(odds - odds.max())) ** 2
    steps, _ = run(np.array([speed]))
    path = [steps[-1][0]]
    for (means, variances, _), (_, _, ahead) in zip(steps[-2::-1], steps[:0:-1], strict=True):
        path.append(means + variances / ahead * (path[-1] - means))
    return _Walk(np.array(path[::-1]), steps[-1][1], float(speed))
