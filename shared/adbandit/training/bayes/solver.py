"""The mode of a logistic regression's posterior, by Newton's method with conjugate gradients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from adbandit.core.arrays import Floats

_NEWTON_STEPS = 12
_CG_STEPS, _STIFFEST = 9, 400
_CONVERGED = 0.3
"""A step that moves no logit further than this was within the quadratic region."""


@dataclass
class Likelihood:
    """The loss is sum(exposures x softplus(z) - clicks x z), for z = matrix @ weights + offsets."""

    matrix: csr_array
    offsets: Floats
    exposures: Floats
    clicks: Floats

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats]:
        """For each row: observed less expected clicks, and the loss's curvature."""
        rates = expit(logits)
        expected = self.exposures * rates
        return self.clicks - expected, expected * (1 - rates)

    @cached_property
    def squares(self) -> csr_array:
        matrix = self.matrix
        return csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)

    def loss(self, logits: Floats) -> float:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return float((self.exposures * softplus - self.clicks * logits).sum(dtype=np.float64))


def find_mode(data: Likelihood, start: Floats) -> Floats:
    """The weights that minimise the loss under a standard normal prior."""

    def objective(weights: Floats, logits: Floats) -> float:
        return data.loss(logits) + float((weights**2).sum(dtype=np.float64)) / 2

    weights, logits = start, data.matrix @ start + data.offsets
    best = objective(weights, logits)
    for _ in range(_NEWTON_STEPS):
        residuals, curvature = data.derivatives(logits)
        descent = residuals @ data.matrix - weights
        step, moves = _solve(data, curvature, descent)
        for size in 0.5 ** np.arange(12, dtype=np.float32):
            if (value := objective(weights + size * step, logits + size * moves)) <= best:
                break
        else:
            break
        weights, logits, best = weights + size * step, logits + size * moves, value
        if size == 1 and np.quantile(np.abs(moves), 0.995) < _CONVERGED:
            break
    return weights


def _solve(data: Likelihood, curvature: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Approximately, x such that Hessian @ x = target; and matrix @ x."""
    diagonal = 1 + curvature @ data.squares
    solution, moves = np.zeros_like(target), np.zeros_like(curvature)
    residual, transposed = target.copy(), data.matrix.T
    direction = residual / diagonal
    size = first = float(residual @ direction)
    # Rows of counts say much more than the priors, and take more steps.
    stiffness = float(np.clip(data.exposures.mean(), 1, _STIFFEST))
    for _ in range(round(_CG_STEPS * stiffness**0.5)):
        if size <= max(1e-4 * first / stiffness**2, 1e-12):
            break
        along = data.matrix @ direction
        product = transposed @ (curvature * along) + direction
        length = size / float(direction @ product)
        solution += length * direction
        moves += length * along
        residual -= length * product
        scaled = residual / diagonal
        before, size = size, float(residual @ scaled)
        direction = scaled + (size / before) * direction
    return solution, moves
