"""Where the click window keeps its events: append-only segments, with an index by key.

It only copies a range of the log, so it is not saved: a restart reads that range again.
"""

import io
import struct
import tempfile
from array import array
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from adbandit.attribution.window.index import Index
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import Unavailable
from adbandit.core.texts import SIZE_BITS, Texts, end_to_end

_OFFSET_BITS = 40  # an address is a segment's number, then an offset; 0 is none
_HEADER = struct.Struct("<Idd")  # a payload's size, and two times
_FIRST_READ = 2048  # enough for most payloads, which saves a second system call


def frame(payloads: Texts, times: Floats) -> Texts:
    """Each after its header, as `Window.store` takes them. `times` is (payloads, 2)."""
    headers = np.empty(len(payloads), [("size", "<u4"), ("times", "<f8", 2)])
    headers["size"], headers["times"] = payloads.sizes, times
    return payloads.after(Texts(headers.tobytes(), end_to_end(np.full(len(times), _HEADER.size))))


class Window:
    """It holds payloads, of any size, and entries, which are those of an array."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder for its nameless files, it keeps the segments in memory."""
        self._folder = folder
        self._segments: deque[IO[bytes] | None] = deque([None])
        self._oldest, self._size = 1, 0
        self._index = Index()
        self._groups = deque([array("I")])
        self._addresses = deque([array("q")])
        """For each segment, its decisions' groups of users, and their addresses."""
        self._newest: tuple[int, Array] = 0, np.zeros(0)
        """The entries that were stored last, after the address of the first."""

    @property
    def end(self) -> int:
        """Whatever is stored from now on has at least this address."""
        return (self._oldest + len(self._segments) - 1) << _OFFSET_BITS | self._size

    def store(self, framed: Texts, entries: Array) -> tuple[Ints, Ints]:
        """Returns the addresses of these payloads and entries. A full disk changes nothing."""
        try:
            file = self._segments[-1] = self._segments[-1] or self._open()
            file.seek(self._size)
            for data in (framed.data, entries.tobytes()):
                rest = memoryview(data)
                while rest:
                    rest = rest[file.write(rest) :]
        except OSError as error:
            raise Unavailable(f"cannot write the click window to {self._folder}: {error}") from None
        start, middle = self.end, self.end + len(framed.data)
        self._size += len(framed.data) + entries.nbytes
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
        file = self._at(address)
        data = file.read(_FIRST_READ)
        size, *times = _HEADER.unpack_from(data)
        if (missing := _HEADER.size + size - len(data)) > 0:
            data += file.read(missing)
        return data[_HEADER.size : _HEADER.size + size], times

    def overwrite(self, address: int, payload: bytes) -> None:
        """With one of the same length."""
        self._at(address + _HEADER.size).write(payload)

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

    def find_kin(self, keys: Ints, count: int) -> Ints:
        """As `Index.find_kin`."""
        return self._index.find_kin(keys, count, self._oldest << _OFFSET_BITS)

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

    def _at(self, address: int) -> IO[bytes]:
        file = self._segments[(address >> _OFFSET_BITS) - self._oldest]
        assert file is not None
        file.seek(address & (1 << _OFFSET_BITS) - 1)
        return file

    def _open(self) -> IO[bytes]:
        if self._folder is None:
            return io.BytesIO()
        self._folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=self._folder)
