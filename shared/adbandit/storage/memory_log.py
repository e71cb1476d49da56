"""A `Bandit`'s event log: one partition, compressed, in memory."""

import zlib
from collections import deque
from collections.abc import Iterator

import msgspec

from adbandit.core.events import Batch, Message, Offsets, Record

_PARTITION = "0"
_MOST_BYTES = 64 * 2**20


class MemoryLog:
    def __init__(self) -> None:
        self.waiting: list[Message] = []
        self._chunks: deque[tuple[int, int, bytes]] = deque()
        """Each with its first offset, and the one after its last."""
        self._end = self._bytes = 0

    def take(self, needed: Offsets) -> Batch:
        """What is waiting. Past its size it drops the oldest events, but none that are `needed`."""
        values, self.waiting = [message.value for message in self.waiting], []
        start, self._end = self._end, self._end + len(values)
        self._chunks.append((start, self._end, zlib.compress(msgspec.msgpack.encode(values), 1)))
        self._bytes += len(self._chunks[-1][2])
        while self._bytes > _MOST_BYTES and self._chunks[0][1] <= needed.get(_PARTITION, 0):
            self._bytes -= len(self._chunks.popleft()[2])
        return _batch(start, values)

    def read(self, start: Offsets, until: Offsets) -> Iterator[Batch]:
        """Between offsets that `take` has ended at."""
        for first, stop, data in self._chunks:
            if start.get(_PARTITION, 0) <= first and stop <= until.get(_PARTITION, 0):
                yield _batch(first, msgspec.msgpack.decode(zlib.decompress(data)))

    def dump(self) -> bytes:
        return msgspec.msgpack.encode((self._end, list(self._chunks)))

    def load(self, data: bytes) -> None:
        self._end, chunks = msgspec.msgpack.decode(data)
        self._chunks, self._bytes = deque(chunks), sum(len(chunk[2]) for chunk in chunks)


def _batch(start: int, values: list[bytes]) -> Batch:
    return Batch([Record(_PARTITION, at, value, 0.0) for at, value in enumerate(values, start)])
