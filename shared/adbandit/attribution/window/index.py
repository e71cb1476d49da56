"""A compact hash table from 64-bit keys to addresses in the window. Old addresses expire."""

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled

_FULLEST, _ROOM = 0.8, 1.8  # about 30 bytes a key, and few probes


class Index:
    """An address under `oldest`, which is at least 1, is as good as gone."""

    def __init__(self) -> None:
        self._table, self._filled = np.zeros((1024, 2), np.int64), 0
        """Rows of key and address, by open addressing."""

    def add(self, keys: Ints, addresses: Ints, oldest: int) -> Array:
        """The first address of a key stays. Returns which keys were new."""
        if self._filled + len(keys) > _FULLEST * len(self._table):
            old = self._table
            self._filled = int(np.count_nonzero(old[:, 1] >= oldest))
            self._table = np.zeros((int(_ROOM * (self._filled + len(keys))) + 1024, 2), np.int64)
            _insert(self._table, old, oldest)
        self._filled += len(keys)
        return _insert(self._table, np.column_stack([keys, addresses]), oldest)

    def find(self, keys: Ints, oldest: int) -> Ints:
        """Their addresses, or 0."""
        return _find(self._table, np.ascontiguousarray(keys), oldest)


@compiled
def _place(index: Array, key: int) -> int:
    place = (key >> 1) % len(index)
    while index[place, 1] and index[place, 0] != key:
        place = place + 1 if place + 1 < len(index) else 0
    return place


@compiled
def _insert(index: Array, entries: Array, oldest: int) -> Array:
    added = np.zeros(len(entries), np.bool_)
    for i in range(len(entries)):
        key, address = entries[i, 0], entries[i, 1]
        if address >= oldest:
            place = _place(index, key)
            if index[place, 1] < oldest:
                index[place, 0], index[place, 1], added[i] = key, address, True
    return added


@compiled
def _find(index: Array, keys: Ints, oldest: int) -> Ints:
    addresses = np.zeros(len(keys), np.int64)
    for i in range(len(keys)):
        address = index[_place(index, keys[i]), 1]
        addresses[i] = address if address >= oldest else 0
    return addresses
