"""A plain network: Guo's greedy model and the thesis's VNN. It has one head, so no spread."""

from torch import Generator, Tensor

from adbandit.simulation.posteriors.base import Network
from adbandit.simulation.posteriors.layers import Layers
from adbandit.simulation.posteriors.settings import ResearchSettings


class Plain(Network):
    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__(settings, rng)
        self.layers = Layers([inputs, *settings.hidden, 1], rng)

    def point(self, x: Tensor) -> Tensor:
        return self.layers.forward(x)
