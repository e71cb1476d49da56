"""The deep part of a snapshot: the bottom once for each ad, then all heads in one product."""

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.features import Tokens
from adbandit.snapshot import DeepWeights

_WORTH_SKIPPING = 1_500_000  # multiplications in a layer


class DeepScorer:
    def __init__(
        self, deep: DeepWeights, heads: int, strength: float, rng: np.random.Generator
    ) -> None:
        self._embeddings = deep.embeddings
        # The first layer splits into a context part, once a request, and an ad part. Only the
        # ad's embedding is cached: fetching its product would take longer than repeating it.
        self._context_weights, self._ad_weights = np.split(deep.weights[0], 2)
        self._first_bias = deep.biases[0]
        self._layers = list(zip(deep.weights[1:-1], deep.biases[1:-1], strict=True))
        self._output, self._output_bias = deep.weights[-1][:, 0], deep.biases[-1][0]

        keep = 1 - deep.dropout
        masks = rng.random((len(self._output), heads)) < keep
        self.strays: Floats = (self._output[:, None] * (masks / keep - 1) * strength).astype(
            np.float32
        )
        """(units, heads): how each head's output weights differ from those without dropout."""
        self.doubt = deep.doubt
        self._variances = self._output**2 * np.float32(deep.dropout / keep)

    def context_part(self, items: Array) -> Floats:
        part: Floats = _values(items) @ self._rows(items) @ self._context_weights
        return part + self._first_bias

    def embed(self, ads: Tokens) -> Floats:
        embedded, values, sizes = self._rows(ads.items), _values(ads.items), ads.sizes
        if (
            sizes.min() == sizes.max()
        ):  # as when all ads have the same features; three times quicker
            shape = (len(ads), sizes[0], -1)
            sums: Floats = (values.reshape(len(ads), 1, -1) @ embedded.reshape(shape))[:, 0]
            return sums
        embedded *= values[:, None]
        return ads.sum_rows(embedded)

    def bottom(self, context_part: Floats, embedded: Floats) -> Floats:
        """(ads, units)"""
        active: Floats = embedded @ self._ad_weights
        active += context_part
        _relu(active)
        for weights, bias in self._layers:
            active = _product(active, weights)
            active += bias
            _relu(active)
        return active

    def moments(self, units: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of the logit over all possible masks."""
        return units @ self._output + self._output_bias, (units * units) @ self._variances

    def _rows(self, items: Array) -> Floats:
        rows: Floats = self._embeddings.take(items["key"] & (len(self._embeddings) - 1), axis=0)
        return rows


def _product(active: Floats, weights: Floats) -> Floats:
    """Candidates share their context, so many units are off for all of them, and can be skipped."""
    if active.size * weights.shape[1] >= _WORTH_SKIPPING:
        (on,) = (np.ones(len(active), np.float32) @ active).nonzero()
        if len(on) < 0.8 * len(weights):
            return active.take(on, axis=1) @ weights.take(on, axis=0)
    return active @ weights


def _values(items: Array) -> Floats:
    values: Floats = items["value"] * items["crossed"]
    return values


_ZEROS = np.zeros(1 << 18, np.float32)


def _relu(values: Floats) -> Floats:
    # NumPy's vector loop for `maximum` needs two arrays; against a scalar it is much slower.
    fits = values.size <= len(_ZEROS)
    floor = _ZEROS[: values.size].reshape(values.shape) if fits else 0
    result: Floats = np.maximum(values, floor, out=values)
    return result
