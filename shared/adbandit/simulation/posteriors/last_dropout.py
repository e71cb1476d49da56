"""Guo's hybrid as it ran offline (3.2.3, 3.3.1): no wide part, one added dropout layer."""

from torch import Generator, Tensor

from adbandit.simulation.posteriors.dropout import Dropout
from adbandit.simulation.posteriors.settings import ResearchSettings


class LastDropout(Dropout):
    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        deeper = settings.model_copy(update={"hidden": [*settings.hidden, settings.head_units]})
        super().__init__(inputs, deeper, rng)

    def drop(self, layer: int, hidden: Tensor, mask: tuple[int, ...]) -> Tensor:
        last = layer == len(self.settings.hidden) - 1
        return super().drop(layer, hidden, mask) if last else hidden
