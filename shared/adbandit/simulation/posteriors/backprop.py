"""Bayes by backprop (Blundell et al. 2015) with the thesis's scale-mixture prior (4.4)."""

import math

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import softplus

from adbandit.simulation.posteriors.base import Network
from adbandit.simulation.posteriors.layers import Layers, feed
from adbandit.simulation.posteriors.settings import ResearchSettings

_WIDE_SHARE, _NARROW = 0.75, math.exp(-6)  # the prior is 0.75 N(0, 1) + 0.25 N(0, _NARROW^2)
_FIRST_RHO = -3.0  # a standard deviation of 0.05


def log_prior(weights: Tensor) -> Tensor:
    """Of each weight, up to a constant."""
    half = weights.square() / 2
    odds = math.log((1 - _WIDE_SHARE) / _WIDE_SHARE / _NARROW) - half * (_NARROW**-2 - 1)
    return softplus(odds.clamp(min=-20)) - half  # unclamped, exp underflows, which is slow


class BayesByBackprop(Network):
    """All weights and biases are one flat vector, with a mean and a spread for each."""

    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__(settings, rng)
        layers = Layers([inputs, *settings.hidden, 1], rng)
        parts = [part.detach()[0] for part in layers.weights + layers.biases]
        self._shapes = [part.shape for part in parts]
        self.mean = nn.Parameter(torch.cat([part.flatten() for part in parts]))
        self.rho = nn.Parameter(torch.full_like(self.mean, _FIRST_RHO))
        self._complexity = torch.zeros(())

    def point(self, x: Tensor) -> Tensor:
        return self._feed(x, self.mean[None])

    def draw(self, x: Tensor) -> Tensor:
        noise = torch.randn(self.settings.heads, len(self.mean), generator=self.rng)
        return self._feed(x, self.mean + softplus(self.rho) * noise)

    def noisy(self, x: Tensor) -> Tensor:
        spread = softplus(self.rho)
        weights = self.mean + spread * torch.randn(len(self.mean), generator=self.rng)
        # log q(w) - log p(w) at this draw (equation 3.35), less the terms with no gradient
        self._complexity = -(spread.log() + log_prior(weights)).sum()
        return self._feed(x, weights[None])

    def penalty(self) -> Tensor:
        return self._complexity / self.seen

    def _feed(self, x: Tensor, draws: Tensor) -> Tensor:
        flat = draws.split([shape.numel() for shape in self._shapes], dim=1)
        parts = [part.unflatten(1, shape) for part, shape in zip(flat, self._shapes, strict=True)]
        return feed(x, parts[: len(parts) // 2], parts[len(parts) // 2 :])
