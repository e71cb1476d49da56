"""Where a network's layers are worked out: in torch on any device, or in NumPy.

On the CPU, torch's only gain is its threads, and only for a large network. NumPy's calls are
cheaper, and it spares a process the import of torch, which takes seconds and 500 MB.
"""

import os
from typing import Any, TypeAlias

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.compiled import compiled_short

Tensor: TypeAlias = Any
"""NumPy's or torch's."""
SMALL = 40_000  # weights; up to here a step costs little more than its calls


class NumPyBackend:
    on_cpu = True

    def __init__(self) -> None:
        self.xp: Any = np
        """For the functions that both libraries spell alike."""

    def tensor(self, values: Floats) -> Tensor:
        return np.asarray(values, np.float32)

    def array(self, tensor: Tensor) -> Floats:
        return np.asarray(tensor)

    def layer(self, inputs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        """With its ReLU."""
        _add_and_clip(units := inputs @ weights, bias)
        return units

    def gate(self, slopes: Tensor, units: Tensor) -> None:
        """Sets the slopes to 0 where a ReLU's output is. It may overwrite the `units`."""
        _gate(slopes, units)

    def add_rows(self, slopes: Tensor, out: Tensor) -> None:
        _add_rows(slopes, out)


class TorchBackend:
    """The same calls."""

    def __init__(self, device: str) -> None:
        import torch

        self.xp: Any = torch
        self._device = torch.device(device)
        self.on_cpu = self._device.type == "cpu"

    def tensor(self, values: Floats) -> Tensor:
        return self.xp.as_tensor(values, dtype=self.xp.float32, device=self._device)

    def array(self, tensor: Tensor) -> Floats:
        """On the CPU, a view."""
        return np.asarray(tensor.cpu().numpy())

    def layer(self, inputs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return self.xp.addmm(bias, inputs, weights).relu_()

    def gate(self, slopes: Tensor, units: Tensor) -> None:
        slopes *= units.sign_()

    def add_rows(self, slopes: Tensor, out: Tensor) -> None:
        self.xp.sum(slopes, 0, out=out)


Backend: TypeAlias = NumPyBackend | TorchBackend


def backend_for(device: str, weights: int) -> Backend:
    gains = weights > SMALL and os.environ.get("OMP_NUM_THREADS") != "1"
    return TorchBackend(device) if gains or device != "cpu" else NumPyBackend()


@compiled_short
def _add_and_clip(units: Floats, bias: Floats) -> None:
    for row in range(len(units)):
        for k in range(len(bias)):
            unit = units[row, k] + bias[k]
            units[row, k] = np.float32(0) if unit < 0 else unit  # a NaN stays


@compiled_short
def _gate(slopes: Floats, units: Floats) -> None:
    for row in range(len(units)):
        for k in range(units.shape[1]):
            slopes[row, k] *= np.float32(units[row, k] > 0)


@compiled_short
def _add_rows(slopes: Floats, out: Floats) -> None:
    out[:] = 0
    for row in range(len(slopes)):
        for k in range(len(out)):
            out[k] += slopes[row, k]
