"""Adam over one flat vector.

`torch.optim` would do, but its first use imports the compiler, which takes seconds, and its step
costs more than a small network's forward pass.
"""

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.compiled import compiled_short
from adbandit.core.stored.checkpoint import State
from adbandit.training.deep.backends import Backend, Tensor

_MOMENTUM, _MEMORY = 0.9, 0.999
_TINY = 1e-15  # keeps the averages of idle units out of the slow denormal range
_EPSILON = 1e-6


class Adam:
    def __init__(self, backend: Backend, weights: Tensor, rate: float) -> None:
        self._backend, self.weights, self._rate = backend, weights, rate
        self._mean, self._square = (backend.xp.zeros_like(weights) for _ in range(2))
        self._steps = 0

    def step(self, gradient: Tensor, pace: float) -> None:
        self._steps += 1
        size = self._rate * np.sqrt(1 - _MEMORY**self._steps) / (1 - _MOMENTUM**self._steps) * pace
        tensors = self.weights, self._mean, self._square, gradient
        if self._backend.on_cpu:
            weights, mean, square, slopes = map(self._backend.array, tensors)
            fused_step(weights, mean, square, slopes, np.float32(size))
        else:
            plain_step(*tensors, float(size))

    def adopt(self, weights: Floats) -> None:
        self.weights[:], self._mean[:] = self._backend.tensor(weights), 0
        # Nothing is known of the gradients, so assume large ones: steps start small and grow.
        self._square[:] = 1
        self._steps = 1000

    def state(self) -> State:
        arrays = {name: self._backend.array(tensor) for name, tensor in self._tensors().items()}
        return arrays | {"steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor[:] = self._backend.tensor(state[name])
        self._steps = state["steps"]

    def _tensors(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "mean": self._mean, "square": self._square}


def plain_step(weights: Tensor, mean: Tensor, square: Tensor, slopes: Tensor, size: float) -> None:
    """In torch, on any device."""
    slopes = slopes + _TINY
    mean.lerp_(slopes, 1 - _MOMENTUM)
    square.lerp_(slopes.square(), 1 - _MEMORY)
    weights.addcdiv_(mean, square.sqrt().add_(_EPSILON), value=-size)


@compiled_short
def fused_step(
    weights: Floats, mean: Floats, square: Floats, slopes: Floats, size: np.float32
) -> None:
    """The same in one pass."""
    for i in range(len(weights)):
        slope = slopes[i] + np.float32(_TINY)
        first = mean[i] + np.float32(1 - _MOMENTUM) * (slope - mean[i])
        second = square[i] + np.float32(1 - _MEMORY) * (slope * slope - square[i])
        mean[i], square[i] = first, second
        weights[i] -= size * first / (np.sqrt(second) + np.float32(_EPSILON))
