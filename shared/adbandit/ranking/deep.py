"""The deep part of a snapshot: the bottom once for each ad, then all heads in one product."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.model.features import Tokens
from adbandit.model.snapshot import DeepWeights
from adbandit.ranking import layers
from adbandit.ranking.scores import HEADS, Heads

_PATH = np.append(0, np.arange(0.5, 32) / 32).astype(np.float32)  # no token, then up to all
_CHUNK = 64  # ads; keeps the work in the processor's cache


class Network(NamedTuple):
    """With one request's inputs."""

    scorer: "DeepScorer"
    context: Floats
    embedded: Floats

    def exact(self, heads: Heads, rows: Ints | None = None) -> Floats:
        """The network's part of the scores of these candidates, or of all."""
        ads = self.embedded if rows is None else self.embedded.take(rows, axis=0)
        if len(ads) <= _CHUNK:
            return self.scorer.score(self.context, ads, heads)
        chunks = (ads[start : start + _CHUNK] for start in range(0, len(ads), _CHUNK))
        return np.concatenate([self.scorer.score(self.context, one, heads) for one in chunks])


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
        self._no_deviations = self._deviations[:, :0].copy()
        self._constants = self._output_bias, float(deep.unlearnt_variance), float(strength**2)
        self.size = sum(weights.size for weights in deep.weights)

    def given(self, context: Array, embedded: Floats) -> Network:
        first = self._biases[0].copy()
        layers.add_context(self._embeddings, context, self._context_weights, first)
        return Network(self, first, embedded)

    def score(self, context_part: Floats, embedded: Floats, heads: Heads) -> Floats:
        deviations = self._deviations if heads is True else self._no_deviations
        part = np.zeros((len(embedded), HEADS + deviations.shape[1]), np.float32)
        output = self._output, self._variances, deviations, *self._constants
        layers.forward(self._weights, self._biases, context_part, *output, embedded, part)
        return part

    def tangent(self, context_part: Floats, embedded: Floats) -> Floats:
        """As `score`, with only the logits, on the tangent at the average ad. It costs two ads."""
        part = np.zeros((len(embedded), HEADS), np.float32)
        output = self._output, self._output_bias
        layers.tangent(self._weights, self._biases, context_part, *output, embedded, part)
        return part

    def attributions(self, context: Array, ad: Array) -> tuple[float, Floats, Floats]:
        """The logit with no token, and what each token adds to it: its integrated gradient."""
        own, theirs = (
            layers.embed(self._embeddings, *Tokens(items, np.arange(len(items) + 1)).arrays)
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

    def embed(self, ads: Tokens) -> Floats:
        return layers.embed(self._embeddings, *ads.arrays)
