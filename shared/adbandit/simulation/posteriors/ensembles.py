"""Posteriors whose heads are separate networks, or separate outputs of one (Guo 3.2.1)."""

import torch
from torch import Generator, Tensor

from adbandit.simulation.posteriors.base import Network
from adbandit.simulation.posteriors.layers import Layers
from adbandit.simulation.posteriors.settings import ResearchSettings


class Plain(Network):
    """Guo's greedy model and the thesis's VNN. It has one head, so no spread."""

    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__(settings, rng)
        self.layers = self.build([inputs, *settings.hidden])

    def build(self, sizes: list[int]) -> Layers:
        """`sizes` are those of all but the output layer."""
        return Layers([*sizes, 1], self.rng)

    def point(self, x: Tensor) -> Tensor:
        return self.layers.forward(x)


class Ensemble(Plain):
    """Guo's "SGD": separate networks on the same rows, which differ by their initial weights."""

    def build(self, sizes: list[int]) -> Layers:
        return Layers([*sizes, 1], self.rng, members=self.settings.heads)


class MultiheadSgd(Plain):
    """Shared bottom layers with an output for each head (Osband et al. 2016), on the same rows."""

    def build(self, sizes: list[int]) -> Layers:
        return Layers([*sizes, self.settings.heads], self.rng)


class _Resampled(Network):
    def membership(self, rows: int) -> Tensor:
        return (torch.rand(self.settings.heads, rows, generator=self.rng) < 0.5).float()


class Bootstrap(_Resampled, Ensemble):
    """Each network learns from its own random half of the rows."""


class Multihead(_Resampled, MultiheadSgd):
    """Each head learns from its own random half of the rows."""
