"""Hashed tables of weights, of which a minibatch touches only a few rows."""

from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import AHEAD, hashed_zeros, prefetch
from adbandit.core.compiled import compiled_short
from adbandit.core.stored.checkpoint import State
from adbandit.model.features import Tokens

_MEMORY = 0.999  # Adagrad's sum fades, or a busy feature could never move again
_UNTRAINED = 0.01  # at the default size, no weight starts out larger


class Uses(NamedTuple):
    """Of so many rows of tokens: each token's row, bucket and value."""

    size: int
    rows: Array
    buckets: Array
    values: Floats


class EmbeddingTable:
    """Sums rows by token, and trains them by Adagrad with one step size a row.

    It stays on the CPU, and only the sums go to the device.
    """

    def __init__(self, weights: Floats, rate: float, damping: float) -> None:
        self.weights = hashed_zeros(weights.size, weights.dtype).reshape(weights.shape)
        self.weights[:], self._squares = weights, np.zeros(len(weights), np.float32)
        self._rate, self._damping = rate, damping
        self._places, self._width = np.zeros(len(weights), np.uint32), weights.shape[-1]

    def uses(self, tokens: Tokens, only_crossed: bool = False) -> Uses:
        return Uses(len(tokens), *_uses(*tokens.arrays, only_crossed, len(self.weights)))

    def sums(self, uses: Uses) -> Floats:
        """(rows, width)."""
        found = np.zeros((uses.size, self._width), np.float32)
        _add_products(found, uses.rows, self.weights, uses.buckets, uses.values)
        return found

    def step(self, uses: Uses, slopes: Floats, pace: float = 1.0) -> None:
        """`slopes` are the loss's, by the `sums`."""
        touched, places = _distinct(uses.buckets, self._places)
        gradient = np.zeros((len(touched), self._width), np.float32)
        slopes = np.ascontiguousarray(slopes, np.float32)
        _add_products(gradient, places, slopes, uses.rows, uses.values)
        _adagrad(self.weights, self._squares, touched, gradient, self._rate * pace, self._damping)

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
