"""Guo's "SGD": separate networks on the same rows, which differ by their initial weights."""

from torch import Generator, Tensor

from adbandit.simulation.posteriors.base import Network
from adbandit.simulation.posteriors.layers import Layers
from adbandit.simulation.posteriors.settings import ResearchSettings


class Ensemble(Network):
    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__(settings, rng)
        self.layers = Layers([inputs, *settings.hidden, 1], rng, members=settings.heads)

    def point(self, x: Tensor) -> Tensor:
        return self.layers.forward(x)
