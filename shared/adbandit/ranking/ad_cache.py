"""The part of a score that depends on the ad alone, kept from one request to the next."""

import threading
from collections.abc import Callable, Hashable, Sequence
from itertools import repeat
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.arrays import Array, Floats, Ints
from adbandit.features import Tokens

CAPACITY = 20_000
_MOST_TOKEN_BYTES = 32 * 2**20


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
            if self._size > _MOST_TOKEN_BYTES or len(self._tokens) > 2 * CAPACITY:
                self._tokens, self._size = {}, 0
            for i, row in zip(missing, encode(missing), strict=True):
                rows[i] = self._tokens[keys[i]] = row
                self._size += len(row)
        return Tokens.from_rows(rows)

    def known(self, keys: Sequence[Hashable]) -> dict[Hashable, bytes]:
        return {key: row for key in keys if (row := self._tokens.get(key))}


class AdCache:
    """Bounded: when it is full it starts again, which costs less than tracking use."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, int] = {}
        self._store: AdParts | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._rows)

    def keys(self) -> list[Hashable]:
        with self._lock:
            return list(self._rows)

    def get(self, keys: Sequence[Hashable], compute: Callable[[list[int]], AdParts]) -> AdParts:
        """`keys` are distinct; `compute` is given the indices of those that are missing."""
        with self._lock:
            if len(self._rows) + len(keys) > CAPACITY:
                self._rows.clear()
            rows = list(map(self._rows.get, keys, repeat(-1)))
            if self._store is None or -1 in rows:
                missing = [i for i, row in enumerate(rows) if row < 0]
                parts = compute(missing)
                self._store = self._add(parts)
                for i in missing:
                    rows[i] = self._rows[keys[i]] = len(self._rows)
                if len(missing) == len(keys):
                    return parts
            index = np.fromiter(rows, np.intp, len(rows))
            return AdParts._make([column.take(index, axis=0) for column in self._store])

    def _add(self, parts: AdParts) -> AdParts:
        store, start = self._store, len(self._rows)
        end = start + len(parts.id_keys)
        if store is None or end > len(store.id_keys):
            size = min(4 * end, CAPACITY)
            larger = AdParts._make(np.empty((size, *new.shape[1:]), new.dtype) for new in parts)
            for column, old in zip(larger, store or (), strict=False):
                column[:start] = old[:start]
            store = larger
        for column, new in zip(store, parts, strict=True):
            column[start:end] = new
        return store
