"""The deep part (Guo et al. 2020, figure 1): a shared bottom, then one dropout layer."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights
from adbandit.training.deep.adam import Adam
from adbandit.training.deep.backends import Tensor, backend_for
from adbandit.training.deep.tables import EmbeddingTable, Uses
from adbandit.training.rows import Rows

_MOST_BITS, _WIDTH = 16, 32  # of the embedding table
_LAYER_RATE = 1 / 25  # Adam's step for the layers, over Adagrad's for the tables
_DAMPING = 1e-4
_RESIDUAL_DAMPING = 1e-3  # or rare features would take large steps, and add only noise
_USUAL_WIDTH = 64
_OVERFLOWING = np.errstate(all="ignore")  # a version's check finds out whether it has


def glorot(rng: np.random.Generator, inputs: int, outputs: int) -> Floats:
    limit = np.sqrt(6 / (inputs + outputs))
    return rng.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)


class DeepNetwork:
    """All randomness comes from `rng`, so a run is repeatable from a checkpoint."""

    def __init__(
        self,
        arm: ArmSettings,
        rng: np.random.Generator,
        device: str,
        residual: bool = False,
    ) -> None:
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
        borders = np.cumsum([0, *(array.size for array in arrays)]).tolist()
        self.size: int = borders[-1]
        self._backend = backend = backend_for(device, self.size)
        flat = backend.tensor(np.concatenate([array.ravel() for array in arrays]))
        self._optimiser = Adam(backend, flat, layer_rate)
        self._gradient = backend.xp.zeros_like(flat)

        def by_layer(whole: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            """Views of the weights, and of the biases."""
            parts = zip(pairwise(borders), arrays, strict=True)
            views = [whole[start:stop].reshape(array.shape) for (start, stop), array in parts]
            return views[: len(views) // 2], views[len(views) // 2 :]

        self._weights, self._biases = by_layer(flat)
        self._slopes = list(zip(*by_layer(self._gradient), strict=True))

    @_OVERFLOWING
    def logits(self, rows: Rows) -> Floats:
        """Without dropout."""
        return self._output(self._layers(self._uses(rows))[-1])

    @_OVERFLOWING
    def dropout_variance(self, rows: Rows) -> Floats:
        """The variance of each row's logit over all masks."""
        squares = self._layers(self._uses(rows))[-1] ** 2 @ self._weights[-1] ** 2
        return self._backend.array(squares[:, 0] * (self._dropout / (1 - self._dropout)))

    def draw_mask(self, rows: int) -> Array | None:
        """Which units dropout keeps in each row of a step."""
        if not self._dropout:
            return None
        return self._rng.random((rows, len(self._weights[-1])), np.float32) >= self._dropout

    @_OVERFLOWING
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
        backend, layers = self._backend, self._layers(uses := self._uses(rows))
        scale = 1 / (1 - self._dropout)
        if kept is not None:
            layers[-1] *= backend.tensor(kept * np.float32(scale))
        slopes = slopes_at(self._output(layers[-1]))
        back = backend.tensor(slopes)[:, None]
        for depth, inputs in reversed(list(enumerate(layers))):
            backend.xp.matmul(inputs.T, back, out=self._slopes[depth][0])
            backend.add_rows(back, self._slopes[depth][1])
            weights = self._weights[depth].T
            back = back @ (weights * scale if inputs is layers[-1] else weights)
            if depth:
                backend.gate(back, inputs)  # where the unit was off or dropped
        self._optimiser.step(self._gradient, pace)
        for own, first in zip(uses, (0, _WIDTH), strict=True):
            self._embed.step(own, backend.array(back)[:, first : first + _WIDTH], pace)
        return slopes

    def shrink(self, kept: float) -> None:
        """Weight decay on the embeddings."""
        self._embed.weights *= np.float32(kept)

    def export(self, gain: float = 1.0, shift: float = 0.0) -> DeepWeights:
        """Weights that give gain x logit + shift."""
        weights, biases = (
            [self._backend.array(tensor).copy() for tensor in group]
            for group in (self._weights, self._biases)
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
        layers = [self._backend.tensor(np.hstack(list(map(self._embed.sums, uses))))]
        for weights, bias in zip(self._weights[:-1], self._biases[:-1], strict=True):
            layers.append(self._backend.layer(layers[-1], weights, bias))
        return layers

    def _output(self, units: Tensor) -> Floats:
        return self._backend.array(units @ self._weights[-1] + self._biases[-1])[:, 0]
