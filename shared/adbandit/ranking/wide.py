"""The wide parts of a snapshot, of clicks and of conversions, laid out for quick look-ups."""

from collections.abc import Sequence

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import prefetch
from adbandit.core.compiled import compiled, compiled_part, compiled_short
from adbandit.core.config import ArmSettings
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import (
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    cross_halves,
    single_buckets,
)
from adbandit.model.snapshot import START_LOGIT, WideWeights
from adbandit.ranking.exploration import CROSS_SHARE
from adbandit.ranking.scores import HEADS, HEADS_VARIANCE, LOGIT, OWN_VARIANCE, VARIANCE

_AHEAD = 96  # crosses, in which a weight can arrive from memory
_SEEN = 2048  # places for a chunk's distinct tokens; two that share one may be crossed again


class WideScorer:
    """Weights are complex, mean + variance x 1j. Both models read the same buckets, so theirs lie
    side by side, and one fetch from memory serves both. Unless named, the model is that of clicks.
    """

    def __init__(self, models: Sequence[WideWeights], arms: Sequence[ArmSettings]) -> None:
        self._bits, self._mask = models[0].bits, (1 << models[0].bits) - 1
        self.bayesian = [model.bayesian for model in models]
        self._scales = np.array([model.scales for model in models], np.float32, order="C")
        self._exploring = np.array([(arm.strength**2, arm.looks_ahead) for arm in arms], float)
        self._table = np.empty(((1 + any(self.bayesian)) << self._bits, len(models)), np.complex64)
        for column, model in enumerate(models):
            weights = (
                np.ascontiguousarray(one, np.float32) for one in (model.means, model.variances)
            )
            buckets = np.ascontiguousarray(model.buckets, np.int32)
            _lay_out(self._table, column, 1j * model.bayesian, buckets, *weights)

    def score(self, context: Array, ads: Array, tokens: Array, rows: Ints, models: int) -> Floats:
        """(models, rows, columns): the first so many models' parts, for rows of an `AdCache`."""
        crossed = context if any(self.bayesian[:models]) else context[:0]
        if len(crossed) > MOST_CROSSED_CONTEXT:
            row = Tokens(context, np.array([0, len(context)]))
            crossed = context.take(row.crossed_places(MOST_CROSSED_CONTEXT))
            crossed.flags.writeable = False  # as it came, or the loop would be compiled again
        weights = self._table, self._mask, self._scales
        parts = np.empty((models, len(rows), HEADS), np.float32)
        _score(*weights, context, crossed, ads, tokens, rows, self._exploring, parts)
        return parts

    def context_terms(self, items: Array, model: int = 0) -> Array:
        return self._singles(items, self._scales[model, 0], model)

    def ad_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[0, :, 0], 0)

    def ad_singles(self, ads: Tokens) -> Array:
        """(ads, models)"""
        return _sum_own(self._table, self._mask, self._scales, *ads.arrays)

    def cross_terms(self, context: Array, ad: Array) -> Floats:
        """(context tokens, ad tokens): the means."""
        buckets = single_buckets(context, self._bits)[:, None] ^ cross_halves(ad, self._bits)
        sizes = self._scales[0][ad["field"], context["field"][:, None]]
        values = np.outer(context["value"], ad["value"])
        means: Floats = self._table[buckets, 0].real * sizes * values
        return means

    def _singles(self, items: Array, scales: Floats, model: int) -> Array:
        size = scales.take(items["field"]) * items["value"]
        found: Array = self._table[single_buckets(items, self._bits), model]
        found *= size
        found.imag *= size
        return found


@compiled
def _lay_out(
    table: Array, column: int, prior: complex, buckets: Ints, means: Floats, variances: Floats
) -> None:
    """NumPy would take half as long again, with a copy of the weights and of their places."""
    if not len(buckets) == len(means) == len(variances):
        raise ValueError("its weights differ in number")
    for bucket in range(len(table)):
        table[bucket, column] = prior
    for i, bucket in enumerate(buckets):
        if not 0 <= bucket < len(table):
            raise IndexError("a weight lies outside its table")
        prefetch(table, buckets, i + _AHEAD)
        table[bucket, column] = complex(means[i], variances[i])


@compiled_short
def _sum_own(table: Array, mask: int, scales: Floats, items: Array, starts: Ints) -> Array:
    """An ad's weights are seen together, so their sum is better known than each (equation 20)."""
    buckets = np.empty(len(items), np.int64)
    for i, item in enumerate(items):
        if item["field"] >= scales.shape[1]:  # compiled code checks no index by itself
            raise IndexError("a feature's field has no prior")
        buckets[i] = item["key"] & mask
        prefetch(table, buckets, i)
    sums = np.empty((len(starts) - 1, len(scales)), np.complex64)
    for model in range(len(scales)):
        for ad in range(len(sums)):
            mean = together = apart = own = 0.0
            for i in range(starts[ad], starts[ad + 1]):
                size = scales[model, items[i]["field"], 0] * items[i]["value"]
                weight = table[buckets[i], model]
                mean += size * weight.real
                prior = np.float64(size) ** 2
                variance = prior * weight.imag
                if variance <= 0:
                    continue
                evidence = max(1 / variance - 1 / prior, 0.0)
                if i == starts[ad]:  # the id
                    own = evidence
                shared = min(evidence, own)
                share = shared / own if own else 0.0
                together += share / (1 / variance - shared)
                apart += (1 - share) * variance
            sums[ad, model] = complex(mean, apart + together / (1 + together * own))
    return sums


@compiled_short
def _score(
    table: Array,
    mask: int,
    scales: Floats,
    context: Array,
    crossed: Array,
    ads: Array,
    tokens: Array,
    rows: Ints,
    exploring: Floats,
    parts: Floats,
) -> None:
    """A row of `exploring` has a model's weight of the heads' variance, and if it looks ahead."""
    for item in context:
        if item["field"] >= scales.shape[2]:
            raise IndexError("a feature's field has no prior")
    models = len(parts)
    distinct, places = _distinct(ads, tokens, rows)
    crosses = _cross(table, mask, scales[:models], crossed, distinct)
    sums = _sum_crosses(crosses, places, ads, tokens, rows)
    for model in range(models):
        weight, looks_ahead = exploring[model, 0], exploring[model, 1]
        shared_mean, shared_variance = START_LOGIT, 0.0
        for item in context:
            found = table[item["key"] & mask, model]
            size = scales[model, 0, item["field"]] * item["value"]
            shared_mean += size * found.real
            shared_variance += size * size * found.imag
        for i, row in enumerate(rows):
            own, variance = ads[row]["singles"][model], sums[i, model, 1]
            parts[model, i, LOGIT] = shared_mean + own.real + sums[i, model, 0]
            parts[model, i, VARIANCE] = shared_variance + own.imag + variance
            # The crosses of its features are learnt from other ads, for free.
            of_id = crosses[places[i, 0], model, 1]
            explored = own.imag + (CROSS_SHARE * of_id if looks_ahead else variance)
            parts[model, i, OWN_VARIANCE] = explored if looks_ahead else own.imag
            parts[model, i, HEADS_VARIANCE] = weight * explored


@compiled_part
def _distinct(ads: Array, tokens: Array, rows: Ints) -> tuple[Ints, Ints]:
    """Ads share most of their tokens. Returns those, and where among them each ad's are.

    A token is its key, with its field in 16 more bits.
    """
    distinct, count = np.empty(len(rows) * MOST_CROSSED_AD + 1, np.int64), 0
    places, seen = np.empty((len(rows), MOST_CROSSED_AD), np.uint32), np.zeros(_SEEN, np.uint32)
    for i, row in enumerate(rows):
        start = ads[row]["start"]
        for j in range(ads[row]["width"]):
            item = tokens[np.uint64(start + j)]
            token, slot = np.int64(item["key"]) << 16 | item["field"], item["key"] & (_SEEN - 1)
            # Without a branch, which the processor would often guess wrong.
            distinct[np.uint32(count)] = token
            known = seen[np.uint32(slot)]
            places[i, j] = seen[np.uint32(slot)] = place = (
                known if distinct[known] == token else count
            )
            count += place == count
    return distinct[:count], places


@compiled_part
def _cross(table: Array, mask: int, scales: Floats, context: Array, tokens: Ints) -> Floats:
    """(tokens, 2, 2): the mean and variance of each one's crosses with the context.

    That is under the first model and the last, as a second sum costs next to nothing.
    """
    last, halves, count = np.uint32(len(scales) - 1), np.empty(len(context), np.uint32), 0
    sizes = np.empty((scales.shape[1], len(context), 4), np.float32)
    for item in context:
        if item["crossed"]:
            halves[count] = item["key"] & mask | mask + 1
            for field in range(len(sizes)):
                one = scales[0, field, item["field"]] * item["value"]
                other = scales[last, field, item["field"]] * item["value"]
                sizes[field, count, 0], sizes[field, count, 1] = one, one * one
                sizes[field, count, 2], sizes[field, count, 3] = other, other * other
            count += 1
    buckets = np.zeros(len(tokens) * count + _AHEAD, np.uint32)
    for place, token in enumerate(tokens):
        for i in range(count):
            buckets[np.uint64(place * count + i)] = halves[i] ^ token >> 16 & mask
    sums = np.empty((len(tokens), 2, 2), np.float32)
    for place, token in enumerate(tokens):
        a = b = c = d = np.float32(0)
        for i in range(count):
            at, own = place * count + i, np.uint16(token)
            prefetch(table, buckets, at + _AHEAD)
            one, other = table[buckets[np.uint64(at)], 0], table[buckets[np.uint64(at)], last]
            a, b = a + sizes[own, i, 0] * one.real, b + sizes[own, i, 1] * one.imag
            c, d = c + sizes[own, i, 2] * other.real, d + sizes[own, i, 3] * other.imag
        sums[place, 0, 0], sums[place, 0, 1], sums[place, 1, 0], sums[place, 1, 1] = a, b, c, d
    return sums


@compiled_part
def _sum_crosses(crosses: Floats, places: Ints, ads: Array, tokens: Array, rows: Ints) -> Floats:
    """As `_cross`, for each ad."""
    sums = np.empty((len(rows), 2, 2), np.float32)
    for i, row in enumerate(rows):
        a = b = c = d = np.float32(0)
        for j in range(ads[row]["width"]):
            place, value = places[i, j], tokens[np.uint64(ads[row]["start"] + j)]["value"]
            square = value * value
            a, b = a + crosses[place, 0, 0] * value, b + crosses[place, 0, 1] * square
            c, d = c + crosses[place, 1, 0] * value, d + crosses[place, 1, 1] * square
        sums[i, 0, 0], sums[i, 0, 1], sums[i, 1, 0], sums[i, 1, 1] = a, b, c, d
    return sums
