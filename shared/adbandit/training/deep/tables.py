"""Hashed tables of weights, of which a minibatch touches only a few rows."""

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from adbandit.core.arrays import Floats, Ints
from adbandit.core.stored.checkpoint import State
from adbandit.model.features import Tokens

_MEMORY = 0.999  # Adagrad's sum fades, or a busy feature could never move again
_UNTRAINED = 0.01  # at the default size, no weight starts out larger


class EmbeddingTable:
    """Sums rows by token, and trains them by Adagrad with one step size a row."""

    def __init__(self, weights: Floats, rate: float, damping: float, device: torch.device) -> None:
        self.weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self._squares = torch.zeros(len(weights), device=device)
        self._rate, self._damping = rate, damping
        self._in_use: list[tuple[Ints, Ints, Floats, Tensor]] = []
        self._places = np.zeros(len(weights), np.int32)

    def __call__(self, tokens: Tokens) -> Tensor:
        """(rows, width). Autograd stops at these sums, as its way into a table is slow."""
        buckets = tokens.items["key"].astype(np.int64) & (len(self.weights) - 1)
        values, device = tokens.items["value"].copy(), self.weights.device
        indices, starts, factors = (
            torch.from_numpy(array).to(device) for array in (buckets, tokens.starts[:-1], values)
        )
        sums = embedding_bag(indices, self.weights, starts, mode="sum", per_sample_weights=factors)
        if torch.is_grad_enabled():
            self._in_use.append((buckets, tokens.starts, values, sums.requires_grad_()))
        return sums

    @torch.no_grad()
    def step(self, pace: float = 1.0) -> None:
        for buckets, starts, values, sums in self._in_use:
            assert sums.grad is not None
            ordered = np.sort(buckets)
            touched = ordered[np.diff(ordered, prepend=-1) > 0]
            self._places[touched] = np.arange(len(touched))
            shape = len(touched), len(sums)
            uses = csc_array((values, self._places.take(buckets), starts.astype(np.int32)), shape)
            index, gradient = (
                torch.from_numpy(array).to(sums.device)
                for array in (touched, uses @ sums.grad.cpu().numpy())
            )
            squares = self._squares[index] * _MEMORY + gradient.square().mean(dim=1)
            self._squares[index] = squares
            gradient *= (squares + self._damping).rsqrt()[:, None] * (-self._rate * pace)
            self.weights.index_add_(0, index, gradient)
        self._in_use.clear()

    def adopt(self, weights: Floats) -> None:
        self.weights.copy_(torch.tensor(weights))
        # A snapshot has no step sizes. Rows that were trained must not jump as new ones do.
        trained = self.weights.abs().amax(dim=1) > _UNTRAINED
        self._squares = trained * (1000 * self._damping)

    def state(self) -> State:
        return {"weights": self.weights.cpu().numpy(), "squares": self._squares.cpu().numpy()}

    def restore(self, state: State) -> None:
        self.weights.copy_(torch.from_numpy(state["weights"]))
        self._squares.copy_(torch.from_numpy(state["squares"]))
