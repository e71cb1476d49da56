"""A compact hash table from 64-bit keys to addresses in the window. Old addresses expire."""

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.caches import AHEAD, hashed_zeros, prefetch
from adbandit.core.compiled import compiled, compiled_step

_FULLEST, _ROOM = 0.8, 1.8  # about 30 bytes a key, and few probes
_KIN = 7  # keys that differ only in these bits lie together
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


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
            size = int(_ROOM * (self._filled + len(keys))) + 1024
            self._table = hashed_zeros(2 * size, old.dtype).reshape(size, 2)
            _move(self._table, old, oldest)
        self._filled += len(keys)
        return _insert(self._table, np.array(keys), np.array(addresses), oldest)

    def find(self, keys: Ints, oldest: int) -> Ints:
        """Their addresses, or 0."""
        return _find(self._table, np.ascontiguousarray(keys), oldest)

    def find_kin(self, keys: Ints, count: int, oldest: int) -> Ints:
        """(count, keys): those of each key XOR 1, XOR 2 and so on, at the cost of one `find`."""
        assert count <= _KIN
        return _find_kin(self._table, np.array(keys), count, oldest)


@compiled_step
def _home(key: int, size: int) -> np.uint64:
    """Homes keep their order when the table grows, so it is then written from end to end."""
    return (np.uint64(key | _KIN) * _MIXER >> _HALF) * np.uint64(size) >> _HALF


@compiled_step
def _place(index: Array, key: int, place: np.uint64) -> np.uint64:
    while index[place, 1] and index[place, 0] != key:
        place = _after(index, place)
    return place


@compiled_step
def _after(index: Array, place: np.uint64) -> np.uint64:
    return place + np.uint64(1) if place < np.uint64(len(index) - 1) else np.uint64(0)


@compiled
def _homes(keys: Ints, size: int) -> Ints:
    homes = np.empty(len(keys), np.uint64)
    for i, key in enumerate(keys):
        homes[i] = _home(key, size)
    return homes


@compiled
def _move(index: Array, old: Array, oldest: int) -> None:
    for i in range(len(old)):
        if old[i, 1] >= oldest:
            place = _place(index, old[i, 0], _home(old[i, 0], len(index)))
            index[place, 0], index[place, 1] = old[i, 0], old[i, 1]


@compiled
def _insert(index: Array, keys: Ints, addresses: Ints, oldest: int) -> Array:
    added, homes = np.zeros(len(keys), np.bool_), _homes(keys, len(index))
    for i, key in enumerate(keys):
        prefetch(index, homes, i + AHEAD)
        place = _place(index, key, homes[i])
        if index[place, 1] < oldest <= addresses[i]:
            index[place, 0], index[place, 1], added[i] = key, addresses[i], True
    return added


@compiled
def _find(index: Array, keys: Ints, oldest: int) -> Ints:
    addresses, homes = np.zeros(len(keys), np.int64), _homes(keys, len(index))
    for i, key in enumerate(keys):
        prefetch(index, homes, i + AHEAD)
        address = index[_place(index, key, homes[i]), 1]
        addresses[i] = address if address >= oldest else 0
    return addresses


@compiled
def _find_kin(index: Array, keys: Ints, count: int, oldest: int) -> Ints:
    addresses, homes = np.zeros((count, len(keys)), np.int64), _homes(keys, len(index))
    for i, key in enumerate(keys):
        prefetch(index, homes, i + AHEAD)
        place = homes[i]
        while index[place, 1]:
            if 0 < index[place, 0] ^ key <= count and index[place, 1] >= oldest:
                addresses[(index[place, 0] ^ key) - 1, i] = index[place, 1]
            place = _after(index, place)
    return addresses
