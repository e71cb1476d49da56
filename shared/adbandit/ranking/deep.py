"""The deep part of a snapshot: the bottom once for each ad, then all heads in one product."""

from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.features import Tokens
from adbandit.ranking.scores import Heads
from adbandit.snapshot import DeepWeights

_WORTH_SKIPPING, _MANY = 400_000, 32  # multiplications in a layer; ads
_PATH = np.append(0, np.arange(0.5, 32) / 32).astype(np.float32)  # no token, then up to all
_CHUNK = 256  # ads; keeps the work in the processor's cache


class DeepPart(NamedTuple):
    """What the network adds to each column of a `WidePart`."""

    logit: Floats
    variance: Floats
    deviations: Floats


class Network(NamedTuple):
    """With one request's inputs."""

    scorer: "DeepScorer"
    context: Floats
    embedded: Floats

    def exact(self, heads: Heads, rows: Ints | None = None) -> DeepPart:
        ads = self.embedded if rows is None else self.embedded.take(rows, axis=0)
        parts = [
            self.scorer.score(self.context, ads[start : start + _CHUNK], heads)
            for start in range(0, len(ads), _CHUNK)
        ]
        if len(parts) == 1:
            return parts[0]
        return DeepPart(*map(np.concatenate, zip(*parts, strict=True)))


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
        self._last_slope = np.append(self._output, np.float32(0))

        keep = 1 - deep.dropout
        masks = rng.random((len(self._output), heads)) < keep
        self.deviations: Floats = (self._output[:, None] * (masks / keep - 1) * strength).astype(
            np.float32
        )
        """(units, heads): how each head's output weights differ from those without dropout."""
        self._unlearnt_variance, self._strength = deep.unlearnt_variance, strength
        self.size = sum(weights.size for weights in deep.weights)
        self._variances = self._output**2 * np.float32(deep.dropout / keep)

    def given(self, context: Array, embedded: Floats) -> Network:
        return Network(self, self.context_part(context), embedded)

    def score(self, context_part: Floats, embedded: Floats, heads: Heads) -> DeepPart:
        mean, variance = self.moments(units := self.bottom(context_part, embedded))
        deviations = units @ self.deviations if heads is True else variance * self._strength**2
        return DeepPart(mean, variance + self._unlearnt_variance, deviations)

    def tangent(self, context_part: Floats, embedded: Floats) -> Floats:
        """Each ad's logit on the tangent at the average ad, at the cost of two ads."""
        centre = np.ones(len(embedded), np.float32) @ embedded / len(embedded)
        active = [np.maximum(centre @ self._ad_weights + context_part, 0)]
        for weights in self._layers:
            active.append(np.maximum(active[-1] @ weights, 0))
        logit, slope = active[-1][:-1] @ self._output + self._output_bias, self._last_slope
        for weights in (*self._layers[::-1], self._ad_weights):
            slope = weights @ (slope * (active.pop() > 0))
        logits: Floats = embedded @ slope + (logit - centre @ slope)
        return logits

    def attributions(self, context: Array, ad: Array) -> tuple[float, Floats, Floats]:
        """The logit with no token, and what each token adds to it: its integrated gradient."""
        own, theirs = (self._rows(items) * _values(items)[:, None] for items in (context, ad))
        first = own.sum(axis=0) @ self._context_weights + theirs.sum(axis=0) @ self._ad_weights
        active = [np.maximum(_PATH[:, None] * first + self._first_bias, 0)]
        for weights in self._layers:
            active.append(np.maximum(active[-1] @ weights, 0))
        base, slopes = (
            float(active[-1][0, :-1] @ self._output + self._output_bias),
            self._last_slope,
        )
        for weights in self._layers[::-1]:
            slopes = (slopes * (active.pop() > 0)) @ weights.T
        slope = (slopes * (active.pop() > 0))[1:].mean(axis=0)
        return base, own @ (self._context_weights @ slope), theirs @ (self._ad_weights @ slope)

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
    if active.size * weights.shape[1] >= _WORTH_SKIPPING and len(ones) > _MANY:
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
