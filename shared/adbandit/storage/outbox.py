"""A bounded queue on local disk, so that a ranker never waits for Kafka."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from adbandit.core.errors import Unavailable
from adbandit.core.events import Message
from adbandit.storage.locks import try_lock
from adbandit.storage.log import EventLog, PartlyStored
from adbandit.storage.sqlite_log import SqliteLog


class Outbox:
    """Any number of processes append; one at a time forwards, which keeps the order.

    A crash between sending and deleting sends those messages again. The trainer's join counts
    an impression and its click once however often it meets them.
    """

    AT_ONCE = 2000
    """About how many messages one `forward` moves."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._queue = SqliteLog(path)
        self._max_bytes = max_bytes
        self._turn: BinaryIO | None = None
        self._begun: tuple[Sequence[Message], int, int] | None = None
        """What is left of a page that the log took only in part; the page's size, and its end."""

    def append(self, messages: Sequence[Message]) -> int:
        # An empty file has a size too, which a very small bound must not take for a backlog.
        if self._queue.used_bytes() >= self._max_bytes and self.waiting():
            raise Unavailable("the outbox is full (storage.outbox_bytes): Kafka is down or slow")
        return self._queue.append(messages)

    def waiting(self) -> int:
        return sum(len(held) for held in self._queue.bounds().values())

    def used_bytes(self) -> int:
        return self._queue.used_bytes()

    def take_turn(self) -> bool:
        """Whether this object is the one that forwards. It stays so until it is closed."""
        self._turn = self._turn or try_lock(self._path.with_suffix(".lock"))
        return self._turn is not None

    def forward(self, log: EventLog) -> tuple[int, int]:
        """Move the oldest messages to `log`. Returns how many, and how many it could not take."""
        if self._begun is None:
            page, stop = self._queue.oldest(self.AT_ONCE)
            if not page:
                return 0, 0
            self._begun = page, len(page), stop
        left, size, stop = self._begun
        try:
            too_large = log.append(left)
        except PartlyStored as error:
            self._begun = error.left, size, stop
            raise
        self._begun = (), size, stop  # in case the disk fails now
        self._queue.discard(stop)
        self._begun = None
        return size, too_large

    def close(self) -> None:
        self._queue.close()
        if self._turn:
            self._turn.close()
        self._turn = None
