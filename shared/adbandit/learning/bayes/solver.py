"""The mode of a logistic regression's posterior, by Newton's method with conjugate gradients."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from adbandit.arrays import Floats, Ints
from adbandit.learning.bayes.design import Matrix

_NEWTON_STEPS = 12
_CG_STEPS, _STIFFEST = 9, 400
_CONVERGED = 0.3
"""A step that moves no logit further than this was within the quadratic region."""


@dataclass
class Likelihood:
    """The loss is sum(exposures x softplus(z) - clicks x z), for z = matrix @ weights + offsets."""

    matrix: Matrix
    offsets: Floats
    exposures: Floats
    clicks: Floats

    @property
    def stiffness(self) -> float:
        """Rows of counts say much more than the priors, and the solver needs more steps."""
        return float(np.clip(self.exposures.mean(), 1, _STIFFEST))

    def cover_clicks(self, ads: Ints) -> None:
        """A late click outlives its impression, and with fewer of those the loss has no floor."""
        excess = self.clicks - self.exposures
        late = excess.clip(min=0)
        missing = np.bincount(ads, excess).clip(min=0) / np.bincount(ads, late).clip(min=1e-30)
        self.exposures = self.exposures + late * missing.astype(np.float32)[ads]

    def logits(self, weights: Floats) -> Floats:
        return self.matrix.by_row(weights) + self.offsets

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats]:
        """For each row: observed less expected clicks, and the loss's curvature."""
        rates = expit(logits)
        expected = self.exposures * rates
        return self.clicks - expected, expected * (1 - rates)

    def precisions(self, curvature: Floats) -> Floats:
        """The diagonal of the Hessian."""
        return self.matrix.squared.by_column(curvature)

    def variances(self, weight_variances: Floats) -> Floats:
        return self.matrix.squared.by_row(weight_variances)

    def loss(self, logits: Floats) -> float:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return float((self.exposures * softplus - self.clicks * logits).sum(dtype=np.float64))


def find_mode(
    data: Likelihood, precision: Floats, centre: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """The weights and logits that minimise the loss under a diagonal normal prior."""

    def objective(weights: Floats, logits: Floats) -> float:
        penalty = (precision * (weights - centre) ** 2).sum(dtype=np.float64)
        return data.loss(logits) + 0.5 * float(penalty)

    weights, logits = start, data.logits(start)
    best = objective(weights, logits)
    for _ in range(_NEWTON_STEPS):
        residuals, curvature = data.derivatives(logits)
        descent = data.matrix.by_column(residuals) - precision * (weights - centre)
        step, moves = _solve(data, curvature, precision, descent)
        for size in 0.5 ** np.arange(12, dtype=np.float32):
            if (value := objective(weights + size * step, logits + size * moves)) <= best:
                break
        else:
            break
        weights, logits, best = weights + size * step, logits + size * moves, value
        if size == 1 and np.quantile(np.abs(moves[:: 1 + len(moves) // 2000]), 0.995) < _CONVERGED:
            break
    return weights, logits


def learnt_shares(
    data: Likelihood, curvature: Floats, precision: Floats, rng: np.random.Generator
) -> Floats:
    """The share of each weight's unit prior variance that the data have removed.

    The diagonal alone overstates it, because overlapping features each claim the same evidence.
    This is Hutchinson's estimate from the full Hessian: noisy for one weight, good for a group.
    """
    probe = (rng.integers(2, size=len(precision)) * 2 - 1).astype(np.float32)
    from_data = data.matrix.by_column(curvature * data.matrix.by_row(probe))
    from_data += (precision - 1) * probe
    return probe * _solve(data, curvature, precision, from_data)[0]


def _solve(
    data: Likelihood, curvature: Floats, precision: Floats, target: Floats
) -> tuple[Floats, Floats]:
    """Approximately, x such that Hessian @ x = target; and matrix @ x."""
    diagonal = precision + data.precisions(curvature)
    solution, moves = np.zeros_like(target), np.zeros_like(curvature)
    residual = target.copy()
    direction = residual / diagonal
    size = first = float(residual @ direction)
    stiffness = data.stiffness
    for _ in range(round(_CG_STEPS * stiffness**0.5)):
        if size <= max(1e-4 * first / stiffness**2, 1e-12):
            break
        along = data.matrix.by_row(direction)
        product = data.matrix.by_column(curvature * along) + precision * direction
        length = size / float(direction @ product)
        solution += length * direction
        moves += length * along
        residual -= length * product
        scaled = residual / diagonal
        before, size = size, float(residual @ scaled)
        direction = scaled + (size / before) * direction
    return solution, moves
