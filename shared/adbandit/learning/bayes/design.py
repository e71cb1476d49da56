"""Rows as a sparse matrix: each single feature, and each cross (docs/model.md, 1).

The same ads come again and again, so the matrix is kept as a product. A term is one context token
with one ad. It stands for the token's own weight and its crosses with that ad's tokens; the
constant token stands for the ad's own weights too. A row is a sum of terms, which rows share.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from adbandit.arrays import Array, Floats, Ints
from adbandit.compiled import compiled
from adbandit.features import Tokens
from adbandit.features.tokens import MOST_CROSSED_AD, MOST_CROSSED_CONTEXT, MOST_FIELDS
from adbandit.learning.rows import Rows

Arrays: TypeAlias = tuple[Array, ...]
_MIXER = 0x2545F4914F6CDD1D


class Matrix:
    """(rows, terms) x (terms, columns), never multiplied out."""

    def __init__(self, rows: csr_array, terms: csr_array) -> None:
        self.rows, self.terms = rows, terms
        self._transposed = rows.T, terms.T

    def by_row(self, weights: Floats) -> Floats:
        """matrix @ weights"""
        sums: Floats = self.rows @ (self.terms @ weights)
        return sums

    def by_column(self, weights: Floats) -> Floats:
        """weights @ matrix"""
        rows, terms = self._transposed
        sums: Floats = terms @ (rows @ weights)
        return sums

    @cached_property
    def squared(self) -> "Matrix":
        """Entry by entry."""
        factors = self.rows, self.terms
        return Matrix(*[csr_array((m.data**2, m.indices, m.indptr), m.shape) for m in factors])


@dataclass(frozen=True)
class Design:
    rows: csr_array
    """(rows, terms)"""
    starts: Ints
    """Term i is the entries `starts[i]:starts[i + 1]` of the arrays below."""
    buckets: Ints
    groups: Ints
    """ad field x MOST_FIELDS + context field. The weights of a group share one prior."""
    values: Floats

    @classmethod
    def of(cls, rows: Rows, bits: int) -> "Design":
        contexts, ads, sizes = sides(rows)
        most = int(sizes.sum())
        count = len(rows.contexts.items)
        # NumPy's large arrays are quicker to fill than numba's, as it asks for huge pages.
        picks, starts = np.empty(count, np.int32), np.zeros(count + 1, np.int32)
        entries: Arrays = tuple(np.empty(most, kind) for kind in ("i4", "i4", "f4"))
        known = np.full(1 << (3 * count // 2).bit_length(), -1, np.int32), np.empty(count, np.int64)
        terms = _factor(contexts, ads, bits, entries, (picks, starts, *known))
        matrix = csr_array((contexts[4], picks, contexts[0]), (len(rows), terms))
        return cls(matrix, starts[: terms + 1], *(column[: starts[terms]] for column in entries))

    @property
    def size(self) -> int:
        """How many numbers it holds, which is also what a product with it costs."""
        return int(self.rows.nnz) + len(self.buckets)

    def constants(self) -> Ints:
        """For each row, the entry that is its bias. The next one is its ad's id."""
        entries: Ints = self.starts.take(self.rows.indices.take(self.rows.indptr[:-1]))
        return entries

    def matrix(self, scales: Floats, places: Ints) -> Matrix:
        """`scales` are by group, and `places` has each entry's column."""
        data, shape = scales.take(self.groups), (len(self.starts) - 1, int(places.max()) + 1)
        data *= self.values
        return Matrix(self.rows, csr_array((data, places, self.starts), shape))


def sides(rows: Rows) -> tuple[Arrays, Arrays, Ints]:
    """The tokens of contexts and ads as plain arrays, and how many entries each row has."""
    contexts, crossed = _side(rows.contexts, MOST_CROSSED_CONTEXT)
    ads, ad_crossed = _side(rows.ads, MOST_CROSSED_AD)
    return contexts, ads, rows.contexts.sizes + rows.ads.sizes + crossed * ad_crossed


def _side(tokens: Tokens, most: int) -> tuple[Arrays, Ints]:
    """Starts, keys, fields, whether crossed, and values; and how many of each row are crossed."""
    starts, size = tokens.starts.astype(np.int32), len(tokens.items)
    columns = tuple(np.empty(size, kind) for kind in ("u4", "u2", "?", "f4"))
    return (starts, *columns), _unpack(starts, tokens.items.view(np.uint32), most, columns)


@compiled
def _unpack(starts: Ints, words: Array, most: int, columns: Arrays) -> Ints:
    """As in `Tokens.crossed_places`, a row with too many crosses those of its first fields."""
    (keys, fields, crossed, values), floats = columns, words.view(np.float32)
    for i in range(len(keys)):
        keys[i], fields[i], values[i] = words[3 * i], words[3 * i + 1] & 0xFFFF, floats[3 * i + 2]
        crossed[i] = words[3 * i + 1] >> 16 != 0
    counts, by_field = np.zeros(len(starts) - 1, np.int64), np.zeros(MOST_FIELDS, np.int64)
    for row in range(len(counts)):
        span = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        for i in span:
            counts[row] += crossed[i]
        if counts[row] > most:
            for i in span:
                by_field[fields[i]] += crossed[i]
            last, room = 0, most
            while by_field[last] < room:
                last, room = last + 1, room - by_field[last]
            for i in span:
                by_field[fields[i]] = 0
                room -= crossed[i] & (fields[i] == last)
                crossed[i] &= (fields[i] < last) | ((fields[i] == last) & (room >= 0))
            counts[row] = most
    return counts


@compiled
def _factor(contexts: Arrays, ads: Arrays, bits: int, entries: Arrays, into: Arrays) -> int:
    """Finds the term of each context token, and lists new terms. Returns how many there are."""
    (starts, keys, fields, crossed, _), (picks, ends, known, hashes) = contexts, into
    ad_starts, ad_keys, ad_fields, ad_crossed, ad_values = ads
    (buckets, groups, values), low, size = entries, (1 << bits) - 1, 0
    ad_bits, mask, terms = ad_values.view(np.uint32), len(known) - 1, 0
    for row in range(len(starts) - 1):
        ad = 0
        for j in range(ad_starts[row], ad_starts[row + 1]):
            ad = _mixed(ad + ad_keys[j] + (np.int64(ad_bits[j]) << 32) + ad_fields[j])
        for i in range(starts[row], starts[row + 1]):
            with_ad = i == starts[row] or crossed[i]
            term = _mixed(keys[i] + (np.int64(fields[i]) << 32) + ad * with_ad)
            place = term & mask
            while known[place] >= 0 and hashes[known[place]] != term:
                place = (place + 1) & mask
            if known[place] < 0:
                buckets[size], groups[size], values[size] = keys[i] & low, fields[i], 1
                # The constant's key and field are 0, so it gives the ad's single features.
                half, size = (keys[i] & low) | (0 if i == starts[row] else low + 1), size + 1
                for j in range(ad_starts[row], ad_starts[row + 1] if with_ad else 0):
                    if i == starts[row] or ad_crossed[j]:
                        buckets[size], values[size] = half ^ (ad_keys[j] & low), ad_values[j]
                        groups[size], size = ad_fields[j] * MOST_FIELDS + fields[i], size + 1
                known[place], hashes[terms], ends[terms + 1] = terms, term, size
                terms += 1
            picks[i] = known[place]
    return terms


@compiled
def _mixed(number: int) -> int:
    number = (number ^ ((number >> 32) & 0xFFFFFFFF)) * _MIXER
    return number ^ ((number >> 32) & 0xFFFFFFFF)
