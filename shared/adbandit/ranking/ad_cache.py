"""The part of a score that depends on the ad alone, kept from one request to the next."""

import threading
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import MOST_CROSSED_AD
from adbandit.ranking.index import Index, hashes

CAPACITY = 200_000
_EVICTED = 1 / 16  # at a time, so that finding the least used costs little for each
_MOST_TOKEN_BYTES = 64 * 2**20

AD = np.dtype(
    [
        ("id_key", "i8"),
        ("ahead", "f8"),  # its future auctions
        ("singles", "c8", 2),  # its own features' mean + variance x 1j, for clicks and conversions
        ("width", "i8"),  # how many of its tokens are crossed
        ("tokens", "i8", MOST_CROSSED_AD),  # their `cross_halves`, with the field in 16 more bits
        ("values", "f4", MOST_CROSSED_AD),
    ]
)
"""What the wide part needs of an ad, in one piece of memory."""


class _Described(Protocol):
    features: msgspec.Raw


def ad_keys(ids: Sequence[str] | Ints, ads: Sequence[_Described]) -> Ints:
    """One number for an id, or its `hashes`, with its features' JSON."""
    digests = b"".join(map(xxh3_64_digest, [ad.features for ad in ads]))
    return hashes(ids) ^ np.frombuffer(digests, np.int64)


class AdParts(NamedTuple):
    """One row for each ad."""

    records: Array
    """Of the type `AD`."""
    embedded: Floats


class TokenCache:
    """Ads that were validated and encoded. It outlives a model whose successor encodes alike."""

    def __init__(self) -> None:
        self._tokens: dict[int, bytes] = {}
        self._size = 0

    def get(self, keys: list[int], encode: Callable[[list[int]], list[bytes]]) -> Tokens:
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

    def known(self, keys: list[int]) -> dict[int, bytes]:
        return {key: row for key in keys if (row := self._tokens.get(key))}


class AdCache:
    """When it is full, the ads that were asked for least lately make room."""

    def __init__(self, width: int, expected: int = 0) -> None:
        """`width` is that of an embedding. Only `expected` rows take memory before use."""
        self._store = AdParts(np.empty(CAPACITY, AD), np.empty((CAPACITY, width), np.float32))
        self._index, self._keys = Index(), np.empty(CAPACITY, np.int64)
        self._free: range | list[int] = range(CAPACITY)
        self._used, self._calls = np.zeros(CAPACITY, np.int64), 0
        """For each row, the last call that asked for it."""
        self._lock = threading.Lock()
        # A fresh huge page can take milliseconds. Filling releases the GIL for that time.
        for column in (*self._store, self._keys, self._used):
            column[:expected].view(np.uint8).fill(0)

    def __len__(self) -> int:
        return len(self._index)

    def keys(self) -> Ints:
        """Of those that a request has asked for."""
        with self._lock:
            return self._keys[self._used > 0]

    def get(
        self, keys: Ints, compute: Callable[[list[int]], AdParts], asked: bool = True
    ) -> AdParts:
        """`keys` are distinct; `compute` is given the indices of those that are missing."""
        with self._lock:
            self._calls += asked
            rows, missing = self._index.find(keys)
            if len(missing):
                parts = compute(missing.tolist())
                self._used[rows[rows >= 0]] = self._calls + 1  # so that these stay
                rows[missing] = self._add(keys[missing], parts)
            self._used[rows] = self._calls * asked
            return AdParts(self._store.records.take(rows), self._store.embedded.take(rows, axis=0))

    def _add(self, keys: Ints, parts: AdParts) -> Ints:
        if len(self._free) < len(keys):
            self._evict(max(int(_EVICTED * CAPACITY), len(keys)))
        rows, self._free = np.array(self._free[: len(keys)]), self._free[len(keys) :]
        self._store.records.put(rows, parts.records)
        self._keys[rows], self._store.embedded[rows] = keys, parts.embedded
        self._index.add(keys, rows)
        return rows

    def _evict(self, count: int) -> None:
        """Until so many rows are free."""
        self._used[self._free] = -1
        free, kept = np.split(np.argpartition(self._used, count - 1), [count])
        self._used[free] = -1
        self._free, self._index = free.tolist(), Index()
        self._index.add(self._keys[kept], kept)
