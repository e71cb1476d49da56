"""Where the click window keeps its events: append-only segments, with an index by key.

It only copies a range of the log, so it is not saved: a restart reads that range again.
"""

import io
import struct
import tempfile
import weakref
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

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


class _File:
    """It has no name, and goes when no window needs it any more."""

    def __init__(self, folder: Path | None) -> None:
        self.stream: IO[bytes] = io.BytesIO()
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            self.stream = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._size, self._groups, self._offsets = 0, array("I"), array("q")
        """The last two are of its payloads."""
        weakref.finalize(self, self.stream.close)

    def append(self, block: "Block") -> int:
        """Returns where. What it could write only in part is overwritten by the next."""
        self.stream.seek(start := self._size)
        for part in (block.framed.data, block.entries.tobytes()):
            rest = memoryview(part)
            while rest:
                rest = rest[self.stream.write(rest) :]
        self._size = self.stream.tell()
        self._groups.frombytes(block.groups.tobytes())
        self._offsets.frombytes((start + (block.framed.spans >> SIZE_BITS)).tobytes())
        return start

    def rewrite(self, groups: Ints, change: Change) -> None:
        for i in np.flatnonzero(np.isin(self._groups, groups)).tolist():
            self.stream.seek(self._offsets[i])
            if payload := change(*_read(self.stream)):
                self.stream.seek(self._offsets[i] + _HEADER.size)
                self.stream.write(payload)


class Block:
    """What a batch adds to a window: payloads of any size, and the entries of an array.

    The first window writes it. Those of the trainer's other arms read it from there.
    """

    def __init__(self, payloads: Texts, times: Floats, groups: Ints, entries: Array) -> None:
        """Each payload has two `times`, and the group of its user."""
        headers = np.empty(len(payloads), [("size", "<u4"), ("times", "<f8", 2)])
        headers["size"], headers["times"] = payloads.sizes, times
        spans = end_to_end(np.full(len(headers), _HEADER.size))
        self.framed = payloads.after(Texts(headers.tobytes(), spans))
        self.groups, self.entries = groups.astype(np.uint32), entries
        self.written: tuple[_File, int] | None = None


@dataclass
class _Segment:
    size: int = 0
    own: _File | None = None
    starts: list[int] = field(default_factory=list)
    places: list[tuple[_File, int]] = field(default_factory=list)
    """From each start on: the file, and how much further on the bytes lie in that."""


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
        segment, framed, entries = self._segments[-1], block.framed, block.entries
        try:
            if block.written is None:
                segment.own = own = segment.own or _File(self._folder)
                block.written = own, own.append(block)
        except OSError as error:
            raise Unavailable(f"cannot write the click window to {self._folder}: {error}") from None
        file, offset = block.written
        if (place := (file, offset - segment.size)) not in segment.places[-1:]:
            segment.starts.append(segment.size)
            segment.places.append(place)
        start, middle = self.end, self.end + len(framed.data)
        segment.size += len(framed.data) + entries.nbytes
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
        """The payloads of these groups of users, in all files that it keeps open.

        That includes what only another arm had stored there, which may since have let go of it.
        """
        for file in {file for segment in self._segments for file, _ in segment.places}:
            file.rewrite(groups, change)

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
        segment = self._segments[number - self._oldest]
        file, shift = segment.places[bisect_right(segment.starts, offset) - 1]
        file.stream.seek(offset + shift)
        return file.stream


def _read(stream: IO[bytes]) -> tuple[bytes, list[float]]:
    data = stream.read(_FIRST_READ)
    size, *times = _HEADER.unpack_from(data)
    if (missing := _HEADER.size + size - len(data)) > 0:
        data += stream.read(missing)
    return data[_HEADER.size : _HEADER.size + size], times
