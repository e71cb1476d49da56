"""Adam over one flat vector.

`torch.optim` would do, but its first use imports the compiler, which takes seconds, and its step
costs more than a small network's forward pass.
"""

import numpy as np
import torch
from torch import Tensor

from adbandit.core.arrays import Floats
from adbandit.core.stored.checkpoint import State

_MOMENTUM, _MEMORY = 0.9, 0.999


class Adam:
    def __init__(self, weights: Tensor, rate: float) -> None:
        self.weights, self._rate = weights, rate
        self._mean, self._square = torch.zeros_like(weights), torch.zeros_like(weights)
        self._steps = 0

    def step(self, gradient: Tensor, pace: float) -> None:
        self._steps += 1
        # The tiny term keeps the averages of idle units out of the slow denormal range.
        gradient = gradient + 1e-15
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._square.lerp_(gradient.square(), 1 - _MEMORY)
        size = self._rate * np.sqrt(1 - _MEMORY**self._steps) / (1 - _MOMENTUM**self._steps)
        self.weights.addcdiv_(self._mean, self._square.sqrt().add_(1e-6), value=-size * pace)

    def adopt(self, weights: Floats) -> None:
        self.weights.copy_(torch.from_numpy(weights))
        self._mean.zero_()
        # Nothing is known of the gradients, so assume large ones: steps start small and grow.
        self._square.fill_(1.0)
        self._steps = 1000

    def state(self) -> State:
        return {name: t.cpu().numpy() for name, t in self._tensors().items()} | {
            "steps": self._steps
        }

    def restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(state[name]))
        self._steps = state["steps"]

    def _tensors(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "mean": self._mean, "square": self._square}
