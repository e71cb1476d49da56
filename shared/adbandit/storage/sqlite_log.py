"""The embedded event log: one partition in one SQLite file."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from pathlib import Path

import msgspec

from adbandit.core.errors import FormatError
from adbandit.core.events import Message, Offsets, Record
from adbandit.storage.log import PAGE_RECORDS, Page, Share, page_bytes, unread
from adbandit.storage.sqlite import SqliteFile

FORMAT = 1
# A row holds the messages of one append, offsets [start, stop). A row for each message would
# make the ranker's writing thread fight for the interpreter lock once for each.
_SCHEMA = (
    "CREATE TABLE log (name TEXT NOT NULL, stop INTEGER NOT NULL)",
    "INSERT INTO log VALUES ('embedded@' || lower(hex(randomblob(6))), 0)",
    "CREATE TABLE chunks (stop INTEGER PRIMARY KEY, start INTEGER, time REAL, messages BLOB)",
)
_PRAGMAS = ("secure_delete = ON",)  # or a deleted event would stay in the file's free pages
_CHUNK_MESSAGES = 256
_CHUNK = msgspec.msgpack.Decoder(list[Message])
_MOST_TRIMMED = 64  # chunks in one append, so that a long-overdue trim does not stall it
_LONGEST_LEAP = 3600.0
_EARLIEST = "SELECT min(time) FROM (SELECT time FROM chunks ORDER BY stop {} LIMIT 8)"
_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


class SqliteLog:
    """Appending deletes what is older than `retention` seconds or beyond `max_bytes`."""

    def __init__(
        self,
        path: Path,
        retention: float = math.inf,
        max_bytes: float = math.inf,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.file = SqliteFile(path, FORMAT, _SCHEMA, _PRAGMAS)
        self._retention = retention
        self._max_bytes = max_bytes
        self._clock = clock

    def append(self, messages: Sequence[Message]) -> int:
        with self.file.transaction(write=True) as db:
            now = self._clock()
            self._trim(db, now)
            (stop,) = db.execute("SELECT stop FROM log").fetchone()
            for first in range(0, len(messages), _CHUNK_MESSAGES):
                chunk = messages[first : first + _CHUNK_MESSAGES]
                start, stop = stop, stop + len(chunk)
                row = (stop, start, now, msgspec.msgpack.encode(chunk))
                db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?)", row)
            db.execute("UPDATE log SET stop = ?", (stop,))
        return 0

    def bounds(self) -> dict[str, range]:
        with self.file.transaction() as db:
            return _bounds(db)

    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = PAGE_RECORDS,
        share: Share | None = None,
    ) -> Page:
        with self.file.transaction() as db:
            spans, expired = unread(_bounds(db), offsets, until)
            ((name, span),) = spans.items()
            messages, times = self._scan(db, span[:limit], limit)
        rest, values = span[len(messages) :], [value for _, value in messages]
        fields: Iterable[object] = zip(repeat(name), span, values, times, strict=False)
        if share is not None:
            fields = compress(fields, share.has_keys([key for key, _ in messages]))
        # `Record` itself would run Python code for each.
        records: list[Record] = list(map(tuple.__new__, repeat(Record), fields))  # type: ignore[arg-type]
        ends = {name: span.start + len(messages)}
        return Page(records, frozenset([name] if rest else []), ends, len(rest), expired)

    def close(self) -> None:
        self.file.close()

    def exists(self) -> bool:
        return self.file.path.exists()

    def oldest(self, limit: int) -> tuple[list[Message], int]:
        """The first messages with their keys, and the offset after them."""
        with self.file.transaction() as db:
            (held,) = _bounds(db).values()
            query = "SELECT stop FROM chunks WHERE stop >= ? ORDER BY stop LIMIT 1"
            (stop,) = db.execute(query, (held.start + limit,)).fetchone() or (held.stop,)
            messages, _ = self._scan(db, range(held.start, stop))
        return messages, held.start + len(messages)

    def discard(self, before: int) -> None:
        with self.file.transaction(write=True) as db:
            db.execute("DELETE FROM chunks WHERE stop <= ?", (before,))

    def used_bytes(self) -> int:
        with self.file.transaction() as db:
            return int(db.execute(_USED_BYTES).fetchone()[0])

    def _scan(
        self, db: sqlite3.Connection, span: range, limit: int = PAGE_RECORDS
    ) -> tuple[list[Message], list[float]]:
        """With their times. It stops early, between chunks, at a page's worth of bytes."""
        messages, times, size = list[Message](), list[float](), 0
        query = "SELECT start, time, messages FROM chunks WHERE stop > ? ORDER BY stop"
        for start, taken, data in db.execute(query, (span.start,)):
            if start >= span.stop or size >= page_bytes(limit):
                break
            size += len(data)
            chunk = read_chunk(data, self.file.path, start)
            messages += chunk[max(span.start - start, 0) : span.stop - start]
            times += [taken] * (len(messages) - len(times))
        return messages, times

    def _trim(self, db: sqlite3.Connection, now: float) -> None:
        # A clock that jumps ahead must not delete everything, so it is capped by recent writes.
        (recent,) = db.execute(_EARLIEST.format("DESC")).fetchone()
        now = min(now, (recent or now) + _LONGEST_LEAP)
        for _ in range(_MOST_TRIMMED):
            first = db.execute("SELECT stop FROM chunks ORDER BY stop LIMIT 1").fetchone()
            if first is None:
                return
            # Nor must a chunk that it dated in the future block the trimming of later ones.
            fresh = db.execute(_EARLIEST.format("ASC")).fetchone()[0] >= now - self._retention
            if fresh and db.execute(_USED_BYTES).fetchone()[0] <= self._max_bytes:
                return
            db.execute("DELETE FROM chunks WHERE stop = ?", first)


def read_chunk(data: bytes, path: Path, start: int) -> list[Message]:
    try:
        return _CHUNK.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise FormatError(f"{path} is damaged at offset {start}") from None


def _bounds(db: sqlite3.Connection) -> dict[str, range]:
    query = "SELECT name, (SELECT start FROM chunks ORDER BY stop LIMIT 1), stop FROM log"
    name, start, stop = db.execute(query).fetchone()
    return {name: range(stop if start is None else start, stop)}
