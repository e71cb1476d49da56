"""Hashed tables of weights, of which a minibatch touches only a few rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from adbandit.arrays import Floats
from adbandit.features import Tokens
from adbandit.learning.state import State

_MEMORY = 0.999  # Adagrad's sum fades, or a busy feature could never move again
_UNTRAINED = 0.01  # at the default size, no weight starts out larger


class Table:
    """Sums rows by token, and trains them by Adagrad with one step size a row."""

    def __init__(self, weights: Floats, rate: float, damping: float, device: torch.device) -> None:
        self.weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self._squares = torch.zeros(len(weights), device=device)
        self._rate, self._damping = rate, damping
        self._in_use: list[tuple[Tensor, Tensor]] = []

    def __call__(self, tokens: Tokens) -> Tensor:
        """(rows, width)"""
        slots = tokens.items["key"].astype(np.int64) & (len(self.weights) - 1)
        weights = self.weights
        if torch.is_grad_enabled():
            touched, slots = np.unique(slots, return_inverse=True)
            index = torch.from_numpy(touched).to(weights.device)
            weights = weights.index_select(0, index).requires_grad_()
            self._in_use.append((index, weights))
        indices, starts, values = (
            torch.from_numpy(array).to(weights.device)
            for array in (slots, tokens.starts[:-1], tokens.items["value"].copy())
        )
        return embedding_bag(indices, weights, starts, mode="sum", per_sample_weights=values)

    @torch.no_grad()
    def step(self, pace: float = 1.0) -> None:
        for index, rows in self._in_use:
            assert rows.grad is not None
            squares = self._squares[index] * _MEMORY + rows.grad.square().mean(dim=1)
            self._squares[index] = squares
            steps = rows.grad * (squares + self._damping).rsqrt()[:, None]
            self.weights.index_add_(0, index, steps, alpha=-self._rate * pace)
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
