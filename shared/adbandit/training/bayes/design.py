"""The design matrix: a row's single features and crosses, as hash buckets (docs/model.md, 1)."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import prefetch_at
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.record_lanes import LANES
from adbandit.model.features.tokens import MOST_CROSSED_AD, MOST_CROSSED_CONTEXT, MOST_FIELDS
from adbandit.training.bayes.weights import Arrays
from adbandit.training.rows import Rows

_BLOCK = 1 << 15  # entries, which stay in the cache until they are used
_AHEAD = 512  # tokens
_FIELD_BITS = MOST_FIELDS.bit_length()


def blocks(rows: Rows, scales: Floats, bits: int, size: int = _BLOCK) -> Iterator[Arrays]:
    """Equation 1, for whole rows of about `size` entries at a time. Each overwrites the last.

    A block has the rows' numbers, where each row's entries start, and their buckets, groups and x.
    """
    most = len(rows.contexts.items) + len(rows.ads.items)
    widest = rows.contexts.sizes.max(initial=0) + rows.ads.sizes.max(initial=0)
    crosses, first = MOST_CROSSED_CONTEXT * MOST_CROSSED_AD, 0
    room = min(size + widest + crosses, most + len(rows) * crosses)
    # Unsigned indices spare compiled loops the test for negative ones.
    starts = np.zeros(len(rows) + 1, np.uint64)
    entries = tuple(np.empty(room + LANES, kind) for kind in (np.uint32, np.uint32, np.float32))
    scratch = tuple(np.empty(widest, kind) for kind in (np.uint32, np.uint32, np.int32))
    sides = rows.contexts.arrays, rows.ads.arrays
    while first < len(rows):
        count = _expand(*sides, first, size, scales, bits, starts, entries, scratch)
        entries[0][starts[count] :][:LANES] = 0  # the filter reads a little past the end
        own = (column[: starts[count]] for column in entries)
        yield np.arange(first, first + count), starts[: count + 1], *own
        first += count


def sizes(rows: Rows) -> Ints:
    """How many entries each row has."""
    contexts, ads = (
        np.minimum(np.add.reduceat(side.items["crossed"], side.starts[:-1], dtype=int), most)
        for side, most in ((rows.contexts, MOST_CROSSED_CONTEXT), (rows.ads, MOST_CROSSED_AD))
    )
    return np.asarray(rows.contexts.sizes + rows.ads.sizes + contexts * ads)


def new_groups(rows: Rows, scales: Floats) -> Ints:
    """Those of these rows' groups that have no scale yet."""
    (contexts, left), (ads, right) = (_fields(side.arrays[0]) for side in (rows.contexts, rows.ads))
    crosses = np.add.outer(right * MOST_FIELDS, left).ravel()
    if scales[np.concatenate([contexts, ads * MOST_FIELDS, crosses])].all():  # as is usual
        return np.zeros(0, np.int32)
    idle = np.zeros(len(scales), bool)
    for *_, groups, values in blocks(rows, scales, 0):
        idle[groups[values == 0]] = True
    found = np.flatnonzero(idle).astype(np.int32)
    return np.asarray(found[scales[found] == 0])


def matrix(rows: Rows, scales: Floats, bits: int) -> tuple[Ints, csr_array]:
    """The buckets that occur, and the rows' x with a column for each of those."""
    _, starts, buckets, _, values = next(blocks(rows, scales, bits, int(sizes(rows).sum())))
    used, columns = np.unique(buckets.astype(np.int32), return_inverse=True)
    return used, csr_array((values, columns, starts.astype(int)), dtype=float)


def _fields(items: Array) -> tuple[Ints, Ints]:
    """Those that occur, and those that are crossed."""
    _mark_fields(items, found := np.zeros((MOST_FIELDS, 2), bool))
    return np.flatnonzero(found.any(axis=1)), np.flatnonzero(found[:, 1])


@compiled
def _mark_fields(items: Array, found: Array) -> None:
    for i, token in enumerate(items):
        prefetch_at(items, i + _AHEAD)
        found[token["field"], 1 if token["crossed"] else 0] = True


@compiled
def _expand(
    contexts: Arrays,
    ads: Arrays,
    first: int,
    wanted: int,
    scales: Floats,
    bits: int,
    starts: Array,
    entries: Arrays,
    scratch: Arrays,
) -> int:
    """Writes rows from the `first` on, until it has `wanted` entries. Returns how many rows."""
    (items, borders), (ad_items, ad_borders), (buckets, groups, values) = contexts, ads, entries
    left, right, fields = scratch
    low, size, one, count = (1 << bits) - 1, np.uint64(0), np.uint64(1), 0
    for row in range(first, len(borders) - 1):
        context = items[borders[row] : borders[row + 1]]
        ad = ad_items[ad_borders[row] : ad_borders[row + 1]]
        for tokens, unit in ((context, 1), (ad, MOST_FIELDS)):
            for token in tokens:
                buckets[size], groups[size] = token["key"] & low, token["field"] * unit
                values[size], size = token["value"], size + one
        crossed = _crossed(ad, MOST_CROSSED_AD, right, fields)
        partners = _crossed(context, MOST_CROSSED_CONTEXT, left, fields) if crossed else 0
        for j in range(crossed):
            k = starts[count] + np.uint64(len(context)) + right[j]
            bucket, group, value = buckets[k] ^ (low + 1), groups[k], values[k]
            for i in range(partners):
                k = starts[count] + left[i]
                buckets[size], groups[size] = buckets[k] ^ bucket, groups[k] + group
                values[size], size = values[k] * value, size + one
        count += 1
        starts[count] = size
        if size >= wanted:
            break
    for k in range(size):
        values[k] *= scales[groups[k]]
    return count


@compiled_step
def _crossed(tokens: Array, most: int, places: Array, fields: Array) -> int:
    """As `Tokens.crossed_places`, for one row. It fills `places`, and returns how many it has."""
    count = np.uint64(0)
    for place, token in enumerate(tokens):
        places[count], fields[count] = place, token["field"]
        count += np.uint64(token["crossed"] != 0)
    if count <= most:
        return int(np.int64(count))
    last, room = 0, most  # the last field that has a place, found bit by bit; and how many it has
    for bit in range(_FIELD_BITS - 1, -1, -1):
        bound, below = np.int32(last | 1 << bit), np.int32(0)
        for i in range(count):
            below = np.int32(below + (fields[i] < bound))
        if below < most:
            last, room = int(bound), most - int(below)
    kept = np.uint64(0)
    for i in range(count):
        places[kept] = places[i]
        kept += np.uint64((fields[i] < last) | ((fields[i] == last) & (room > 0)))
        room -= fields[i] == last
    return most
