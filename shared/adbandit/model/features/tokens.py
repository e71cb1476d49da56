"""A token is one hashed feature. This holds rows of them, and maps them to a model's buckets.

Stored models depend on every constant and formula here.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Ints

TOKEN = np.dtype([("key", "<u4"), ("field", "<u2"), ("crossed", "<u2"), ("value", "<f4")])
pack = struct.Struct("<IHHf").pack
KEY_MASK = 0xFFFFFFFF

# Every row starts with one token of field 0 or 1: a context with the constant, an ad with its id.
CONSTANT, ID, POSITION, OTHER = 0, 1, 1, 2
FIRST_NAMED_FIELD = 3
MOST_NAMES = 300  # later names share the field OTHER, so odd traffic cannot grow a model for ever
MOST_FIELDS = FIRST_NAMED_FIELD + 4 * MOST_NAMES

# These bound the cost of a wide request: at most 16 x 32 crosses for each candidate.
MOST_CROSSED_AD, MOST_CROSSED_CONTEXT = 16, 32


@dataclass(frozen=True)
class Tokens:
    """Rows of tokens; row i is `items[starts[i]:starts[i + 1]]`, and is never empty."""

    items: Array
    starts: Ints

    @classmethod
    def from_rows(cls, rows: Sequence[bytes]) -> "Tokens":
        sizes = np.fromiter(map(len, rows), np.int64, len(rows)) // TOKEN.itemsize
        return cls(np.frombuffer(b"".join(rows), TOKEN), starts_of(sizes))

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        items = np.frombuffer(b"".join(part.items.data for part in parts), TOKEN)
        return cls(items, starts_of(np.concatenate([part.sizes for part in parts])))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def rows(self) -> Ints:
        """The row of each token."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def arrays(self) -> tuple[Array, Ints]:
        """For compiled loops. The items are always read-only, or each would be compiled twice."""
        items = self.items.view()
        items.flags.writeable = False
        return items, self.starts

    def take(self, rows: Ints) -> "Tokens":
        sizes = self.sizes[rows]
        return Tokens(self.items.take(spans(self.starts[rows], sizes)), starts_of(sizes))

    def between(self, start: int, stop: int) -> "Tokens":
        starts = self.starts[start : stop + 1]
        return Tokens(self.items[starts[0] : starts[-1]], starts - starts[0])

    def extended(self, rows: Ints, items: Array) -> "Tokens":
        """With each of `items` at the end of its row. `rows` are in order."""
        sizes = self.sizes + np.bincount(rows, minlength=len(self))
        joined = np.insert(self.items.view("V12"), self.starts[rows + 1], items.view("V12"))
        return Tokens(joined.view(TOKEN), starts_of(sizes))

    def crossed_places(self, most: int | None = None) -> Ints:
        """Of the tokens that enter crosses and the deep part.

        A row with more than `most` keeps those of the first fields.
        """
        chosen: Ints = (self.items["crossed"] != 0).nonzero()[0]
        if most is not None and self.sizes.max(initial=0) > most:
            rows = self.rows[chosen]
            sizes = np.bincount(rows, minlength=len(self))
            if sizes.max() > most:
                order = np.lexsort((self.items["field"][chosen], rows))
                chosen = chosen[order[spans(np.zeros_like(sizes), sizes) < most]]
        return chosen


def key_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) & KEY_MASK


def starts_of(sizes: Ints) -> Ints:
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def spans(starts: Ints, sizes: Ints) -> Ints:
    """`range(start, start + size)` for each pair, end to end."""
    ends = sizes.cumsum()
    places: Ints = (starts + sizes - ends).repeat(sizes)
    places += np.arange(len(places))
    return places


def single_buckets(items: Array, bits: int) -> Ints:
    """Single features fill the first half of the wide table, where crosses cannot crowd them."""
    buckets: Ints = items["key"].astype(np.int64) & ((1 << bits) - 1)
    return buckets


def cross_halves(ad_items: Array, bits: int) -> Ints:
    """XOR one of these with a context token's `single_buckets` to get the bucket of their cross."""
    return single_buckets(ad_items, bits) | (1 << bits)
