"""The wide part of a snapshot, laid out for quick look-ups."""

from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.features import Tokens
from adbandit.features.tokens import (
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    cross_halves,
    single_buckets,
)
from adbandit.ranking.ad_cache import AdParts
from adbandit.snapshot import WideWeights

_ONES = np.ones(MOST_CROSSED_CONTEXT, np.float32)


class Crosses(NamedTuple):
    """Those of one context with some ads. Models with the same tokens share them."""

    context: Array
    buckets: Ints
    """(context tokens, distinct ad tokens): NumPy is quick only along a long last axis."""
    fields: Ints
    places: Ints
    """(ads, tokens): each one's place among the distinct ones."""
    values: Floats
    squares: Floats


class WideScorer:
    """Results are complex, mean + variance x 1j, so that one gather fetches both."""

    def __init__(self, weights: WideWeights) -> None:
        self.bayesian = weights.bayesian
        self._bits = weights.bits
        self._scales, self._by_context = weights.scales, weights.scales.T.copy()
        self._table = np.full((1 + self.bayesian) << self._bits, 1j * self.bayesian, np.complex64)
        self._table[weights.buckets] = weights.means + 1j * weights.variances

    def context_singles(self, items: Array) -> complex:
        size = self._scales[0].take(items["field"]) * items["value"]
        found = self._table.take(items["key"] & ((1 << self._bits) - 1))
        return complex(size @ found.real, (size * size) @ found.imag)

    def context_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[0])

    def ad_terms(self, items: Array) -> Array:
        return self._singles(items, self._scales[:, 0])

    def ad_singles(self, ads: Tokens) -> Array:
        return ads.sum_rows(self.ad_terms(ads.items))

    def cross_terms(self, context: Array, ad: Array) -> Floats:
        """(context tokens, ad tokens): the means."""
        buckets = single_buckets(context, self._bits)[:, None] ^ cross_halves(ad, self._bits)
        sizes = self._by_context[context["field"][:, None], ad["field"]]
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

    def lay_out(self, context: Array, ads: AdParts) -> Crosses:
        items = context.compress(context["crossed"])
        if len(items) > MOST_CROSSED_CONTEXT:
            items = items[np.argsort(items["field"], kind="stable")[:MOST_CROSSED_CONTEXT]]
        width = max(ads.widths.tolist())
        # Ads share most of their tokens, so each is crossed once.
        tokens, places = _distinct(ads.tokens[:, :width])
        buckets = single_buckets(items, self._bits)[:, None] ^ (tokens >> 16)
        values = ads.values[:, :width]
        return Crosses(items, buckets, tokens & 0xFFFF, places, values, values * values)

    def crosses(self, crosses: Crosses) -> tuple[Floats, Floats]:
        """The mean and variance of each ad's crosses with the context's tokens."""
        items, buckets, fields, places, values, squares = crosses
        found, ones = self._table.take(buckets), _ONES[: len(items)]
        by_field = self._by_context.take(items["field"], axis=0) * items["value"][:, None]
        size = by_field.take(fields, axis=1)
        means = (ones @ (size * found.real)).take(places)
        size *= size
        size *= found.imag
        return np.vecdot(means, values), np.vecdot((ones @ size).take(places), squares)

    def _singles(self, items: Array, scales: Floats) -> Array:
        size = scales.take(items["field"]) * items["value"]
        found: Array = self._table.take(single_buckets(items, self._bits))
        found *= size
        found.imag *= size
        return found


def _distinct(tokens: Ints) -> tuple[Ints, Ints]:
    """As `np.unique` with its inverse, and several times quicker, for fewer than 2^16 tokens."""
    packed = (tokens << 16).ravel()
    packed |= np.arange(len(packed))
    packed.sort()
    ordered, first = packed >> 16, np.ones(len(packed), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    places = np.empty(len(packed), np.intp)
    places[packed & 0xFFFF] = first.cumsum() - 1
    return ordered.compress(first), places.reshape(tokens.shape)
