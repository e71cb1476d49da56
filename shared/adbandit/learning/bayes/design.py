"""Rows as a sparse matrix: each single feature, and each cross of a context and an ad token.

The same ads come again and again, so the matrix is kept as a product. A term is one context token
with one ad. It stands for the token's own weight and its crosses with that ad's tokens; the
constant token stands for the ad's own weights too. A row is a sum of terms, which rows share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

from adbandit.arrays import Array, Floats, Ints
from adbandit.features import Tokens
from adbandit.features.tokens import (
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    MOST_FIELDS,
    TOKEN,
    cross_halves,
    single_slots,
    spans,
    starts_of,
)
from adbandit.learning.bayes.matrix import Matrix
from adbandit.learning.rows import Rows


@dataclass(frozen=True)
class Terms:
    """Term i is the entries `starts[i]:starts[i + 1]`."""

    keys: Array
    """Hashes, in ascending order."""
    starts: Ints
    columns: Ints
    groups: Ints
    """ad field x MOST_FIELDS + context field. The weights of a group share one prior."""
    values: Floats

    def take(self, terms: Ints) -> "Terms":
        sizes = np.diff(self.starts).take(terms)
        entries = spans(self.starts.take(terms), sizes)
        parts = self.columns.take(entries), self.groups.take(entries), self.values.take(entries)
        return Terms(self.keys.take(terms), starts_of(sizes), *parts)


@dataclass(frozen=True)
class Design:
    """Row i is the sum of `values` x `terms[picks]` over `starts[i]:starts[i + 1]`."""

    starts: Ints
    picks: Ints
    values: Floats
    terms: Terms

    @classmethod
    def of(cls, rows: Rows, bits: int) -> "Design":
        """Its columns are the slots of the wide table."""
        contexts, items = rows.contexts, rows.contexts.items
        crossed, constant = np.zeros((2, len(items)), bool)
        crossed[contexts.crossed_places(MOST_CROSSED_CONTEXT)] = True
        constant[contexts.starts[:-1]] = True
        keys = items["key"] | items["field"].astype(np.uint64) << 32
        keys += _hashes(rows.ads).take(contexts.rows) * (crossed | constant)
        keys, example, picks = _distinct(keys)
        owners = contexts.rows.take(example)
        singles = _Partners.of(rows.ads, owners, constant[example])
        crosses = _Partners.of(rows.ads.crossed(MOST_CROSSED_AD), owners, crossed[example])
        terms = _terms(keys, items.take(example), singles, crosses, bits)
        return cls(contexts.starts, picks, items["value"].copy(), terms)

    @classmethod
    def join(cls, parts: Sequence["Design"]) -> "Design":
        lists = [part.terms for part in parts]
        listed = Terms(
            np.concatenate([terms.keys for terms in lists]),
            _joined([terms.starts for terms in lists]),
            np.concatenate([terms.columns for terms in lists]),
            np.concatenate([terms.groups for terms in lists]),
            np.concatenate([terms.values for terms in lists]),
        )
        _, example, renumbered = _distinct(listed.keys)
        firsts = starts_of(np.array([len(terms.keys) for terms in lists]))
        return cls(
            _joined([part.starts for part in parts]),
            np.concatenate(
                [renumbered[i:].take(p.picks) for i, p in zip(firsts, parts, strict=False)]
            ),
            np.concatenate([part.values for part in parts]),
            listed.take(example),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def size(self) -> int:
        """How many numbers it holds, which is also what a product with it costs."""
        return len(self.picks) + len(self.terms.columns)

    def renumbered(self, columns: Ints) -> "Design":
        return replace(self, terms=replace(self.terms, columns=columns))

    def between(self, start: int, stop: int) -> "Design":
        low, high = self.starts[start], self.starts[stop]
        used = np.zeros(len(self.terms.keys), bool)
        used[self.picks[low:high]] = True
        return Design(
            self.starts[start : stop + 1] - low,
            (used.cumsum(dtype=np.int32) - 1).take(self.picks[low:high]),
            self.values[low:high],
            self.terms.take(used.nonzero()[0]),
        )

    def constants(self) -> Ints:
        """For each row, the entry of `terms` that is its bias. The next one is its ad's id."""
        return self.terms.starts.take(self.picks.take(self.starts[:-1]))

    def matrix(self, scales: Floats, width: int) -> Matrix:
        terms, count = self.terms, len(self.terms.keys)
        data = scales.take(terms.groups)
        data *= terms.values
        return Matrix(
            csr_array((self.values, self.picks, self.starts.astype(np.int32)), (len(self), count)),
            csr_array((data, terms.columns, terms.starts.astype(np.int32)), (count, width)),
        )


class _Partners(NamedTuple):
    """Ad tokens, and the run of them that belongs to each term."""

    items: Array
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, ads: Tokens, rows: Ints, wanted: Array) -> "_Partners":
        return cls(ads.items, ads.starts.take(rows), ads.sizes.take(rows) * wanted)


def _terms(keys: Array, tokens: Array, singles: _Partners, crosses: _Partners, bits: int) -> Terms:
    """Each term lists its context token, then the ad's single features or its crosses."""
    starts = starts_of(1 + singles.sizes + crosses.sizes)
    slots = single_slots(tokens, bits).astype(np.int32)
    columns, groups = (
        part.repeat(np.diff(starts)) for part in (slots, tokens["field"].astype(np.int32))
    )
    values = np.ones(starts[-1], np.float32)
    # The constant's slot and field are 0, so these formulas also give the single features.
    for ads, halves in ((singles, single_slots), (crosses, cross_halves)):
        places, partners = spans(starts[:-1] + 1, ads.sizes), spans(ads.starts, ads.sizes)
        columns[places] ^= halves(ads.items, bits).astype(np.int32).take(partners)
        groups[places] += (ads.items["field"].astype(np.int32) * MOST_FIELDS).take(partners)
        values[places] = ads.items["value"].copy().take(partners)
    return Terms(keys, starts, columns, groups, values)


def _hashes(ads: Tokens) -> Array:
    data, ends = ads.items.view(np.uint8).data, (ads.starts * TOKEN.itemsize).tolist()
    return np.array([xxh3_64_intdigest(data[a:b]) for a, b in pairwise(ends)], np.uint64)


def _distinct(keys: Array) -> tuple[Array, Ints, Ints]:
    """The distinct keys, a place where each one occurs, and which of them is in each place."""
    distinct, picks = np.unique(keys, return_inverse=True)  # `return_index` would sort slowly
    example = np.empty(len(distinct), np.int64)
    example[picks] = np.arange(len(keys))
    return distinct, example, picks.astype(np.int32)


def _joined(starts: Sequence[Ints]) -> Ints:
    return starts_of(np.concatenate([np.diff(part) for part in starts]))
