"""Hashed tables of weights, of which a minibatch touches only a few rows."""

import numpy as np
import torch
from torch import Tensor

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import AHEAD, hashed_zeros, prefetch
from adbandit.core.compiled import compiled_short
from adbandit.core.stored.checkpoint import State
from adbandit.model.features import Tokens

_MEMORY = 0.999  # Adagrad's sum fades, or a busy feature could never move again
_UNTRAINED = 0.01  # at the default size, no weight starts out larger


class EmbeddingTable:
    """Sums rows by token, and trains them by Adagrad with one step size a row.

    It stays on the CPU, and only the sums go to the device.
    """

    def __init__(self, weights: Floats, rate: float, damping: float, device: torch.device) -> None:
        self.weights = hashed_zeros(weights.size, weights.dtype).reshape(weights.shape)
        self.weights[:], self._squares = weights, np.zeros(len(weights), np.float32)
        self._rate, self._damping, self._device = rate, damping, device
        self._in_use: list[tuple[tuple[Array, ...], Tensor]] = []
        self._places, self._width = np.zeros(len(weights), np.uint32), weights.shape[-1]

    def __call__(self, tokens: Tokens, only_crossed: bool = False) -> Tensor:
        """(rows, width). Autograd stops at these sums, as its way into a table is slow."""
        rows, buckets, values = uses = _uses(*tokens.arrays, only_crossed, len(self.weights))
        found = np.zeros((len(tokens), self._width), np.float32)
        _add_products(found, rows, self.weights, buckets, values)
        sums = torch.from_numpy(found).to(self._device)
        if torch.is_grad_enabled():
            self._in_use.append((uses, sums.requires_grad_()))
        return sums

    def step(self, pace: float = 1.0) -> None:
        for (rows, buckets, values), sums in self._in_use:
            assert sums.grad is not None
            touched, places = _distinct(buckets, self._places)
            gradient = np.zeros((len(touched), self._width), np.float32)
            _add_products(gradient, places, sums.grad.contiguous().cpu().numpy(), rows, values)
            rate = self._rate * pace
            _adagrad(self.weights, self._squares, touched, gradient, rate, self._damping)
        self._in_use.clear()

    def adopt(self, weights: Floats) -> None:
        self.weights[:] = weights
        # A snapshot has no step sizes. Rows that were trained must not jump as new ones do.
        trained = np.abs(self.weights).max(axis=1) > _UNTRAINED
        self._squares[:] = trained * (1000 * self._damping)

    def state(self) -> State:
        return {"weights": self.weights, "squares": self._squares}

    def restore(self, state: State) -> None:
        self.weights[:], self._squares[:] = state["weights"], state["squares"]


@compiled_short
def _uses(items: Array, starts: Ints, only_crossed: bool, size: int) -> tuple[Array, Array, Floats]:
    """Each token's row, bucket and value."""
    rows, buckets = np.empty(len(items), np.uint32), np.empty(len(items), np.uint32)
    values, count = np.empty(len(items), np.float32), 0
    for row in range(len(starts) - 1):
        for token in items[starts[row] : starts[row + 1]]:
            rows[count], buckets[count] = row, token["key"] & (size - 1)
            values[count] = token["value"]
            count += (token["crossed"] != 0) | (not only_crossed)
    return rows[:count], buckets[:count], values[:count]


@compiled_short
def _add_products(into: Floats, targets: Array, of: Floats, sources: Array, values: Floats) -> None:
    """`np.add.at(into, targets, of[sources] * values[:, None])`"""
    for i in range(len(values)):
        prefetch(of, sources, i + AHEAD)
        target, source, value = targets[i], sources[i], values[i]
        for k in range(into.shape[1]):
            into[target, k] += of[source, k] * value


@compiled_short
def _distinct(buckets: Array, known: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, but unsorted. `known` is all zeros, before and after."""
    touched, places, count = np.empty_like(buckets), np.empty_like(buckets), 0
    for i, bucket in enumerate(buckets):
        if not known[bucket]:
            touched[count], known[bucket], count = bucket, count + 1, count + 1
        places[i] = known[bucket] - 1
    for bucket in touched[:count]:
        known[bucket] = 0
    return touched[:count], places


@compiled_short
def _adagrad(
    weights: Floats, squares: Floats, touched: Array, gradient: Floats, rate: float, damping: float
) -> None:
    for i, bucket in enumerate(touched):
        prefetch(weights, touched, i + AHEAD)
        prefetch(weights[:, -1], touched, i + AHEAD)  # a row has two cache lines
        prefetch(squares, touched, i + AHEAD)
        square = np.float32(0)
        for k in range(gradient.shape[1]):
            square += gradient[i, k] * gradient[i, k]
        squares[bucket] = squares[bucket] * _MEMORY + square / gradient.shape[1]
        size = np.float32(rate / np.sqrt(squares[bucket] + damping))
        for k in range(gradient.shape[1]):
            weights[bucket, k] -= size * gradient[i, k]
