"""A hash table from 64-bit keys to rows, asked for all of a request's ads at once."""

from collections.abc import Hashable, Sequence

import numpy as np

from adbandit.core.arrays import Ints
from adbandit.core.caches import prefetch
from adbandit.core.compiled import compiled_short

_NONE: Ints = np.zeros(0, np.int64)


def hashes(keys: Sequence[Hashable] | Ints) -> Ints:
    """They hold only within this process. An array is taken to be hashed already."""
    if isinstance(keys, np.ndarray):
        return keys
    return np.fromiter(map(hash, keys), np.int64, len(keys))


class Index:
    """A dict would miss the processor's cache four times for each key, one after the other."""

    def __init__(self) -> None:
        self._table = np.zeros((256, 2), np.int64)
        """Each key and its row + 1, at the first free place from the key's low bits."""
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Ints) -> tuple[Ints, Ints]:
        """Each key's row, or -1; and the indices of the keys that have none."""
        rows = np.empty(len(keys), np.int64)
        return rows, (rows < 0).nonzero()[0] if _find(self._table, keys, rows) else _NONE

    def add(self, keys: Ints, rows: Ints) -> None:
        self._count += len(keys)
        if 2 * self._count > len(self._table):
            old = self._table[self._table[:, 1] > 0]
            self._table = np.zeros((2 << self._count.bit_length(), 2), np.int64)
            _add(self._table, old[:, 0].copy(), old[:, 1] - 1)
        _add(self._table, keys, rows)


@compiled_short
def _find(table: Ints, keys: Ints, rows: Ints) -> int:
    """Returns how many have no row."""
    missing = 0
    for i in range(len(keys)):
        rows[i] = keys[i] & (len(table) - 1)
        prefetch(table, rows, i)
    for i, place in enumerate(rows):
        while table[place, 1] and table[place, 0] != keys[i]:
            place = (place + 1) & (len(table) - 1)
        rows[i] = table[place, 1] - 1
        missing += rows[i] < 0
    return missing


@compiled_short
def _add(table: Ints, keys: Ints, rows: Ints) -> None:
    for i in range(len(keys)):
        place = keys[i] & (len(table) - 1)
        while table[place, 1]:
            place = (place + 1) & (len(table) - 1)
        table[place, 0], table[place, 1] = keys[i], rows[i] + 1
