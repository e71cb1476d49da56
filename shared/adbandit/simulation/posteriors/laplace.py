"""The thesis's Bayesian logistic regression to the letter (4.3): prior N(0, I), no crosses.

The served `blr` adds crosses and always has a weight for the ad's id.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

from adbandit.core.arrays import Floats
from adbandit.simulation.posteriors.settings import ResearchSettings


class Laplace:
    def __init__(self, inputs: int, settings: ResearchSettings, rng: torch.Generator) -> None:
        self._heads, self._rng = settings.heads, rng
        self.mean: Floats = np.zeros(inputs)
        self.precision: Floats = np.ones(inputs)

    def learn(self, rows: csr_array, clicks: Floats, epochs: int) -> None:
        """Equations 4.1 and 4.2. The mode is solved for, so `epochs` has no part."""
        columns = rows.T.tocsr()
        # Steps are taken in units of each weight's likely spread, which L-BFGS solves far sooner.
        scale = 1 / np.sqrt(self.precision + columns.sum(axis=1) / 8)

        def cost(step: Floats) -> tuple[float, Floats]:
            moved = step * scale
            logits = rows @ (self.mean + moved)
            loss = np.logaddexp(0, logits).sum() - clicks @ logits + self.precision @ moved**2 / 2
            return loss, scale * (columns @ (expit(logits) - clicks) + self.precision * moved)

        step = minimize(cost, np.zeros_like(self.mean), jac=True, method="L-BFGS-B").x
        self.mean = self.mean + step * scale
        fitted = self.predict(rows)
        self.precision = self.precision + columns.power(2) @ (fitted * (1 - fitted))

    def predict(self, rows: csr_array) -> Floats:
        return np.asarray(expit(rows @ self.mean))

    def sample(self, rows: csr_array) -> Floats:
        noise = torch.randn(self._heads, len(self.mean), generator=self._rng).numpy()
        return np.asarray(expit(rows @ (self.mean + noise / np.sqrt(self.precision)).T).T)
