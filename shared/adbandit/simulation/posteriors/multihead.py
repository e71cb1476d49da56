"""Shared bottom layers with an output for each head (Osband et al. 2016; Guo 3.2.1)."""

from torch import Generator, Tensor

from adbandit.simulation.posteriors.base import Network
from adbandit.simulation.posteriors.bootstrap import Resampled
from adbandit.simulation.posteriors.layers import Layers
from adbandit.simulation.posteriors.settings import ResearchSettings


class MultiheadSgd(Network):
    """Every head learns from every row."""

    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__(settings, rng)
        self.layers = Layers([inputs, *settings.hidden, settings.heads], rng)

    def point(self, x: Tensor) -> Tensor:
        return self.layers.forward(x)


class Multihead(Resampled, MultiheadSgd):
    """Each head learns from its own random half."""
