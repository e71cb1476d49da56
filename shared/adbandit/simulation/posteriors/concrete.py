"""Concrete dropout (Gal, Hron and Kendall 2017): each layer learns its own dropout rate.

The rate's entropy is rewarded by 1 / rows seen, so that the rate falls as data comes in.
"""

import torch
from torch import Generator, Tensor, nn

from adbandit.simulation.posteriors.dropout import Dropout
from adbandit.simulation.posteriors.settings import ResearchSettings

_TEMPERATURE = 0.1
_LENGTH_SCALE = 0.1


class ConcreteDropout(Dropout):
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
