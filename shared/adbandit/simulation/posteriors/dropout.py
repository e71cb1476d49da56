"""Dropout after every hidden layer, left on when sampling (Gal and Ghahramani 2016)."""

import torch
from torch import Tensor

from adbandit.simulation.posteriors.plain import Plain


class Dropout(Plain):
    def noisy(self, x: Tensor) -> Tensor:
        return self.layers.forward(x, lambda layer, h: self.drop(layer, h, tuple(h.shape)))

    def draw(self, x: Tensor) -> Tensor:
        heads = self.settings.heads  # one mask a head, shared by all rows
        return self.layers.forward(x, lambda layer, h: self.drop(layer, h, (heads, 1, h.shape[2])))

    def drop(self, layer: int, hidden: Tensor, mask: tuple[int, ...]) -> Tensor:
        keep = 1 - self.settings.dropout
        return hidden * ((torch.rand(mask, generator=self.rng) < keep) / keep)
