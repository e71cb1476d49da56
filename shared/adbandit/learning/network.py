"""The deep part in torch (Guo et al. 2020, figure 1): a shared bottom, then one dropout layer."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from adbandit.arrays import Floats
from adbandit.config import ArmSettings
from adbandit.learning.rows import Rows
from adbandit.learning.state import State
from adbandit.learning.tables import Table
from adbandit.snapshot import DeepWeights

_EMBEDDINGS, _WIDTH = 1 << 16, 32
_LAYER_RATE = 1 / 25  # Adam's step for the layers, over Adagrad's for the tables


def glorot(rng: np.random.Generator, inputs: int, outputs: int) -> Floats:
    limit = np.sqrt(6 / (inputs + outputs))
    return rng.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)


class DeepNetwork:
    """All randomness comes from `rng`, so a run is repeatable from a checkpoint."""

    def __init__(self, arm: ArmSettings, rng: np.random.Generator, device: torch.device) -> None:
        self.device = device
        self._rng = rng
        self._dropout = arm.dropout if arm.has_dropout else 0.0
        self._embed = Table(glorot(rng, _EMBEDDINGS, _WIDTH), arm.learning_rate, 1e-4, device)
        sizes = [2 * _WIDTH, *arm.hidden, *([arm.head_units] if arm.has_dropout else []), 1]
        self._weights = [self._parameter(glorot(rng, *shape)) for shape in pairwise(sizes)]
        self._biases = [self._parameter(np.zeros(size, np.float32)) for size in sizes[1:]]
        self._parameters = self._weights + self._biases
        self._optimiser = torch.optim.Adam(
            self._parameters, lr=arm.learning_rate * _LAYER_RATE, fused=True
        )

    def units(self, rows: Rows) -> Tensor:
        """(rows, units): the inputs of the output layer."""
        active = torch.cat([self._embed(rows.contexts), self._embed(rows.ads)], dim=1)
        for weights, bias in zip(self._weights[:-1], self._biases[:-1], strict=True):
            active = torch.addmm(bias, active, weights).relu_()
        return active

    def logits(self, rows: Rows, dropout: bool) -> Tensor:
        units = self.units(rows)
        if dropout and self._dropout:
            kept = self._rng.random(tuple(units.shape), np.float32) >= self._dropout
            units = units * self.tensor(kept / (1 - self._dropout))
        return torch.addmm(self._biases[-1], units, self._weights[-1])[:, 0]

    @torch.no_grad()
    def dropout_variance(self, rows: Rows) -> Floats:
        """The variance of each row's logit over all masks."""
        squares = self.units(rows).square() @ self._weights[-1].square()
        return _array(squares[:, 0] * (self._dropout / (1 - self._dropout)))

    def step(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._embed.step()

    def tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def export(self, gain: float = 1.0, shift: float = 0.0) -> DeepWeights:
        """Weights that give gain x logit + shift."""
        weights, biases = (
            [_array(tensor).copy() for tensor in group] for group in (self._weights, self._biases)
        )
        weights[-1] *= gain
        biases[-1] = biases[-1] * np.float32(gain) + np.float32(shift)
        return DeepWeights(_array(self._embed.weights).copy(), weights, biases, self._dropout)

    def state(self) -> State:
        moments = self._optimiser.state_dict()["state"]
        return {
            "embeddings": self._embed.state(),
            "layers": {str(i): _array(tensor) for i, tensor in enumerate(self._parameters)},
            "adam": {str(i): {k: _array(v) for k, v in one.items()} for i, one in moments.items()},
        }

    @torch.no_grad()
    def restore(self, state: State) -> None:
        self._embed.restore(state["embeddings"])
        for i, tensor in enumerate(self._parameters):
            tensor.copy_(torch.from_numpy(state["layers"][str(i)]))
        moments = {
            int(i): {name: torch.from_numpy(value) for name, value in one.items()}
            for i, one in state["adam"].items()
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _parameter(self, values: Floats) -> Tensor:
        return torch.tensor(values, device=self.device, requires_grad=True)


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
