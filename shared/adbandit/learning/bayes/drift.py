"""Weights that wander: a random walk for each, whose speed is inferred from the data."""

from typing import NamedTuple

import numpy as np

from adbandit.arrays import Floats, Ints

_EPOCHS = 20
_SPEEDS = np.array([0, 0.001, 0.004, 0.016, 0.06, 0.25, 1.0]) / 10_000  # logit variance a row
_SPEED_PRIOR = np.log([4, 1, 1, 1, 0.5, 0.1, 0.01])


class Walk(NamedTuple):
    """Logits, for each unit."""

    path: Floats
    """(epochs, units)"""
    variances: Floats
    """Of the path's end."""
    speed: float


def epochs(rows: int) -> Ints:
    """How many rows each epoch has. Recent epochs are shorter, to catch a change early."""
    ends = rows - (rows * np.linspace(1, 0, _EPOCHS + 1) ** 2).astype(np.int64)
    return np.diff(np.unique(ends))


def smooth(
    shifts: Floats, precisions: Floats, lengths: Ints, mean: Floats, variance: Floats, most: float
) -> Walk:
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
    return Walk(np.array(path[::-1]), steps[-1][1], float(speed))
