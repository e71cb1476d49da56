"""Where the click window keeps its events: append-only segments, with an index by key.

It only copies a range of the log, so it is not saved: a restart reads that range again.
"""

import io
import struct
import tempfile
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from adbandit.attribution.window.index import Index
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import Unavailable

_OFFSET_BITS = 40  # an address is a segment's number, then an offset; 0 is none
_HEADER = struct.Struct("<Idd")  # a payload's size, and two times
_FIRST_READ = 2048  # enough for most payloads, which saves a second system call


class Window:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder for its nameless files, it keeps the segments in memory."""
        self._folder = folder
        self._segments: deque[IO[bytes] | None] = deque([None])
        self._oldest, self._size = 1, 0
        self._index = Index()
        self._groups = deque([array("I")])
        self._addresses = deque([array("q")])
        """For each segment, its decisions' groups of users, and their addresses."""

    @property
    def end(self) -> int:
        """Whatever is stored from now on has at least this address."""
        return (self._oldest + len(self._segments) - 1) << _OFFSET_BITS | self._size

    def store(self, payloads: Sequence[bytes], times: Floats) -> Ints:
        """`times` is (payloads, 2). Returns their addresses. A full disk changes nothing."""
        sizes = list(map(len, payloads))
        headers = map(_HEADER.pack, sizes, *times.T.tolist())
        data = b"".join(chain.from_iterable(zip(headers, payloads, strict=True)))
        try:
            file = self._segments[-1] = self._segments[-1] or self._open()
            file.seek(self._size)
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            raise Unavailable(f"cannot write the click window to {self._folder}: {error}") from None
        lengths = np.array(sizes, np.int64) + _HEADER.size
        addresses: Ints = self.end + lengths.cumsum() - lengths
        self._size += len(data)
        return addresses

    def read(self, address: int) -> tuple[bytes, list[float]]:
        segment, offset = divmod(address, 1 << _OFFSET_BITS)
        file = self._segments[segment - self._oldest]
        assert file is not None
        file.seek(offset)
        data = file.read(_FIRST_READ)
        size, *times = _HEADER.unpack_from(data)
        if (missing := _HEADER.size + size - len(data)) > 0:
            data += file.read(missing)
        return data[_HEADER.size : _HEADER.size + size], times

    def overwrite(self, address: int, payload: bytes) -> None:
        """With one of the same length."""
        segment, offset = divmod(address, 1 << _OFFSET_BITS)
        file = self._segments[segment - self._oldest]
        assert file is not None
        file.seek(offset + _HEADER.size)
        file.write(payload)

    def note_users(self, groups: Ints, addresses: Ints) -> None:
        """Of payloads that were just stored."""
        self._groups[-1].frombytes(groups.tobytes())
        self._addresses[-1].frombytes(addresses.tobytes())

    def of_users(self, groups: Ints) -> Iterator[int]:
        """The addresses that were noted with any of these groups."""
        for own, addresses in zip(self._groups, self._addresses, strict=True):
            yield from (addresses[i] for i in np.flatnonzero(np.isin(own, groups)).tolist())

    def add(self, keys: Ints, addresses: Ints) -> Array:
        """The first address of a key stays. Returns which keys were new."""
        return self._index.add(keys, addresses, self._oldest << _OFFSET_BITS)

    def find(self, keys: Ints) -> Ints:
        """Their addresses; 0 for a key that is not in the window."""
        return self._index.find(keys, self._oldest << _OFFSET_BITS)

    def start_segment(self) -> None:
        self._segments.append(None)
        self._groups.append(array("I"))
        self._addresses.append(array("q"))
        self._size = 0

    def drop_segments(self, count: int) -> None:
        for _ in range(count):
            self._oldest += 1
            self._groups.popleft()
            self._addresses.popleft()
            if file := self._segments.popleft():
                file.close()

    def close(self) -> None:
        self.drop_segments(len(self._segments))

    def _open(self) -> IO[bytes]:
        if self._folder is None:
            return io.BytesIO()
        self._folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=self._folder)
