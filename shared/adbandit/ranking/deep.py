"""The deep part of a snapshot: the bottom once for each ad, then all heads in one product."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.model.features import Tokens
from adbandit.model.snapshot import DeepWeights
from adbandit.ranking import layers
from adbandit.ranking.scores import Heads

_PATH = np.append(0, np.arange(0.5, 32) / 32).astype(np.float32)  # no token, then up to all
_CHUNK = 64  # ads; keeps the work in the processor's cache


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
    def __init__(
        self, deep: DeepWeights, heads: int, strength: float, rng: np.random.Generator
    ) -> None:
        """Raises ValueError if the layers do not fit, which compiled loops would not notice."""
        sizes = [2 * deep.embeddings.shape[1], *map(len, deep.biases)]
        if [weights.shape for weights in deep.weights] != list(pairwise(sizes)):
            raise ValueError("its layers differ in size")
        self._embeddings = np.ascontiguousarray(deep.embeddings, np.float32)
        # The first layer splits into a context part, once a request, and an ad part. Only the
        # ad's embedding is cached: fetching its product would take longer than repeating it.
        self._context_weights, of_ads = np.split(layers.padded(deep.weights[0], 1), 2)
        self._weights = of_ads, *(layers.padded(weights, 2) for weights in deep.weights[1:-1])
        self._biases = tuple(layers.padded(bias, 1) for bias in deep.biases[:-1])
        output, keep = deep.weights[-1][:, 0], 1 - deep.dropout
        self._output, self._output_bias = layers.padded(output, 1), float(deep.biases[-1][0])
        self._variances = self._output**2 * np.float32(deep.dropout / keep)

        masks = rng.random((len(output), heads)) < keep
        self._deviations = (output[:, None] * (masks / keep - 1) * strength).astype(np.float32)
        """(units, heads): how each head's output weights differ from those without dropout."""
        self._unlearnt_variance, self._strength = deep.unlearnt_variance, strength
        self.size = sum(weights.size for weights in deep.weights)

    def given(self, context: Array, embedded: Floats) -> Network:
        return Network(self, self.context_part(context), embedded)

    def score(self, context_part: Floats, embedded: Floats, heads: Heads) -> DeepPart:
        units = layers.last_units(self._weights, self._biases, context_part, embedded)
        mean, variance = layers.moments(units, self._output, self._output_bias, self._variances)
        deviations: Floats = variance * self._strength**2
        if heads is True:
            deviations = units[:, : len(self._deviations)] @ self._deviations
        return DeepPart(mean, variance + self._unlearnt_variance, deviations)

    def tangent(self, context_part: Floats, embedded: Floats) -> Floats:
        """Each ad's logit on the tangent at the average ad, at the cost of two ads."""
        found = layers.tangent(self._weights, self._biases, context_part, self._output, embedded)
        return found + self._output_bias

    def attributions(self, context: Array, ad: Array) -> tuple[float, Floats, Floats]:
        """The logit with no token, and what each token adds to it: its integrated gradient."""
        own, theirs = (
            layers.embed(self._embeddings, items, np.arange(len(items) + 1))
            for items in (context, ad)
        )
        of_ads, *later = self._weights
        first = own.sum(axis=0) @ self._context_weights + theirs.sum(axis=0) @ of_ads
        active = [np.maximum(_PATH[:, None] * first + self._biases[0], 0)]
        for weights, bias in zip(later, self._biases[1:], strict=True):
            active.append(np.maximum(active[-1] @ weights + bias, 0))
        base, slopes = float(active[-1][0] @ self._output) + self._output_bias, self._output
        for weights in later[::-1]:
            slopes = (slopes * (active.pop() > 0)) @ weights.T
        slope = (slopes * (active.pop() > 0))[1:].mean(axis=0)
        return base, own @ (self._context_weights @ slope), theirs @ (of_ads @ slope)

    def context_part(self, items: Array) -> Floats:
        embedded = layers.embed(self._embeddings, items, np.array([0, len(items)]))
        part: Floats = embedded[0].dot(self._context_weights) + self._biases[0]
        return part

    def embed(self, ads: Tokens) -> Floats:
        return layers.embed(self._embeddings, ads.items, ads.starts)
