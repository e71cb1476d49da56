"""Where the click window keeps its events: append-only segments, with an index by key.

It only copies a range of the log, so it is not saved: a restart reads that range again.
"""

import io
import struct
import tempfile
import weakref
from array import array
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from adbandit.attribution.window.index import Index
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import Unavailable
from adbandit.core.texts import SIZE_BITS, Texts, end_to_end

_OFFSET_BITS = 40  # an address is a segment's number, then an offset; 0 is none
_HEADER = struct.Struct("<Idd")  # a payload's size, and two times
_FIRST_READ = 2048  # enough for most payloads, which saves a second system call
Change: TypeAlias = Callable[[bytes, list[float]], bytes | None]
"""For a payload and its times, perhaps another of the same length."""


class Block(NamedTuple):
    """What a batch adds to a window: payloads of any size, and the entries of an array."""

    framed: Texts
    groups: Array
    entries: Array

    @classmethod
    def of(cls, payloads: Texts, times: Floats, groups: Ints, entries: Array) -> "Block":
        """Each payload has two `times`, and the group of its user."""
        headers = np.empty(len(payloads), [("size", "<u4"), ("times", "<f8", 2)])
        headers["size"], headers["times"] = payloads.sizes, times
        spans = end_to_end(np.full(len(headers), _HEADER.size))
        framed = payloads.after(Texts(headers.tobytes(), spans))
        return cls(framed, groups.astype(np.uint32), entries)


class _Segment:
    """Its file has no name, so no crash can leave it behind."""

    def __init__(self) -> None:
        self.stream: IO[bytes] = io.BytesIO()
        self.size, self._groups, self._offsets = 0, array("I"), array("q")
        """The last two are of its payloads."""

    def append(self, block: Block, folder: Path | None) -> None:
        """What it could write only in part is overwritten by the next."""
        if folder and isinstance(self.stream, io.BytesIO):
            folder.mkdir(parents=True, exist_ok=True)
            self.stream = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            weakref.finalize(self, self.stream.close)
        self.stream.seek(start := self.size)
        for part in (block.framed.data, block.entries.tobytes()):
            rest = memoryview(part)
            while rest:
                rest = rest[self.stream.write(rest) :]
        self.size = self.stream.tell()
        self._groups.frombytes(block.groups.tobytes())
        self._offsets.frombytes((start + (block.framed.spans >> SIZE_BITS)).tobytes())

    def rewrite(self, groups: Ints, change: Change) -> None:
        for i in np.flatnonzero(np.isin(self._groups, groups)).tolist():
            self.stream.seek(self._offsets[i])
            if payload := change(*_read(self.stream)):
                self.stream.seek(self._offsets[i] + _HEADER.size)
                self.stream.write(payload)


class Window:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder for its files, it keeps the segments in memory."""
        self._folder, self._segments, self._oldest = folder, deque([_Segment()]), 1
        self._index = Index()
        self._newest: tuple[int, Array] = 0, np.zeros(0)
        """The entries that were stored last, after the address of the first."""

    @property
    def end(self) -> int:
        """Whatever is stored from now on has at least this address."""
        return (self._oldest + len(self._segments) - 1) << _OFFSET_BITS | self._segments[-1].size

    def store(self, block: Block) -> tuple[Ints, Ints]:
        """Returns the addresses of its payloads and entries. A full disk changes nothing."""
        start, framed, entries = self.end, block.framed, block.entries
        try:
            self._segments[-1].append(block, self._folder)
        except OSError as error:
            raise Unavailable(f"cannot write the click window to {self._folder}: {error}") from None
        middle = start + len(framed.data)
        self._newest = middle, entries
        return start + (framed.spans >> SIZE_BITS), np.arange(middle, self.end, entries.itemsize)

    def entries(self, addresses: Ints, kind: np.dtype[Any]) -> Array:
        (first, newest), found = self._newest, np.empty(len(addresses), kind)
        if (near := addresses >= first).any():
            found[near] = newest[(addresses[near] - first) // kind.itemsize]
        far = [self._at(address).read(kind.itemsize) for address in addresses[~near].tolist()]
        found[~near] = np.frombuffer(b"".join(far), kind)
        return found

    def read(self, address: int) -> tuple[bytes, list[float]]:
        """A payload, and its times."""
        return _read(self._at(address))

    def rewrite(self, groups: Ints, change: Change) -> None:
        """The payloads of these groups of users."""
        for segment in self._segments:
            segment.rewrite(groups, change)

    def add(self, keys: Ints, addresses: Ints) -> Array:
        """The first address of a key stays. Returns which keys were new."""
        return self._index.add(keys, addresses, self._oldest << _OFFSET_BITS)

    def find(self, keys: Ints) -> Ints:
        """Their addresses; 0 for a key that is not in the window."""
        return self._index.find(keys, self._oldest << _OFFSET_BITS)

    def find_kin(self, keys: Ints, count: int) -> Ints:
        """As `Index.find_kin`."""
        return self._index.find_kin(keys, count, self._oldest << _OFFSET_BITS)

    def start_segment(self) -> None:
        self._segments.append(_Segment())

    def drop_segments(self, count: int) -> None:
        for _ in range(count):
            self._oldest += 1
            self._segments.popleft()

    def close(self) -> None:
        self.drop_segments(len(self._segments))

    def _at(self, address: int) -> IO[bytes]:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        stream = self._segments[number - self._oldest].stream
        stream.seek(offset)
        return stream


def _read(stream: IO[bytes]) -> tuple[bytes, list[float]]:
    data = stream.read(_FIRST_READ)
    size, *times = _HEADER.unpack_from(data)
    if (missing := _HEADER.size + size - len(data)) > 0:
        data += stream.read(missing)
    return data[_HEADER.size : _HEADER.size + size], times
