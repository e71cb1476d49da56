"""The design matrix: a row's single features and crosses, as hash buckets (docs/model.md, 1)."""

import numpy as np
from scipy.sparse import csr_array

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import MOST_CROSSED_AD, MOST_CROSSED_CONTEXT, MOST_FIELDS
from adbandit.training.bayes.weights import Arrays
from adbandit.training.rows import Rows


class Design:
    """Rows as the compiled loops take them. Their crosses are written out one row at a time."""

    def __init__(self, rows: Rows) -> None:
        self.contexts, crossed = _side(rows.contexts, MOST_CROSSED_CONTEXT)
        self.ads, ad_crossed = _side(rows.ads, MOST_CROSSED_AD)
        self.sizes = rows.contexts.sizes + rows.ads.sizes + crossed * ad_crossed
        self.entries = _entries(self.sizes.max(initial=0))
        """Room for the buckets, groups and values of one row."""

    def new_groups(self, scales: Floats) -> Ints:
        """Those of its groups that have no scale yet."""
        return np.array(sorted(_new_groups(self.contexts, self.ads, self.entries, scales)), "i4")

    def matrix(self, scales: Floats, bits: int) -> tuple[Ints, csr_array]:
        """The buckets that occur, and the rows' x with a column for each of those."""
        buckets, groups, values = entries = _entries(self.sizes.sum())
        _expand_all(self.contexts, self.ads, bits, entries)
        used, columns = np.unique(buckets, return_inverse=True)
        starts = np.concatenate([[0], self.sizes.cumsum()])
        return used, csr_array((values * scales[groups], columns, starts), dtype=float)


def _entries(size: int) -> Arrays:
    return tuple(np.empty(size, kind) for kind in (np.int32, np.int32, np.float32))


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
def expand(contexts: Arrays, ads: Arrays, row: int, bits: int, entries: Arrays) -> int:
    """Lists a row's buckets, groups and values (equation 1), and returns how many there are."""
    (starts, keys, fields, crossed, factors), (buckets, groups, values) = contexts, entries
    ad_starts, ad_keys, ad_fields, ad_crossed, ad_values = ads
    # Unsigned indices spare the test for negative ones.
    low, size, one = (1 << bits) - 1, np.uint64(0), np.uint64(1)
    for wanted in (True, False):  # the crossed tokens first, so that each ad token can sweep them
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            if crossed[i] == wanted:
                buckets[size], groups[size], values[size] = keys[i] & low, fields[i], factors[i]
                size += one
        if wanted:
            partners = size
    for j in range(np.uint64(ad_starts[row]), np.uint64(ad_starts[row + 1])):
        bucket, group, value = ad_keys[j] & low, ad_fields[j] * MOST_FIELDS, ad_values[j]
        buckets[size], groups[size], values[size] = bucket, group, value
        size += one
        if ad_crossed[j]:
            for i in range(partners):
                buckets[size + i] = buckets[i] ^ bucket ^ (low + 1)
                groups[size + i] = groups[i] + group
                values[size + i] = values[i] * value
            size += partners
    return int(size)


@compiled
def _expand_all(contexts: Arrays, ads: Arrays, bits: int, entries: Arrays) -> None:
    (buckets, groups, values), done = entries, 0
    for row in range(len(contexts[0]) - 1):
        done += expand(contexts, ads, row, bits, (buckets[done:], groups[done:], values[done:]))


@compiled
def _new_groups(contexts: Arrays, ads: Arrays, entries: Arrays, scales: Floats) -> set[int]:
    new = set()
    for row in range(len(contexts[0]) - 1):
        if not (row and _same_fields(contexts, row) and _same_fields(ads, row)):
            for group in entries[1][: expand(contexts, ads, row, 0, entries)]:
                if not scales[group]:
                    new.add(group)
    return new


@compiled
def _same_fields(side: Arrays, row: int) -> bool:
    """As in the row before."""
    starts, _, fields, crossed, _ = side
    size = starts[row + 1] - starts[row]
    same = size == starts[row] - starts[row - 1]
    for i in range(starts[row], starts[row + 1] if same else 0):
        same &= (fields[i] == fields[i - size]) & (crossed[i] == crossed[i - size])
    return bool(same)
