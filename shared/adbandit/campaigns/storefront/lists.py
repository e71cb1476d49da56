"""The container of the catalogue's index. Python's own lists would take ten times the memory.

One thread writes. It calls `make_room` first, which may be slow but needs no lock.
"""

from typing import TypeAlias

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled, compiled_part, compiled_short

START, SIZE, ROOM = range(3)
View: TypeAlias = tuple[Ints, Array]


class Lists:
    """A list of numbers for each key, all in one array. Keys count from 0."""

    def __init__(self, dtype: type, keys: int = 0) -> None:
        self.view: View = np.zeros((keys, 3), np.int32), np.zeros(0, dtype)
        """The spans and the pool, for compiled readers: see `places`."""
        self._end = 0

    def make_room(self, keys: Ints, count: int = 0) -> None:
        """For one more member under each of these keys, and for `count` keys in all."""
        spans, pool = self.view
        spans = grown(spans, max(count, keys.max(initial=-1) + 1))
        distinct, more = np.unique(keys, return_counts=True)
        sizes = spans[distinct, SIZE] + more
        needed = 2 * int(sizes[sizes > spans[distinct, ROOM]].sum())
        if self._end + needed > len(pool):
            spans, live = spans.copy(), int(spans[:, ROOM].sum())
            larger = np.empty(3 * live // 2 + 2 * needed, pool.dtype)
            self._end, pool = _compact(spans, pool, larger), larger
        self.view = spans, pool

    def add(self, keys: Ints, values: Array) -> None:
        order = keys.argsort(kind="stable")
        self._end = _add(*self.view, self._end, keys[order].astype(np.int64), values[order])

    def clear(self, keys: Ints) -> None:
        self.view[0][keys, SIZE] = 0

    def remove(self, keys: Ints, unwanted: Array) -> None:
        """From these keys' lists, the members whose entry in `unwanted` is true."""
        _remove(*self.view, np.unique(keys).astype(np.int64), unwanted)

    def differ(self, keys: Ints, sizes: Ints, values: Array) -> Array:
        """Whether each key's list is another than its run of `values`."""
        unequal = self.sizes(keys) != sizes
        owners = np.arange(len(keys)).repeat(sizes)
        compared = ~unequal[owners]
        unequal[owners[compared][self.joined(keys[~unequal]) != values[compared]]] = True
        return np.asarray(unequal)

    def sizes(self, keys: Ints) -> Ints:
        return np.asarray(self.view[0][keys, SIZE])

    def joined(self, keys: Ints) -> Array:
        """These keys' lists, one after the other."""
        return _joined(self.view, keys.astype(np.int64, copy=False))


def grown(array: Array, length: int) -> Array:
    """With at least so many rows; the new ones are zero."""
    if length <= len(array):
        return array
    larger = np.zeros((length + length // 4, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@compiled_part
def places(spans: Ints, key: int) -> range:
    """Of the key's members in the pool. A slice would cost more than reading them."""
    return range(spans[key, START], spans[key, START] + spans[key, SIZE])


@compiled_short
def _joined(view: View, keys: Ints) -> Array:
    size = 0
    for key in keys:
        size += view[0][key, SIZE]
    found, end = np.empty(size, view[1].dtype), 0
    for key in keys:
        for place in places(view[0], key):
            found[end] = view[1][place]
            end += 1
    return found


@compiled_short
def _add(spans: Ints, pool: Array, end: int, keys: Ints, values: Array) -> int:
    """`keys` are in order. A list that is full moves to the `end`, which this returns."""
    first = 0
    while first < len(keys):
        key, last = keys[first], first
        while last < len(keys) and keys[last] == key:
            last += 1
        start, size = spans[key, START], spans[key, SIZE]
        if size + last - first > spans[key, ROOM]:
            for i in range(size):
                pool[end + i] = pool[start + i]
            spans[key, START], spans[key, ROOM] = end, size + size // 2 + last - first
            end += spans[key, ROOM]
        for i in range(first, last):
            pool[spans[key, START] + size + i - first] = values[i]
        spans[key, SIZE], first = size + last - first, last
    return end


@compiled_short
def _remove(spans: Ints, pool: Array, keys: Ints, unwanted: Array) -> None:
    for key in keys:
        start, kept = spans[key, START], 0
        for place in range(start, start + spans[key, SIZE]):
            pool[start + kept] = pool[place]
            kept += not unwanted[pool[place]]
        spans[key, SIZE] = kept


@compiled
def _compact(spans: Ints, pool: Array, into: Array) -> int:
    end = 0
    for key in range(len(spans)):
        for i in range(spans[key, SIZE]):
            into[end + i] = pool[spans[key, START] + i]
        spans[key, START] = end
        end += spans[key, ROOM]
    return end
