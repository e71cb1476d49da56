"""Posteriors that leave dropout on when they sample, so that each mask is a head."""

import torch
from torch import Generator, Tensor, nn

from adbandit.simulation.posteriors.ensembles import Plain
from adbandit.simulation.posteriors.settings import ResearchSettings

_TEMPERATURE, _LENGTH_SCALE = 0.1, 0.1  # of concrete dropout


class Dropout(Plain):
    """After every hidden layer (Gal and Ghahramani 2016)."""

    def noisy(self, x: Tensor) -> Tensor:
        return self.layers.forward(x, lambda layer, h: self.drop(layer, h, tuple(h.shape)))

    def draw(self, x: Tensor) -> Tensor:
        heads = self.settings.heads  # one mask a head, shared by all rows
        return self.layers.forward(x, lambda layer, h: self.drop(layer, h, (heads, 1, h.shape[2])))

    def drop(self, layer: int, hidden: Tensor, mask: tuple[int, ...]) -> Tensor:
        keep = 1 - self.settings.dropout
        return hidden * ((torch.rand(mask, generator=self.rng) < keep) / keep)


class LastDropout(Dropout):
    """Guo's hybrid as it ran offline (3.2.3, 3.3.1): no wide part, one added dropout layer."""

    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        deeper = settings.model_copy(update={"hidden": [*settings.hidden, settings.head_units]})
        super().__init__(inputs, deeper, rng)

    def drop(self, layer: int, hidden: Tensor, mask: tuple[int, ...]) -> Tensor:
        last = layer == len(self.settings.hidden) - 1
        return super().drop(layer, hidden, mask) if last else hidden


class ConcreteDropout(Dropout):
    """Each layer learns its own dropout rate (Gal, Hron and Kendall 2017).

    The rate's entropy is rewarded by 1 / rows seen, so that the rate falls as data comes in.
    """

    def __init__(self, inputs: int, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__(inputs, settings, rng)
        self.rate_logits = nn.Parameter(
            torch.full([len(settings.hidden)], settings.dropout).logit()
        )

    def drop(self, layer: int, hidden: Tensor, mask: tuple[int, ...]) -> Tensor:
        logit = self.rate_logits[layer]
        noise = torch.rand(mask, generator=self.rng).logit(eps=1e-6)
        dropped = ((logit + noise) / _TEMPERATURE).sigmoid()  # a Bernoulli with a gradient
        return hidden * ((1 - dropped) / (1 - logit.sigmoid()))

    def penalty(self) -> Tensor:
        rates = self.rate_logits.sigmoid()
        first, *later = (weight.square().sum() for weight in self.layers.weights)
        weights = first + (torch.stack(later) / (1 - rates)).sum()
        entropy = torch.special.entr(rates) + torch.special.entr(1 - rates)
        reward: Tensor = (torch.tensor(self.settings.hidden) * entropy).sum()
        return (_LENGTH_SCALE**2 / 2 * weights - reward) / self.seen
