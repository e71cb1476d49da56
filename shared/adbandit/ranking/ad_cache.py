"""The part of a score that depends on the ad alone, kept from one request to the next."""

import threading
from collections.abc import Callable, Hashable, Sequence
from itertools import islice, repeat
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.model.features import Tokens

CAPACITY = 200_000
_EVICTED = 1 / 16  # at a time, so that finding the least used costs little for each
_MOST_TOKEN_BYTES = 64 * 2**20


class _Described(Protocol):
    features: msgspec.Raw


def ad_keys(ids: Sequence[str], ads: Sequence[_Described]) -> list[int]:
    """One number for an id with its features' JSON: a pair would be slower to look up."""
    return list(map(xxh3_64_intdigest, [ad.features for ad in ads], map(hash, ids)))


class AdParts(NamedTuple):
    """One row for each ad. Crossed tokens are padded with the value 0."""

    id_keys: Ints
    singles: Array
    """(ads, models): the ad's own wide features, as mean + variance x 1j."""
    noise_rows: Ints
    noise_variances: Floats
    """Those two are (ads, models) as well."""
    tokens: Ints
    """Each crossed token's `cross_halves`, with its field in 16 further bits."""
    values: Floats
    widths: Ints
    embedded: Floats


class TokenCache:
    """Ads that were validated and encoded. It outlives a model whose successor encodes alike."""

    def __init__(self) -> None:
        self._tokens: dict[Hashable, bytes] = {}
        self._size = 0

    def get(self, keys: Sequence[Hashable], encode: Callable[[list[int]], list[bytes]]) -> Tokens:
        rows = [self._tokens.get(key, b"") for key in keys]
        if missing := [i for i, row in enumerate(rows) if not row]:
            if self._size > _MOST_TOKEN_BYTES or len(self._tokens) > CAPACITY:
                older = list(self._tokens.items())
                self._tokens = dict(islice(older, len(older) // 4 + 1, None))
                self._size = sum(map(len, list(self._tokens.values())))
            for i, row in zip(missing, encode(missing), strict=True):
                rows[i] = self._tokens[keys[i]] = row
                self._size += len(row)
        return Tokens.from_rows(rows)

    def known(self, keys: Sequence[Hashable]) -> dict[Hashable, bytes]:
        return {key: row for key in keys if (row := self._tokens.get(key))}


class AdCache:
    """When it is full, the ads that were asked for least lately make room."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, int] = {}
        self._keys: list[Hashable] = []
        self._free: list[int] = []
        self._store: AdParts | None = None
        self._used, self._calls = np.zeros(CAPACITY, np.int64), 0
        """For each row, the last call that asked for it."""
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._rows)

    def keys(self) -> list[Hashable]:
        """Of those that a request has asked for."""
        with self._lock:
            return [self._keys[row] for row in np.flatnonzero(self._used > 0).tolist()]

    def get(
        self, keys: Sequence[Hashable], compute: Callable[[list[int]], AdParts], asked: bool = True
    ) -> AdParts:
        """`keys` are distinct; `compute` is given the indices of those that are missing."""
        with self._lock:
            self._calls += asked
            rows = np.fromiter(map(self._rows.get, keys, repeat(-1)), np.intp, len(keys))
            if self._store is None or rows.min() < 0:
                missing = np.flatnonzero(rows < 0).tolist()
                parts = compute(missing)
                self._used[rows[rows >= 0]] = self._calls + 1  # so that these stay
                rows[missing] = self._add([keys[i] for i in missing], parts)
            self._used[rows] = self._calls * asked
            assert self._store is not None
            return AdParts._make([column.take(rows, axis=0) for column in self._store])

    def _add(self, keys: list[Hashable], parts: AdParts) -> list[int]:
        store, start = self._store, len(self._keys)
        if start + len(keys) <= CAPACITY:
            rows = list(range(start, start + len(keys)))
            self._keys += keys
        else:
            rows = self._reuse(keys)
        if store is None or len(self._keys) > len(store.id_keys):
            size = min(4 * len(self._keys), CAPACITY)
            larger = AdParts._make(np.empty((size, *new.shape[1:]), new.dtype) for new in parts)
            for column, old in zip(larger, store or (), strict=False):
                column[:start] = old[:start]
            self._store = store = larger
        index = np.array(rows)
        for column, new in zip(store, parts, strict=True):
            column[index] = new
        self._rows.update(zip(keys, rows, strict=True))
        return rows

    def _reuse(self, keys: list[Hashable]) -> list[int]:
        if len(self._free) < len(keys):
            self._free += range(len(self._keys), CAPACITY)
            self._keys += [None] * (CAPACITY - len(self._keys))
            self._used[self._free] = -1
            count = max(int(_EVICTED * CAPACITY), len(keys))
            self._free = np.argpartition(self._used, count - 1)[:count].tolist()
            for row in self._free:
                if self._used[row] >= 0:
                    del self._rows[self._keys[row]]
            self._used[self._free] = -1
        rows, self._free[-len(keys) :] = self._free[-len(keys) :], []
        for row, key in zip(rows, keys, strict=True):
            self._keys[row] = key
        return rows
