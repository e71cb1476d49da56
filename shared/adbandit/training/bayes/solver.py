"""The mode of a logistic regression's posterior, by Newton's method with conjugate gradients."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from adbandit.core.arrays import Array, Floats
from adbandit.core.compiled import compiled_short

_NEWTON_STEPS = 12
_CG_STEPS, _ROUGH_STEPS, _STIFFEST = 9, 3, 400
_CONVERGED = 0.3
"""A step that moves no logit further than this was within the quadratic region."""


@dataclass
class Likelihood:
    """The loss is sum(exposures x softplus(z) - clicks x z), for z = matrix @ weights + offsets."""

    matrix: csr_array
    offsets: Floats
    exposures: Floats
    clicks: Floats

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        """The loss's descent and its Hessian's diagonal; and each row's curvature."""
        rates = expit(logits)
        expected, sums = self.exposures * rates, np.zeros((self.matrix.shape[1], 2), np.float32)
        curvature = expected * (1 - rates)
        _gradient(self._arrays(), self.clicks - expected, curvature, sums)
        return sums[:, 0], sums[:, 1], curvature

    def times_hessian(self, curvature: Floats, direction: Floats) -> tuple[Floats, Floats]:
        """Hessian @ direction with the prior's part, and matrix @ direction."""
        pairs, along = np.empty((len(direction), 2), np.float32), np.empty_like(curvature)
        pairs[:, 0] = pairs[:, 1] = direction
        _times_hessian(self._arrays(), curvature, pairs, along)
        return pairs[:, 1].copy(), along

    def loss(self, logits: Floats) -> float:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return float((self.exposures * softplus - self.clicks * logits).sum(dtype=np.float64))

    def _arrays(self) -> tuple[Array, ...]:
        """With unsigned indices, which spare the test for negative ones."""
        indices = self.matrix.indptr, self.matrix.indices
        return *(one.view(f"u{one.itemsize}") for one in indices), self.matrix.data


def find_mode(data: Likelihood, start: Floats, rough: bool = False) -> Floats:
    """The weights that minimise the loss under a standard normal prior.

    A `rough` search will do where it starts from the last one's result, and another will follow.
    """

    def objective(weights: Floats, logits: Floats) -> float:
        return data.loss(logits) + float((weights**2).sum(dtype=np.float64)) / 2

    weights, logits = start, data.matrix @ start + data.offsets
    best = objective(weights, logits)
    for _ in range(_NEWTON_STEPS):
        descent, diagonal, curvature = data.derivatives(logits)
        step, moves = _solve(data, curvature, 1 + diagonal, descent - weights, rough)
        for size in 0.5 ** np.arange(12, dtype=np.float32):
            if (value := objective(weights + size * step, logits + size * moves)) <= best:
                break
        else:
            break
        weights, logits, best = weights + size * step, logits + size * moves, value
        if size == 1 and np.quantile(np.abs(moves), 0.995) < _CONVERGED:
            break
    return weights


def _solve(
    data: Likelihood, curvature: Floats, diagonal: Floats, target: Floats, rough: bool
) -> tuple[Floats, Floats]:
    """Approximately, x such that Hessian @ x = target; and matrix @ x."""
    solution, moves = np.zeros_like(target), np.zeros_like(curvature)
    residual = target.copy()
    direction = residual / diagonal
    size = first = float(residual @ direction)
    # Rows of counts say much more than the priors, and take more steps.
    stiffness = float(np.clip(data.exposures.mean(), 1, _STIFFEST))
    for _ in range(_ROUGH_STEPS if rough and stiffness < 2 else round(_CG_STEPS * stiffness**0.5)):
        if size <= max(1e-4 * first / stiffness**2, 1e-12):
            break
        product, along = data.times_hessian(curvature, direction)
        length = size / float(direction @ product)
        solution += length * direction
        moves += length * along
        residual -= length * product
        scaled = residual / diagonal
        before, size = size, float(residual @ scaled)
        direction = scaled + (size / before) * direction
    return solution, moves


@compiled_short
def _gradient(matrix: tuple[Array, ...], slopes: Floats, curvature: Floats, sums: Floats) -> None:
    starts, columns, values = matrix
    for row in range(len(slopes)):
        slope, bend = slopes[row], curvature[row]
        for j in range(starts[row], starts[row + 1]):
            column, x = columns[j], values[j]
            sums[column, 0] += x * slope
            sums[column, 1] += x * x * bend


@compiled_short
def _times_hessian(
    matrix: tuple[Array, ...], curvature: Floats, pairs: Floats, along: Floats
) -> None:
    """A column's direction and its product lie side by side, so a row fetches each only once."""
    starts, columns, values = matrix
    for row in range(len(along)):
        total = np.float32(0)
        for j in range(starts[row], starts[row + 1]):
            total += values[j] * pairs[columns[j], 0]
        along[row], pull = total, total * curvature[row]
        for j in range(starts[row], starts[row + 1]):
            pairs[columns[j], 1] += values[j] * pull
