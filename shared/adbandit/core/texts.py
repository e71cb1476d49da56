"""`Texts`: a column of strings that stay in the buffer in which they were read.

Most rows' ids and features are only ever hashed, and a Python object for each would cost more than
all that is done with it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeAlias, overload

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import LONGEST, distinct, short_hash

SIZE_BITS = 30
NONE = -1 << SIZE_BITS
"""The span of None. It has no bytes."""
_SIZE = (1 << SIZE_BITS) - 1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Texts:
    """It is read like a NumPy array of objects, each `str`, `bytes` or None."""

    data: bytes
    spans: Ints
    """Each row's start, and in the low `SIZE_BITS` its size. Rows may share bytes."""
    raw: bool = False
    """Its rows are `bytes`."""

    @classmethod
    def of(cls, values: "Column | Sequence[str | bytes | None]") -> "Texts":
        if isinstance(values, Texts):
            return values
        items: list[Any] = values.tolist() if isinstance(values, np.ndarray) else list(values)
        absent = [i for i, one in enumerate(items) if one is None] if None in items else []
        raw = isinstance(next((one for one in items if one is not None), ""), bytes)
        for i in absent:
            items[i] = b"" if raw else ""
        items = items if raw else list(map(str.encode, items))
        spans = end_to_end(np.fromiter(map(len, items), np.int64, len(items)))
        spans[absent] = NONE
        return cls(b"".join(items), spans, raw)

    def __len__(self) -> int:
        return len(self.spans)

    @overload
    def __getitem__(self, rows: int) -> Any: ...
    @overload
    def __getitem__(self, rows: Array | slice) -> "Texts": ...
    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self[np.array([rows])].tolist()[0]
        return Texts(self.data, self.spans[rows], self.raw)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        return np.fromiter(self.tolist(), object, len(self))

    def tolist(self) -> list[Any]:
        data, starts = self.data, self.spans >> SIZE_BITS
        pairs = zip(starts.tolist(), (starts + self.sizes).tolist(), strict=True)
        if self.raw:
            return [None if start < 0 else data[start:stop] for start, stop in pairs]
        return [None if start < 0 else data[start:stop].decode() for start, stop in pairs]

    @property
    def sizes(self) -> Ints:
        """In bytes."""
        return self.spans & _SIZE

    @property
    def present(self) -> Array:
        return np.asarray(self.spans != NONE)

    @property
    def arrays(self) -> tuple[Array, Ints]:
        """For compiled loops."""
        return np.frombuffer(self.data, np.uint8), np.array(self.spans)

    @cached_property
    def hashes(self) -> Ints:
        """`xxh3_64_intdigest` of each. None has that of an empty one."""
        found, sizes = _hashes(*self.arrays), self.sizes
        found[sizes == 0] = xxh3_64_intdigest(b"")
        if (long := sizes > LONGEST).any():
            firsts, owners = distinct(spans := self.spans[long])
            own = Texts(self.data, spans[firsts], raw=True)
            found[long] = np.fromiter(map(xxh3_64_intdigest, own), np.uint64, len(own))[owners]
        return found

    def fingerprints(self) -> Ints:
        """They tell rows apart, and are quicker than `hashes` where those are long."""
        return _hashes(*self.arrays)

    def equals(self, text: str) -> Array:
        return np.asarray(self.hashes == xxh3_64_intdigest(text.encode()))

    def among(self, texts: Iterable[str]) -> Array:
        return np.asarray(np.any([np.zeros(len(self), bool), *map(self.equals, texts)], axis=0))

    def begin(self, prefix: str) -> Array:
        """Which of them do so with this."""
        size = len(prefix.encode())
        heads = Texts(self.data, self.spans - (self.sizes - size).clip(min=0))
        return heads.equals(prefix)

    def lengths(self) -> Ints:
        """In characters."""
        return _lengths(*self.arrays)

    def groups(self) -> Iterator[tuple[str, Ints]]:
        """Each string, in their order, with the rows that have it."""
        firsts, owners = distinct(self.hashes)
        for number, name in sorted(enumerate(self[firsts]), key=lambda pair: pair[1]):
            yield name, np.flatnonzero(owners == number)

    def after(self, heads: "Texts") -> "Texts":
        """Each row with that row of `heads` before it."""
        spans = end_to_end(sizes := heads.sizes + self.sizes)
        data = np.empty(sizes.sum(), np.uint8)
        _copy(*heads.arrays, data, spans)
        _copy(*self.arrays, data, spans + (heads.sizes << SIZE_BITS))
        return Texts(data.tobytes(), spans, self.raw)

    def compact(self) -> "Texts":
        """In a buffer of its own, to be kept or sent. Neighbours go on sharing their bytes."""
        new = np.ones(len(self), bool)
        np.not_equal(self.spans[1:], self.spans[:-1], out=new[1:])
        own = self[new]
        if (size := own.sizes.sum()) >= len(self.data):
            return self
        data, spans = np.empty(size, np.uint8), end_to_end(own.sizes)
        _copy(*own.arrays, data, spans)
        spans[~own.present] = NONE
        return Texts(data.tobytes(), spans[new.cumsum() - 1], self.raw)


Column: TypeAlias = Texts | Array
"""The log's rows have `Texts`. Others may have arrays of objects, which `Texts.of` converts."""


def joined(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """By name, their columns end to end. Each buffer is copied once, whole."""
    texts = {name for table in tables for name, one in table.items() if isinstance(one, Texts)}
    parts = {name: [Texts.of(table[name]) for table in tables] for name in texts}
    buffers = {id(part.data): part.data for own in parts.values() for part in own}
    starts = dict(zip(buffers, accumulate(map(len, buffers.values()), initial=0), strict=False))
    data, found = b"".join(buffers.values()), {}
    for name, own in parts.items():
        spans = [one.spans + (starts[id(one.data)] << SIZE_BITS) * one.present for one in own]
        found[name] = Texts(data, np.concatenate(spans), any(one.raw for one in own))
    return found | {n: np.concatenate([one[n] for one in tables]) for n in tables[0].keys() - texts}


def end_to_end(sizes: Ints) -> Ints:
    """The spans of rows that follow each other."""
    return np.asarray((sizes.cumsum() - sizes) << SIZE_BITS | sizes)


@compiled_step
def bounds(span: int) -> tuple[int, int]:
    """Its start and its stop."""
    return span >> SIZE_BITS, (span >> SIZE_BITS) + (span & _SIZE)


@compiled
def _copy(data: Array, spans: Ints, into: Array, places: Ints) -> None:
    for i, span in enumerate(spans):
        source, target = np.uint64(span >> SIZE_BITS), np.uint64(places[i] >> SIZE_BITS)
        for j in range(np.uint64(span & _SIZE)):
            into[target + j] = data[source + j]


@compiled
def _lengths(data: Array, spans: Ints) -> Ints:
    found = np.zeros(len(spans), np.int64)
    for i, span in enumerate(spans):
        start, stop = bounds(span)
        for place in range(start, stop):
            found[i] += data[place] & 0xC0 != 0x80  # or else it goes on with a character
    return found


@compiled
def _hashes(data: Array, spans: Ints) -> Ints:
    """XXH3's only up to `LONGEST` bytes. A longer text's mixes those of its pieces."""
    found = np.zeros(len(spans), np.uint64)
    for i, span in enumerate(spans):
        if i and span == spans[i - 1]:
            found[i] = found[i - 1]
            continue
        start, stop = bounds(span)
        for at in range(start, stop, LONGEST):
            before = (found[i] ^ found[i] >> np.uint64(29)) * _MIXER
            found[i] = before + short_hash(data, at, min(stop - at, LONGEST))
    return found
