"""The wide part of a snapshot, laid out for quick look-ups."""

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_short
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import (
    ID,
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    cross_halves,
    single_buckets,
)
from adbandit.model.snapshot import WideWeights
from adbandit.ranking.ad_cache import AdParts


class WideScorer:
    """Results are complex, mean + variance x 1j, so that one gather fetches both."""

    def __init__(self, weights: WideWeights) -> None:
        self.bayesian = weights.bayesian
        self._bits = weights.bits
        self._scales = np.array(weights.scales, np.float32, order="C")
        self._table = np.full((1 + self.bayesian) << self._bits, 1j * self.bayesian, np.complex64)
        self._table[weights.buckets] = weights.means + 1j * weights.variances

    def context_singles(self, items: Array) -> complex:
        return _sum_singles(self._table, (1 << self._bits) - 1, self._scales[0], items)

    def context_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[0])

    def ad_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[:, 0])

    def ad_singles(self, ads: Tokens) -> Array:
        sizes = self._scales[:, 0].take(ads.items["field"]) * ads.items["value"]
        return _sum_own(self._table.take(single_buckets(ads.items, self._bits)), sizes, ads.starts)

    def cross_terms(self, context: Array, ad: Array) -> Floats:
        """(context tokens, ad tokens): the means."""
        buckets = single_buckets(context, self._bits)[:, None] ^ cross_halves(ad, self._bits)
        sizes = self._scales[ad["field"], context["field"][:, None]]
        means: Floats = self._table[buckets].real * sizes * np.outer(context["value"], ad["value"])
        return means

    def crossed(self, ads: Tokens) -> tuple[Ints, Floats, Ints]:
        """The `tokens`, `values` and `widths` of `AdParts`."""
        chosen = ads.crossed_places(MOST_CROSSED_AD)
        items, widths = ads.items.take(chosen), np.bincount(ads.rows[chosen], minlength=len(ads))
        used = np.arange(MOST_CROSSED_AD) < widths[:, None]
        tokens, values = np.zeros(used.shape, np.int64), np.zeros(used.shape, np.float32)
        tokens[used] = cross_halves(items, self._bits) << 16 | items["field"]
        values[used] = items["value"]
        return tokens, values, widths

    def crosses(self, context: Array, ads: AdParts) -> Floats:
        """Of each ad's crosses with the context: rows of means, variances, and the id's share."""
        if len(context) > MOST_CROSSED_CONTEXT:
            context = context.compress(context["crossed"])
            if len(context) > MOST_CROSSED_CONTEXT:
                context = context.take(context["field"].argsort(kind="stable"))
            context = context[:MOST_CROSSED_CONTEXT]
            context.flags.writeable = False  # as it came, or the loop would be compiled again
        weights = self._table, (1 << self._bits) - 1, self._scales
        return _sum_crosses(*weights, context, ads.tokens, ads.values, ads.widths)

    def _singles(self, items: Array, scales: Floats) -> Array:
        size = scales.take(items["field"]) * items["value"]
        found: Array = self._table.take(single_buckets(items, self._bits))
        found *= size
        found.imag *= size
        return found


@compiled_short
def _sum_singles(table: Array, mask: int, scales: Floats, items: Array) -> complex:
    mean = variance = 0.0
    for item in items:
        if item["field"] >= len(scales):  # compiled code checks no index by itself
            raise IndexError("a feature's field has no prior")
        found, size = table[item["key"] & mask], scales[item["field"]] * item["value"]
        mean, variance = mean + size * found.real, variance + size * size * found.imag
    return complex(mean, variance)


@compiled_short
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
def _sum_crosses(
    table: Array,
    mask: int,
    scales: Floats,
    context: Array,
    tokens: Ints,
    values: Floats,
    widths: Ints,
) -> Floats:
    buckets, count = np.empty(len(context), np.uint32), 0
    sizes = np.empty((len(scales), len(context)), np.float32)
    for item in context:
        if item["crossed"]:
            buckets[count] = item["key"] & mask
            for field in range(len(scales)):
                sizes[field, count] = scales[field, item["field"]] * item["value"]
            count += 1
    sums = np.zeros((3, len(widths)), np.float32)
    for ad in range(len(widths)):
        for place in range(widths[ad]):
            half, own = np.uint32(tokens[ad, place] >> 16), np.uint16(tokens[ad, place])
            mean = variance = np.float32(0)
            for i in range(count):  # no branches, so that the cache misses overlap
                found, size = table[np.uint32(buckets[i] ^ half)], sizes[own, i]
                mean, variance = mean + size * found.real, variance + size * size * found.imag
            variance *= values[ad, place] * values[ad, place]
            sums[0, ad] += mean * values[ad, place]
            sums[1, ad] += variance
            if own == ID:
                sums[2, ad] += variance
    return sums
