"""The part of a score that depends on the ad alone, kept from one request to the next.

An ad's tokens serve every version that encodes alike. What a version's weights make of them is
worked out when a request first asks that version for the ad, so a new version has nothing to fill.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import hashed_zeros, prefetch
from adbandit.core.compiled import compiled, compiled_part, compiled_short
from adbandit.core.lanes import LANES
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import ID, MOST_CROSSED_AD, TOKEN
from adbandit.ranking.index import Index, hashes

CAPACITY = 200_000
_TOKENS_AN_AD = 64  # on average, or fewer ads fit
_EVICTED = 1 / 16  # at a time, so that finding the least used costs little for each
_MOST_TOKEN_BYTES = 64 * 2**20

AD = np.dtype(
    [
        ("key", "i8"),
        ("used", "i8"),  # the last call that asked for it
        # Of its tokens: its id, then those that the wide part crosses, then the others.
        ("start", "i8"),
        ("size", "i4"),
        ("width", "i4"),  # how many of them the wide part crosses
        ("stamp", "i8"),  # of the scorer that gave it the next two, and its embedding
        ("ahead", "f8"),  # its future auctions
        ("singles", "c8", 2),  # its own features' mean + variance x 1j, for clicks and conversions
    ]
)
"""One line of the processor's cache."""


class _Described(Protocol):
    features: msgspec.Raw


def ad_keys(ids: Sequence[str] | Ints, ads: Sequence[_Described]) -> Ints:
    """One number for an id, or its `hashes`, with its features' JSON."""
    digests = b"".join(map(xxh3_64_digest, [ad.features for ad in ads]))
    return hashes(ids) ^ np.frombuffer(digests, np.int64)


class Weighed(NamedTuple):
    """What one version makes of some ads, with a row for each."""

    ahead: Floats
    singles: Array
    """A column for each model."""
    embedded: Floats


class Cached(NamedTuple):
    """A row for each ad."""

    rows: Ints
    """Of the cache's `ads`."""
    id_keys: Ints
    ahead: Floats
    embedded: Floats


class AdCache:
    """When it is full, the ads that were asked for least lately make room, and the others move.

    So hold its `lock` from `get` until the rows have been read.
    """

    def __init__(self, width: int, capacity: int | None = None) -> None:
        """`width` is that of an embedding."""
        capacity = capacity or CAPACITY
        self.width, self.lock = width, threading.Lock()
        self.ads = hashed_zeros(capacity, AD)
        self.tokens = hashed_zeros(capacity * _TOKENS_AN_AD, TOKEN)
        room = hashed_zeros(capacity * width + 1, np.dtype(np.float32))
        self._embedded = room[:-1].reshape(capacity, width)
        self._index, self._tokens_used, self._calls = Index(), 0, 0

    def __len__(self) -> int:
        return len(self._index)

    def get(
        self,
        keys: Ints,
        encode: Callable[[list[int]], tuple[Ints, Tokens]],
        weigh: Callable[[Tokens], Weighed],
        stamp: int,
    ) -> Cached:
        """`keys` are distinct, and `stamp` is above 0 and stands for `weigh`.

        `encode` is given the indices of missing ads. It returns their ids' keys, and other tokens.
        """
        self._calls += 1
        rows, missing = self._index.find(keys)
        if len(missing):
            ids, others = encode(missing.tolist())
            size = len(ids) + len(others.items)
            if len(self) + len(ids) > len(self.ads) or self._tokens_used + size > len(self.tokens):
                self.ads["used"][rows[rows >= 0]] = self._calls  # so that these stay
                self._make_room(len(ids), size)
                rows, _ = self._index.find(keys)
            rows[missing] = self._add(keys[missing], ids, others)
        count = len(rows)
        embedded = np.empty((count, self.width), np.float32)
        found = Cached(rows, np.empty(count, np.int64), np.empty(count), embedded)
        if len(missing) or not self._fill(found, stamp):
            stale = rows[self.ads["stamp"][rows] != stamp]
            weighed = weigh(Tokens(*_tokens_of(self.ads, self.tokens, stale)))
            _put(self.ads, self._embedded, stale, stamp, *weighed)
            self._fill(found, stamp)
        return found

    def _fill(self, found: Cached, stamp: int) -> bool:
        return _gather(self.ads, self.tokens, self._embedded, self._calls, stamp, *found)

    def _add(self, keys: Ints, ids: Ints, others: Tokens) -> Ints:
        rows, end = np.arange(len(self), len(self) + len(keys)), self._tokens_used
        new = keys, ids, *others.arrays
        self._tokens_used = _append(self.ads[len(self) :], self.tokens, end, self._calls, *new)
        self._index.add(keys, rows)
        return rows

    def _make_room(self, count: int, size: int) -> None:
        """For at least so many ads, with so many tokens in all."""
        ads = self.ads[: len(self)]
        most_ads = len(self.ads) - max(int(_EVICTED * len(self.ads)), count)
        most_tokens = len(self.tokens) - max(int(_EVICTED * len(self.tokens)), size)
        latest = np.argsort(-ads["used"])
        fitting = ads["size"][latest].cumsum().searchsorted(most_tokens, "right")
        asked = np.count_nonzero(ads["used"] == self._calls)
        kept = np.sort(latest[: max(min(most_ads, int(fitting)), int(asked))])
        self._tokens_used = _compact(self.ads, self.tokens, self._embedded, kept)
        self._index = Index()
        self._index.add(self.ads["key"][: len(kept)].copy(), np.arange(len(kept)))
        if (needed := self._tokens_used + size) > len(self.tokens):  # by this one call
            before, self.tokens = self.tokens, hashed_zeros(needed, TOKEN)
            self.tokens[: self._tokens_used] = before[: self._tokens_used]


@compiled_short
def _append(
    ads: Array,
    tokens: Array,
    end: int,
    call: int,
    keys: Ints,
    ids: Ints,
    items: Array,
    starts: Ints,
) -> int:
    """Fills the first of `ads`, and `tokens` from `end` on. Returns where those end now."""
    for i in range(len(keys)):
        ad, start, token = ads[i], end, tokens[end]
        ad["key"], ad["used"], ad["start"], ad["stamp"] = keys[i], call, start, 0
        token["key"], token["field"], token["crossed"], token["value"] = ids[i], ID, True, 1
        end += 1
        for place in range(starts[i], starts[i + 1]):
            if items[place]["crossed"]:
                tokens[end] = items[place]
                end += 1
        ad["width"] = min(end - start, MOST_CROSSED_AD)
        if end - start > MOST_CROSSED_AD:
            _first_fields_first(tokens[start + 1 : end], MOST_CROSSED_AD - 1)
        for place in range(starts[i], starts[i + 1]):
            if not items[place]["crossed"]:
                tokens[end] = items[place]
                end += 1
        ad["size"] = end - start
    return end


@compiled_part
def _first_fields_first(tokens: Array, count: int) -> None:
    """Sorts so many to the front: those that `Tokens.crossed_places` would keep."""
    held = np.empty(1, tokens.dtype)
    for i in range(1, len(tokens)):
        held[0], place = tokens[i], min(i, count)
        tokens[i] = tokens[place]
        while place and tokens[place - 1]["field"] > held[0]["field"]:
            tokens[place] = tokens[place - 1]
            place -= 1
        tokens[place] = held[0]


@compiled_short
def _gather(
    ads: Array,
    tokens: Array,
    embedded: Floats,
    call: int,
    stamp: int,
    rows: Ints,
    id_keys: Ints,
    ahead: Floats,
    own: Floats,
) -> bool:
    """Notes the call, and fills the last three. False if a row has another stamp."""
    starts, current = np.empty_like(rows), True
    for i, row in enumerate(rows):
        ad = ads[row]
        ad["used"], starts[i], ahead[i] = call, ad["start"], ad["ahead"]
        current &= ad["stamp"] == stamp
    for column in range(0, embedded.shape[1], LANES):
        columns = embedded[:, column:]
        for i in range(len(rows)):
            prefetch(columns, rows, i)
    for place in range(0, MOST_CROSSED_AD, 5):  # for the wide part; five tokens are about a line
        later = tokens[place:]
        for i in range(len(rows)):
            prefetch(later, starts, i)
    for i, row in enumerate(rows):
        id_keys[i] = tokens[starts[i]]["key"]
        for j in range(own.shape[1]):
            own[i, j] = embedded[np.uint64(row), j]
    return current


@compiled_short
def _tokens_of(ads: Array, tokens: Array, rows: Ints) -> tuple[Array, Ints]:
    starts = np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        starts[i + 1] = starts[i] + ads[row]["size"]
    items = np.empty(starts[-1], tokens.dtype)
    for i, row in enumerate(rows):
        for j in range(ads[row]["size"]):
            items[starts[i] + j] = tokens[ads[row]["start"] + j]
    return items, starts


@compiled_short
def _put(
    ads: Array, embedded: Floats, rows: Ints, stamp: int, ahead: Floats, singles: Array, own: Floats
) -> None:
    for i, row in enumerate(rows):
        ad = ads[row]
        ad["stamp"], ad["ahead"] = stamp, ahead[i]
        for model in range(singles.shape[1]):
            ad["singles"][model] = singles[i, model]
        for j in range(own.shape[1]):
            embedded[row, j] = own[i, j]


@compiled
def _compact(ads: Array, tokens: Array, embedded: Floats, kept: Ints) -> int:
    """Moves these rows, which are in order, to the front. Returns the number of their tokens."""
    end = 0
    for i, row in enumerate(kept):
        ads[i] = ads[row]
        for j in range(embedded.shape[1]):
            embedded[i, j] = embedded[np.uint64(row), j]
        start, ads[i]["start"] = ads[i]["start"], end
        for j in range(ads[i]["size"]):
            tokens[np.uint64(end + j)] = tokens[np.uint64(start + j)]
        end += ads[i]["size"]
    return end


class TokenCache:
    """Other tokens of ads: those that are compared with a context's."""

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
