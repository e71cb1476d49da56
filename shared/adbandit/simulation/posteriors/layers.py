"""A feed-forward network, or several side by side that train in one product."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

Noise = Callable[[int, Tensor], Tensor]
"""Given a hidden layer's number and its output, returns what the next layer gets."""


def glorot(members: int, inputs: int, outputs: int, rng: Generator) -> Tensor:
    bound = (6 / (inputs + outputs)) ** 0.5
    return torch.empty(members, inputs, outputs).uniform_(-bound, bound, generator=rng)


def feed(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], noise: Noise | None = None
) -> Tensor:
    """(rows, inputs) to (members x outputs, rows) logits, with ReLU between the layers."""
    x = x[None]
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if layer:
            x = noise(layer - 1, x.relu()) if noise else x.relu()
        members = max(len(x), len(weight))
        x = torch.baddbmm(bias, _repeat(x, members), _repeat(weight, members))
    return x.transpose(1, 2).flatten(0, 1)


def _repeat(x: Tensor, members: int) -> Tensor:
    return x if len(x) == members else x.expand(members, -1, -1)


class Layers(nn.Module):
    def __init__(self, sizes: Sequence[int], rng: Generator, members: int = 1) -> None:
        super().__init__()
        self.weights = [nn.Parameter(glorot(members, *shape, rng)) for shape in pairwise(sizes)]
        self.biases = [nn.Parameter(torch.zeros(members, 1, size)) for size in sizes[1:]]
        self.registered = nn.ParameterList(self.weights + self.biases)

    def forward(self, x: Tensor, noise: Noise | None = None) -> Tensor:
        return feed(x, self.weights, self.biases, noise)
