"""How workers that one command has started on one machine exchange bytes.

Each writes what it sends into a file of its own, from which the others read their parts. That needs
no torch, whose import takes as long as learning half a million rows, and no sender waits while a
part is read. The files are overwritten, so they stay in the page cache.
"""

import os
from collections.abc import Sequence
from itertools import chain
from multiprocessing.connection import Connection, wait
from pathlib import Path

import numpy as np

from adbandit.core.messages import Pieces
from adbandit.core.process_group import WorkerLost


class OutboxTransport:
    def __init__(self, rank: int, size: int, folder: Path, links: Sequence[Connection]) -> None:
        """Rank 0 has a link to each of the others, and they have only that one."""
        self.rank, self.size, self._folder, self._links = rank, size, folder, links
        self._turn = 0
        """Of two files. A rank may be one exchange ahead of another, but never two."""

    def all_to_all(self, parts: Sequence[Pieces]) -> list[memoryview]:
        sizes = [sum(map(len, part)) for part in parts]
        borders = np.cumsum([8 * (self.size + 1), *sizes], dtype=np.int64)
        file = os.open(self._outbox(self.rank), os.O_WRONLY | os.O_CREAT, 0o600)
        with os.fdopen(file, "wb") as outbox:
            outbox.writelines([borders.tobytes(), *chain.from_iterable(parts)])
        self._meet()
        found = list(map(self._read, range(self.size)))
        self._turn = 1 - self._turn
        return found

    def _outbox(self, rank: int) -> Path:
        return self._folder / f"outbox-{rank}-{self._turn}"

    def _meet(self) -> None:
        """Returns once all ranks have called it. A dead one's link is closed."""
        try:
            if self.rank:
                self._links[0].send_bytes(b"")
                self._links[0].recv_bytes()
                return
            awaited = set(self._links)
            while awaited:
                for link in awaited.intersection(wait(awaited)):
                    link.recv_bytes()
                    awaited.remove(link)
            for link in self._links:
                link.send_bytes(b"")
        except (EOFError, OSError):
            raise WorkerLost("a worker has died") from None

    def _read(self, rank: int) -> memoryview:
        try:
            with self._outbox(rank).open("rb") as outbox:
                outbox.seek(8 * self.rank)
                start, stop = np.frombuffer(outbox.read(16), np.int64).tolist()
                outbox.seek(start)
                outbox.readinto(part := np.empty(stop - start, np.uint8).data)
        except OSError as error:  # the others have gone on, so they cannot be told
            raise WorkerLost(f"cannot read another worker's message: {error}") from None
        return part
