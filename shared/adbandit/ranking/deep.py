"""The deep part of a snapshot: the bottom once for each ad, then all heads in one product."""

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.features import Tokens
from adbandit.snapshot import DeepWeights

_WORTH_SKIPPING = 400_000  # multiplications in a layer


class DeepScorer:
    """Activations are (units, ads), so that a unit is a row, which is quick to leave out.

    Each layer has one more unit, always 1, whose weights are the next layer's biases.
    """

    def __init__(
        self, deep: DeepWeights, heads: int, strength: float, rng: np.random.Generator
    ) -> None:
        self._embeddings = deep.embeddings
        first, *self._layers = map(_with_bias, deep.weights[:-1], deep.biases[:-1])
        # The first layer splits into a context part, once a request, and an ad part. Only the
        # ad's embedding is cached: fetching its product would take longer than repeating it.
        self._context_weights, self._ad_weights = np.split(first[:-1], 2)
        self._first_bias: Floats = first[-1]
        self._output, self._output_bias = deep.weights[-1][:, 0], deep.biases[-1][0]

        keep = 1 - deep.dropout
        masks = rng.random((len(self._output), heads)) < keep
        self.deviations: Floats = (self._output[:, None] * (masks / keep - 1) * strength).astype(
            np.float32
        )
        """(units, heads): how each head's output weights differ from those without dropout."""
        self.unlearnt_variance = deep.unlearnt_variance
        self._variances = self._output**2 * np.float32(deep.dropout / keep)

    def context_part(self, items: Array) -> Floats:
        part: Floats = _values(items) @ self._rows(items) @ self._context_weights
        return part + self._first_bias

    def embed(self, ads: Tokens) -> Floats:
        embedded, values, sizes = self._rows(ads.items), _values(ads.items), ads.sizes
        # Three times quicker, in the usual case that all ads have the same features.
        if sizes.min() == sizes.max():
            shape = (len(ads), sizes[0], -1)
            sums: Floats = (values.reshape(len(ads), 1, -1) @ embedded.reshape(shape))[:, 0]
            return sums
        embedded *= values[:, None]
        return ads.sum_rows(embedded)

    def bottom(self, context_part: Floats, embedded: Floats) -> Floats:
        """(ads, units)"""
        inputs = np.empty((embedded.shape[1] + 1, len(embedded)), np.float32)
        inputs[:-1], inputs[-1] = embedded.T, 1
        active = _relu(np.concatenate([self._ad_weights, context_part[None]]).T @ inputs)
        for weights in self._layers:
            active = _relu(_product(active, weights, ones=inputs[-1]))
        return active[:-1].T

    def moments(self, units: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of the logit over all possible masks."""
        return units @ self._output + self._output_bias, (units * units) @ self._variances

    def _rows(self, items: Array) -> Floats:
        rows: Floats = self._embeddings.take(items["key"] & (len(self._embeddings) - 1), axis=0)
        return rows


def _with_bias(weights: Floats, bias: Floats) -> Floats:
    joined = np.zeros((len(weights) + 1, len(bias) + 1), np.float32)
    joined[:-1, :-1], joined[-1, :-1], joined[-1, -1] = weights, bias, 1
    return joined


def _product(active: Floats, weights: Floats, ones: Floats) -> Floats:
    """Candidates share their context, so many units are off for all of them, and can be skipped."""
    if active.size * weights.shape[1] >= _WORTH_SKIPPING:
        (on,) = (active @ ones).nonzero()
        if len(on) < 0.8 * len(weights):
            return weights.take(on, axis=0).T @ active.take(on, axis=0)
    return weights.T @ active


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
