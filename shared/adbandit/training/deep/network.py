"""The deep part in torch (Guo et al. 2020, figure 1): a shared bottom, then one dropout layer."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from adbandit.core.arrays import Array, Floats
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights
from adbandit.training.deep.adam import Adam
from adbandit.training.deep.tables import EmbeddingTable, Uses
from adbandit.training.rows import Rows

_MOST_BITS, _WIDTH = 16, 32  # of the embedding table
_LAYER_RATE = 1 / 25  # Adam's step for the layers, over Adagrad's for the tables
_DAMPING = 1e-4
_RESIDUAL_DAMPING = 1e-3  # or rare features would take large steps, and add only noise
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
        self._embed = EmbeddingTable(embeddings, rate, _RESIDUAL_DAMPING if residual else _DAMPING)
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
        self._gradient = torch.zeros_like(flat)

        def by_layer(whole: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            """Views of the weights, and of the biases."""
            parts = zip(whole.split([array.size for array in arrays]), arrays, strict=True)
            views = [part.view(array.shape) for part, array in parts]
            return views[: len(views) // 2], views[len(views) // 2 :]

        self._weights, self._biases = by_layer(flat)
        self._slopes = list(zip(*by_layer(self._gradient), strict=True))

    def logits(self, rows: Rows) -> Floats:
        """Without dropout."""
        return self._output(self._layers(self._uses(rows))[-1])

    def dropout_variance(self, rows: Rows) -> Floats:
        """The variance of each row's logit over all masks."""
        squares = self._layers(self._uses(rows))[-1].square() @ self._weights[-1].square()
        return _array(squares[:, 0] * (self._dropout / (1 - self._dropout)))

    def draw_mask(self, rows: int) -> Array | None:
        """Which units dropout keeps in each row of a step."""
        if not self._dropout:
            return None
        return self._rng.random((rows, len(self._weights[-1])), np.float32) >= self._dropout

    def step(
        self,
        rows: Rows,
        slopes_at: Callable[[Floats], Floats],
        kept: Array | None,
        pace: float = 1.0,
    ) -> Floats:
        """One step of backpropagation, with a dropout mask. `pace` multiplies the step sizes.

        `slopes_at` gives the loss's slopes at the logits; those are returned. Autograd would take
        longer than a small network's arithmetic.
        """
        layers = self._layers(uses := self._uses(rows))
        scale = 1 / (1 - self._dropout)
        if kept is not None:
            layers[-1] *= self._tensor(kept * np.float32(scale))
        slopes = slopes_at(self._output(layers[-1]))
        back = self._tensor(slopes)[:, None]
        for depth, inputs in reversed(list(enumerate(layers))):
            torch.mm(inputs.T, back, out=self._slopes[depth][0])
            torch.sum(back, 0, out=self._slopes[depth][1])
            weights = self._weights[depth].T
            back = back @ (weights * scale if inputs is layers[-1] else weights)
            if depth:
                back *= inputs.sign_()  # 0 where the unit was off or dropped
        self._optimiser.step(self._gradient, pace)
        for own, side in zip(uses, np.hsplit(_array(back), 2), strict=True):
            self._embed.step(own, side, pace)
        return slopes

    def shrink(self, kept: float) -> None:
        """Weight decay on the embeddings."""
        self._embed.weights *= np.float32(kept)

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

    def _uses(self, rows: Rows) -> list[Uses]:
        # Fine bins and exact values are left to the wide part: here they only fit noise.
        return [self._embed.uses(side, only_crossed=True) for side in (rows.contexts, rows.ads)]

    def _layers(self, uses: list[Uses]) -> list[Tensor]:
        """The inputs of each layer, as (rows, units)."""
        layers = [self._tensor(np.hstack(list(map(self._embed.sums, uses))))]
        for weights, bias in zip(self._weights[:-1], self._biases[:-1], strict=True):
            layers.append(torch.addmm(bias, layers[-1], weights).relu_())
        return layers

    def _output(self, units: Tensor) -> Floats:
        return _array(torch.addmm(self._biases[-1], units, self._weights[-1]))[:, 0]

    def _tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()
