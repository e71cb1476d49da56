"""Clicks that await their conversion, or a retraction. The log may not keep them that long."""

import zlib
from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np

from adbandit.arrays import Array, Ints
from adbandit.checkpoint import State
from adbandit.joining.index import Index
from adbandit.outcomes import COUNTS, Outcomes

MOST_BYTES = 256 * 2**20
_CHUNK = 64  # clicks are compressed together, and leave together
_RECALLED_BYTES = 16 * 2**20  # at a time

WAITING, TRIED, SKIPPED = range(3)
UNDECIDED = -1
_KEPT = {"key": "<i8", "time": "<f8", "position": "<i4", "unit": "i1", "limited": "i1"}
_KEPT |= {"learnt": "?", "trusted": "?"}
CLICK = np.dtype(
    [
        *_KEPT.items(),
        ("clicked", "<f8"),
        ("retracted", "?"),
        ("charged", "?"),  # by the caller, before any conversion
        *[("dismissals", "i1"), ("priced", "i1"), ("revenue", "<f8")],  # as the window had them
        ("trial", "i1"),
        ("tracked", "i1"),
        ("delay", "<f4"),  # NaN until it converts; the rest is what the conversion added
        *[("value", "<f8"), ("price", "<f8"), ("more_priced", "i1"), ("more_revenue", "<f8")],
    ]
)
_PACKED: dict[str, type] = dict.fromkeys(("request_id", "ad_id", "user_id", "arm", "split"), object)
_PACKED |= {"context": object, "ad": object, "user": np.uint64, "slot": int}
_PACKED |= {"named": bool, "randomized": bool, "propensity": float, "bid": float, "price": float}


class Clicks:
    """`rows` are in the order in which they came; a click's place is its index there."""

    def __init__(self) -> None:
        self.rows = self._room = np.zeros(0, CLICK)
        self.first = 1
        """The number of the oldest, among all there have been."""
        self._index = Index()
        self._chunks: deque[bytes] = deque()
        self._tail: list[bytes] = []
        self._bytes = 0

    def find(self, keys: Ints) -> Ints:
        """Their places; negative for one that is not here."""
        return self._index.find(keys, self.first) - self.first

    def add(self, rows: Outcomes) -> None:
        start, stop = len(self.rows), len(self.rows) + len(rows)
        if stop > len(self._room):
            self._room = np.concatenate([self.rows, np.zeros(len(rows) + stop // 4, CLICK)])
        self.rows = self._room[:stop]
        new = self.rows[start:]
        for name in _KEPT:
            new[name] = getattr(rows, name)
        new["delay"], new["tracked"] = np.nan, UNDECIDED
        self._index.add(rows.key, self.first + np.arange(start, stop), self.first)
        columns = [getattr(rows, name).tolist() for name in _PACKED]
        for packed in map(msgspec.msgpack.encode, zip(*columns, strict=True)):
            self._tail.append(packed)
            if len(self._tail) == _CHUNK:
                self._chunks.append(zlib.compress(msgspec.msgpack.encode(self._tail), 1))
                self._bytes, self._tail = self._bytes + len(self._chunks[-1]), []

    def recall(self, places: Ints) -> Iterator[tuple[Outcomes, slice]]:
        """With no counts, and a part of `places` at a time. Those are in order."""
        found: list[list[object]] = []
        size, start, chunks = 0, 0, list(self._chunks) if len(places) else []
        borders = np.flatnonzero(np.diff(places // _CHUNK, prepend=-1, append=-1)).tolist()
        for first, stop in pairwise(borders):
            number, packed = places.item(first) // _CHUNK, self._tail
            if number < len(chunks):
                packed = msgspec.msgpack.decode(zlib.decompress(chunks[number]))
            wanted = [packed[place % _CHUNK] for place in places[first:stop].tolist()]
            found += map(msgspec.msgpack.decode, wanted)
            if (size := size + sum(map(len, wanted))) >= _RECALLED_BYTES or stop == len(places):
                yield self._outcomes(self.rows[places[start:stop]], found), slice(start, stop)
                found, size, start = [], 0, stop

    def leaving(self, cutoff: float) -> int:
        """How many of the oldest were clicked before this time, or do not fit."""
        count, size = 0, self._bytes + self.rows.nbytes
        for chunk in self._chunks:
            if size <= MOST_BYTES and self.rows["clicked"][count : count + _CHUNK].max() >= cutoff:
                break
            count, size = count + _CHUNK, size - len(chunk) - _CHUNK * CLICK.itemsize
        return count

    def drop(self, count: int) -> None:
        self.rows, self._room, self.first = (
            self.rows[count:],
            self._room[count:],
            self.first + count,
        )
        self._bytes -= sum(len(self._chunks.popleft()) for _ in range(count // _CHUNK))

    def state(self) -> State:
        packed = msgspec.msgpack.encode((list(self._chunks), self._tail))
        arrays = {"rows": self.rows.view(np.uint8), "packed": np.frombuffer(packed, np.uint8)}
        return arrays | {"first": self.first}

    def restore(self, state: State) -> None:
        self.rows = self._room = state["rows"].view(CLICK)
        chunks, self._tail = msgspec.msgpack.decode(state["packed"].data)
        self._chunks, self._bytes, self.first = deque(chunks), sum(map(len, chunks)), state["first"]
        self._index.add(self.rows["key"], self.first + np.arange(len(self.rows)), self.first)

    @staticmethod
    def _outcomes(rows: Array, packed: list[list[object]]) -> Outcomes:
        columns = zip(_PACKED.items(), zip(*packed, strict=True), strict=True)
        known: dict[str, Array] = {name: np.array(values, kind) for (name, kind), values in columns}
        known |= {name: rows[name].copy() for name in _KEPT}
        known["heard"] = rows["clicked"].copy()
        known |= dict.fromkeys((*COUNTS, "ctr", "uncertainty"), np.zeros(len(rows)))
        known |= dict.fromkeys(("request", "place"), np.zeros(len(rows), np.int64))
        return Outcomes(**known, offers=np.full(len(rows), None), tracked=rows["tracked"] > 0)
