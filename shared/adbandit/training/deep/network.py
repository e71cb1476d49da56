"""The deep part in torch (Guo et al. 2020, figure 1): a shared bottom, then one dropout layer."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights
from adbandit.training.deep.adam import Adam
from adbandit.training.deep.tables import EmbeddingTable
from adbandit.training.rows import Rows

_MOST_BITS, _WIDTH = 16, 32  # of the embedding table
_LAYER_RATE = 1 / 25  # Adam's step for the layers, over Adagrad's for the tables
_DAMPING = 1e-4
_USUAL_WIDTH = 64


def glorot(rng: np.random.Generator, inputs: int, outputs: int) -> Floats:
    limit = np.sqrt(6 / (inputs + outputs))
    return rng.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)


class DeepNetwork:
    """All randomness comes from `rng`, so a run is repeatable from a checkpoint."""

    def __init__(
        self,
        arm: ArmSettings,
        rng: np.random.Generator,
        device: torch.device,
        residual: bool = False,
    ) -> None:
        self.device = device
        self._rng, rate = rng, arm.learning_rate
        self._dropout = arm.dropout if arm.has_dropout else 0.0
        embeddings = glorot(rng, 1 << min(arm.hash_bits, _MOST_BITS), _WIDTH)
        self._embed = EmbeddingTable(embeddings, rate, _DAMPING, device)
        sizes = [2 * _WIDTH, *arm.hidden, *([arm.head_units] if arm.has_dropout else []), 1]
        arrays = [glorot(rng, *shape) for shape in pairwise(sizes)]
        arrays += [np.zeros(size, np.float32) for size in sizes[1:]]
        layer_rate = rate * _LAYER_RATE
        if residual:
            for weights in arrays:
                weights *= np.sqrt(2)  # each ReLU halves the variance (He et al. 2015)
            arrays[len(sizes) - 2][:] = 0  # so it need not first unlearn its own noise
            # Adam moves every weight alike, so a unit with more inputs would move further.
            layer_rate *= min(_USUAL_WIDTH / max(sizes), 1)
        flat = torch.tensor(np.concatenate([array.ravel() for array in arrays]), device=device)
        self.size = len(flat)
        self._optimiser = Adam(flat, layer_rate)
        self._parameters = [
            part.view(array.shape).detach().requires_grad_()  # shares its memory with `flat`
            for part, array in zip(flat.split([a.size for a in arrays]), arrays, strict=True)
        ]
        layers = len(sizes) - 1
        self._weights, self._biases = self._parameters[:layers], self._parameters[layers:]

    def units(self, rows: Rows) -> Tensor:
        """(rows, units): the inputs of the output layer."""
        # Fine bins and exact values are left to the wide part: here they only fit noise.
        sides = [self._embed(tokens, only_crossed=True) for tokens in (rows.contexts, rows.ads)]
        active = torch.cat(sides, dim=1)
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

    def step(self, loss: Tensor, pace: float = 1.0) -> None:
        """`pace` multiplies the step sizes."""
        loss.backward()
        gradients = [p.grad.ravel() for p in self._parameters if p.grad is not None]
        self._optimiser.step(torch.cat(gradients), pace)
        for parameter in self._parameters:
            parameter.grad = None
        self._embed.step(pace)

    def shrink(self, kept: float) -> None:
        """Weight decay on the embeddings."""
        self._embed.weights *= np.float32(kept)

    def tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def export(self, gain: float = 1.0, shift: float = 0.0) -> DeepWeights:
        """Weights that give gain x logit + shift."""
        weights, biases = (
            [_array(tensor).copy() for tensor in group] for group in (self._weights, self._biases)
        )
        weights[-1] *= gain
        biases[-1] = biases[-1] * np.float32(gain) + np.float32(shift)
        return DeepWeights(self._embed.weights.copy(), weights, biases, self._dropout)

    def adopt(self, deep: DeepWeights) -> None:
        self._embed.adopt(deep.embeddings)
        self._optimiser.adopt(np.concatenate([part.ravel() for part in deep.weights + deep.biases]))

    def state(self) -> State:
        return {"embeddings": self._embed.state(), "layers": self._optimiser.state()}

    def restore(self, state: State) -> None:
        self._embed.restore(state["embeddings"])
        self._optimiser.restore(state["layers"])


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
