"""Where the list of forgotten users is kept, and the event log as its readers are to see it."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.errors import FormatError
from adbandit.core.events import Message, Offsets
from adbandit.core.forgetting import ERASURE, Forgotten, erasures_of
from adbandit.storage.log import PAGE_RECORDS, EventLog, Page, Share
from adbandit.storage.record_store import RecordStore
from adbandit.storage.sqlite_records import SqliteRecords

logger = logging.getLogger(__name__)
_PLACE, _HEAD = "users", "erasures"
_PAGE = 1024  # erasures


class _Copy:
    """The list in one store: a head that names its pages by their contents. It only grows."""

    def __init__(self, store: RecordStore) -> None:
        self.store = store
        self._pages: dict[str, Array] = {}
        self._head: bytes | None = None
        self._taken: bytes | None = None
        """The head as `news` last found it."""
        self._completed: tuple[bytes | None, int] = None, 0

    def news(self) -> list[Array]:
        """Its pages, if they have changed since the last call."""
        self._refresh()
        before, self._taken = self._taken, self._head
        return [] if before == self._head else list(self._pages.values())

    def add(self, new: Array) -> None:
        while True:
            self._refresh()
            names = list(self._pages)
            open_page = [names.pop()] if names and len(self._pages[names[-1]]) < _PAGE else []
            rest = np.concatenate([*(self._pages[name] for name in open_page), new])
            parts = (rest[i : i + _PAGE].tobytes() for i in range(0, len(rest), _PAGE))
            pages = {f"{_HEAD}:{xxh3_64_hexdigest(part)}": part for part in parts}
            head = " ".join([*names, *pages]).encode()
            changes = {**dict.fromkeys(open_page), **pages, _HEAD: head}
            if self.store.swap(_PLACE, {_HEAD: self._head}, changes):
                return

    def complete(self, forgotten: Forgotten) -> None:
        if (now := (self._head, len(forgotten))) != self._completed:
            own = Forgotten(*self._pages.values()).erasures["digest"]
            # NumPy 2.0's other method overflows on unsigned 64-bit numbers.
            known = np.isin(forgotten.erasures["digest"], own, kind="sort")
            if len(lacking := forgotten.erasures[~known]):
                self.add(lacking)
            self._completed = now

    def _refresh(self) -> None:
        while (head := self.store.get(_PLACE, _HEAD)) != self._head:
            self._pages = {name: self._page(name) for name in (head or b"").decode().split()}
            self._head = head

    def _page(self, name: str) -> Array:
        if len(known := self._pages.get(name, ())):
            return np.asarray(known)
        return np.frombuffer(self.store.get(_PLACE, name) or b"", ERASURE)


class Erasures:
    """The list is in Redis, if that is the registry, and on each machine's disk. For one thread."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.data_dir / "forgotten.db"
        self._disk, self._shared = _Copy(SqliteRecords(self._path)), None
        if settings.registry is not None:
            from adbandit.storage.redis_records import RedisRecords

            self._shared = _Copy(RedisRecords(settings.registry.get_secret_value()))
        self.known = Forgotten()
        """All that was ever read, even if a later part of that reading failed."""

    def add(self, user_ids: Sequence[str], time: float, billing: Sequence[bytes] = ()) -> None:
        (self._shared or self._disk).add(erasures_of(user_ids, time, billing))

    def read(self) -> Forgotten:
        """It gives the same object until the list changes."""
        try:
            self._take(self._disk.news() if self._path.exists() else [])
        except FormatError:
            if not self._shared:
                raise
            logger.warning("%s is damaged, and is made anew from Redis", self._path)
            self._disk.store.close()
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            self._disk = _Copy(SqliteRecords(self._path))
        self._take(self._shared.news() if self._shared else [])
        return self.known

    def _take(self, pages: list[Array]) -> None:
        if pages:
            self.known = Forgotten(self.known.erasures, *pages)

    def mirror(self) -> None:
        """After `read`: give each copy what it lacks, as Redis does after it has lost its data."""
        for copy in filter(None, (self._shared, self._disk)):
            copy.complete(self.known)

    def close(self) -> None:
        for copy in filter(None, (self._shared, self._disk)):
            copy.store.close()


def read_forgotten(settings: Settings) -> Forgotten:
    with closing(Erasures(settings)) as erasures:
        return erasures.read()


def screened(page: Page, forgotten: Forgotten) -> Page:
    return replace(page, records=forgotten.screen(page.records)) if forgotten else page


class ScreenedLog:
    """A log in which forgotten users' earlier events are redacted, whatever its store holds."""

    def __init__(self, log: EventLog, forgotten: Forgotten) -> None:
        self._log, self._forgotten = log, forgotten

    def append(self, messages: Sequence[Message]) -> int:
        return self._log.append(messages)

    def bounds(self) -> dict[str, range]:
        return self._log.bounds()

    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = PAGE_RECORDS,
        share: Share | None = None,
    ) -> Page:
        return screened(self._log.read(offsets, until, limit, share), self._forgotten)

    def close(self) -> None:
        self._log.close()
