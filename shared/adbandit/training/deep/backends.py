"""Where a network's layers are worked out: in torch on any device, or in NumPy.

A small network's time goes to the calls, of which NumPy's are cheaper. It also spares a process the
import of torch, which takes longer than learning a small file.
"""

from typing import Any, TypeAlias

import numpy as np

from adbandit.core.arrays import Floats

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
        units = inputs @ weights
        units += bias
        return np.maximum(units, 0, out=units)

    def active(self, units: Tensor) -> Tensor:
        """1 where a ReLU's output is positive, or else 0. It may overwrite them."""
        return units > 0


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

    def active(self, units: Tensor) -> Tensor:
        return units.sign_()


Backend: TypeAlias = NumPyBackend | TorchBackend


def backend_for(device: str, weights: int) -> Backend:
    return NumPyBackend() if device == "cpu" and weights <= SMALL else TorchBackend(device)
