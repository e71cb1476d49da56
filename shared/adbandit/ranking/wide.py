"""The wide part of a snapshot, laid out for quick look-ups."""

from collections.abc import Sequence

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled, compiled_part, compiled_short
from adbandit.core.config import ArmSettings
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import (
    ID,
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    cross_halves,
    single_buckets,
)
from adbandit.model.snapshot import START_LOGIT, WideWeights
from adbandit.ranking.exploration import CROSS_SHARE
from adbandit.ranking.scores import HEADS, HEADS_VARIANCE, LOGIT, OWN_VARIANCE, VARIANCE

_SEEN = 2048  # places for a chunk's distinct tokens; two that share one may be crossed again


def weights_table(models: Sequence[WideWeights]) -> Array:
    """(buckets, models). All read the same buckets, so the first fetches the others' weights."""
    buckets = max((1 + model.bayesian) << model.bits for model in models)
    table = np.empty((buckets, len(models)), np.complex64)
    for column, model in zip(table.T, models, strict=True):
        column.fill(1j * model.bayesian)
        column[model.buckets] = model.means + 1j * model.variances
    return table


class WideScorer:
    """Results are complex, mean + variance x 1j, so that one gather fetches both."""

    def __init__(self, weights: WideWeights, arm: ArmSettings, table: Array, column: int) -> None:
        """`column` is this model's in the `weights_table`, and among an ad's `singles`."""
        self.bayesian = weights.bayesian
        self._bits, self._mask, self._column = weights.bits, (1 << weights.bits) - 1, column
        self._scales = np.array(weights.scales, np.float32, order="C")
        self._table, self._own = table, table[:, column]
        self._exploring = arm.strength**2, arm.looks_ahead, CROSS_SHARE

    def score(self, context: Array, ads: Array) -> Floats:
        """This part of the scores of `AD`s."""
        crossed = context if self.bayesian else context[:0]
        if len(crossed) > MOST_CROSSED_CONTEXT:
            row = Tokens(context, np.array([0, len(context)]))
            crossed = context.take(row.crossed_places(MOST_CROSSED_CONTEXT))
            crossed.flags.writeable = False  # as it came, or the loop would be compiled again
        weights = self._table, self._mask, self._scales
        return _score(*weights, context, crossed, ads, self._column, *self._exploring)

    def context_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[0])

    def ad_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[:, 0])

    def ad_singles(self, ads: Tokens) -> Array:
        sizes = self._scales[:, 0].take(ads.items["field"]) * ads.items["value"]
        return _sum_own(self._own[single_buckets(ads.items, self._bits)], sizes, ads.starts)

    def cross_terms(self, context: Array, ad: Array) -> Floats:
        """(context tokens, ad tokens): the means."""
        buckets = single_buckets(context, self._bits)[:, None] ^ cross_halves(ad, self._bits)
        sizes = self._scales[ad["field"], context["field"][:, None]]
        means: Floats = self._own[buckets].real * sizes * np.outer(context["value"], ad["value"])
        return means

    def set_crossed(self, ads: Array, tokens: Tokens) -> None:
        """Gives these `AD`s their `tokens`, `values` and `width`."""
        chosen = tokens.crossed_places(MOST_CROSSED_AD)
        items = tokens.items.take(chosen)
        _append(ads, tokens.rows.take(chosen), cross_halves(items, self._bits), items)

    def _singles(self, items: Array, scales: Floats) -> Array:
        size = scales.take(items["field"]) * items["value"]
        found: Array = self._own[single_buckets(items, self._bits)]
        found *= size
        found.imag *= size
        return found


@compiled
def _append(ads: Array, rows: Ints, halves: Ints, items: Array) -> None:
    for i, item in enumerate(items):
        ad = ads[rows[i]]
        ad["tokens"][ad["width"]] = halves[i] << 16 | item["field"]
        ad["values"][ad["width"]] = item["value"]
        ad["width"] += 1


@compiled
def _sum_own(weights: Array, sizes: Floats, starts: Ints) -> Array:
    """An ad's weights are seen together, so their sum is better known than each (equation 20)."""
    sums = np.empty(len(starts) - 1, np.complex64)
    for ad in range(len(sums)):
        mean = together = apart = own = 0.0
        for i in range(starts[ad], starts[ad + 1]):
            mean += sizes[i] * weights[i].real
            prior = np.float64(sizes[i]) ** 2
            variance = prior * weights[i].imag
            if variance <= 0:
                continue
            evidence = max(1 / variance - 1 / prior, 0.0)
            if i == starts[ad]:  # the id
                own = evidence
            shared = min(evidence, own)
            share = shared / own if own else 0.0
            together += share / (1 / variance - shared)
            apart += (1 - share) * variance
        sums[ad] = complex(mean, apart + together / (1 + together * own))
    return sums


@compiled_short
def _score(
    table: Array,
    mask: int,
    scales: Floats,
    context: Array,
    crossed: Array,
    ads: Array,
    column: int,
    weight: float,
    looks_ahead: bool,
    id_share: float,
) -> Floats:
    """The heads' variance is `weight` times that which is worth exploring."""
    shared_mean, shared_variance = START_LOGIT, 0.0
    for item in context:
        if item["field"] >= scales.shape[1]:  # compiled code checks no index by itself
            raise IndexError("a feature's field has no prior")
        found, size = table[item["key"] & mask, column], scales[0, item["field"]] * item["value"]
        shared_mean += size * found.real
        shared_variance += size * size * found.imag
    tokens, places = _distinct(ads)
    crosses = _cross(table[:, column], mask, scales, crossed, tokens)
    part = np.empty((len(ads), HEADS), np.float32)
    for i, ad in enumerate(ads):
        mean = variance = of_id = np.float32(0)
        for j in range(ad["width"]):
            place, value = places[i, j], ad["values"][j]
            more = crosses[place, 1] * value * value
            mean, variance = mean + crosses[place, 0] * value, variance + more
            if np.uint16(tokens[place]) == ID:
                of_id += more
        own = ad["singles"][column]
        part[i, LOGIT] = shared_mean + own.real + mean
        part[i, VARIANCE] = shared_variance + own.imag + variance
        # The crosses of its features are learnt from other ads, for free.
        explored = own.imag + (id_share * of_id if looks_ahead else variance)
        part[i, OWN_VARIANCE] = explored if looks_ahead else own.imag
        part[i, HEADS_VARIANCE] = weight * explored
    return part


@compiled_part
def _distinct(ads: Array) -> tuple[Ints, Ints]:
    """Ads share most of their tokens. Returns those, and where among them each ad's are."""
    tokens, count = np.empty(len(ads) * MOST_CROSSED_AD, np.int64), 0
    places, seen = np.empty((len(ads), MOST_CROSSED_AD), np.uint32), np.zeros(_SEEN, np.uint32)
    for i, ad in enumerate(ads):
        for j in range(ad["width"]):
            token = ad["tokens"][j]
            slot = (token >> 16) & (_SEEN - 1)
            if not count or tokens[seen[slot]] != token:
                tokens[count], seen[slot] = token, count
                count += 1
            places[i, j] = seen[slot]
    return tokens[:count], places


@compiled_part
def _cross(table: Array, mask: int, scales: Floats, context: Array, tokens: Ints) -> Floats:
    """(tokens, 2): the mean and variance of each one's crosses with the context."""
    buckets, count = np.empty(len(context), np.uint32), 0
    sizes = np.empty((len(scales), len(context)), np.float32)
    for item in context:
        if item["crossed"]:
            buckets[count] = item["key"] & mask
            for field in range(len(scales)):
                sizes[field, count] = scales[field, item["field"]] * item["value"]
            count += 1
    weights = np.empty((len(tokens), count), np.complex64)
    for place, token in enumerate(tokens):  # a loop of its own, so that the cache misses overlap
        for i in range(count):
            weights[place, i] = table[np.uint32(buckets[i] ^ token >> 16)]
    sums = np.empty((len(tokens), 2), np.float32)
    for place, token in enumerate(tokens):
        mean = variance = np.float32(0)
        for i in range(count):
            found, size = weights[place, i], sizes[np.uint16(token), i]
            mean, variance = mean + size * found.real, variance + size * size * found.imag
        sums[place, 0], sums[place, 1] = mean, variance
    return sums
