"""The click window on disk. It is only a view of a range of the log, so it can be rebuilt."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from adbandit.errors import Unavailable
from adbandit.events import Offsets

_SCHEMA = """
CREATE TABLE IF NOT EXISTS impressions (
    key INTEGER, slot INTEGER, payload BLOB, part TEXT, place INTEGER);
CREATE UNIQUE INDEX IF NOT EXISTS impressions_key ON impressions (key);
CREATE INDEX IF NOT EXISTS impressions_slot ON impressions (slot) WHERE slot IS NOT NULL;
CREATE INDEX IF NOT EXISTS impressions_place ON impressions (part, place);
CREATE TABLE IF NOT EXISTS feedback (
    key INTEGER, kind TEXT, time REAL, happened REAL, position INTEGER, part TEXT, place INTEGER);
CREATE UNIQUE INDEX IF NOT EXISTS feedback_key ON feedback (key, kind);
CREATE INDEX IF NOT EXISTS feedback_place ON feedback (part, place);
CREATE TABLE IF NOT EXISTS span (id INTEGER PRIMARY KEY, json TEXT);
"""
_TABLES = ("impressions", "feedback")
_AMONG = "IN (SELECT value FROM json_each(?))"


class ImpressionRow(NamedTuple):
    key: int
    slot: int | None
    """Its place in the release schedule; None if it is not learnt from."""
    payload: bytes | None
    """None for another arm's impression, which is kept only to recognise its feedback."""
    partition: str
    offset: int


class FeedbackRow(NamedTuple):
    key: int
    kind: str
    time: float
    happened: float
    position: int | None
    partition: str
    offset: int
    price: float | None


class Span(NamedTuple):
    """Which records the index holds."""

    origin: str
    start: Offsets
    end: Offsets


class JoinIndex:
    def __init__(self, path: Path | None) -> None:
        try:
            self._db = _connect(path)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot open the join index {path}: {error}") from None
        except sqlite3.DatabaseError:
            assert path is not None
            for damaged in path.parent.glob(f"{path.name}*"):
                damaged.unlink()
            self._db = _connect(path)

    def span(self) -> Span | None:
        found = self._db.execute("SELECT json FROM span").fetchone()
        return Span(*json.loads(found[0])) if found else None

    def add(
        self, impressions: Iterable[ImpressionRow], feedback: Iterable[FeedbackRow], span: Span
    ) -> None:
        with self._writing(span):
            self._db.executemany(
                "INSERT OR IGNORE INTO impressions VALUES (?,?,?,?,?)", impressions
            )
            self._db.executemany(
                "INSERT OR IGNORE INTO feedback VALUES (?,?,?,?,?,?,?,?)", feedback
            )

    def keep_only(self, span: Span) -> None:
        before = self.span()
        with self._writing(span):
            for table in _TABLES:
                if before is None or before.origin != span.origin:
                    self._db.execute(f"DELETE FROM {table}")
                    continue
                for part in before.end:
                    where = f"DELETE FROM {table} WHERE part = ? AND place"
                    self._db.execute(f"{where} < ?", (part, span.start.get(part, 0)))
                    self._db.execute(f"{where} >= ?", (part, span.end.get(part, 0)))

    def impressions(self, keys: Sequence[int]) -> list[ImpressionRow]:
        return list(map(ImpressionRow._make, self._select("impressions", "key", keys)))

    def in_slots(self, slots: Sequence[int]) -> list[ImpressionRow]:
        return list(map(ImpressionRow._make, self._select("impressions", "slot", slots)))

    def feedback(self, keys: Sequence[int]) -> dict[int, dict[str, FeedbackRow]]:
        """By key and kind."""
        found: dict[int, dict[str, FeedbackRow]] = {}
        for row in map(FeedbackRow._make, self._select("feedback", "key", keys)):
            found.setdefault(row.key, {})[row.kind] = row
        return found

    def close(self) -> None:
        self._db.close()

    def _select(self, table: str, column: str, values: Sequence[int]) -> Iterable[Any]:
        query = f"SELECT * FROM {table} WHERE {column} {_AMONG}"
        return self._db.execute(query, (json.dumps(values),)) if values else ()

    @contextmanager
    def _writing(self, span: Span) -> Iterator[None]:
        try:
            with self._db:
                yield
                self._db.execute("REPLACE INTO span VALUES (0, ?)", (json.dumps(span),))
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot write the join index: {error}") from None


def _connect(path: Path | None) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path or ":memory:", check_same_thread=False)
    # A power cut may lose the last writes; the span then says so, and the log fills them in.
    db.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-65536;"
        "PRAGMA wal_autocheckpoint=10000; PRAGMA journal_size_limit=67108864;" + _SCHEMA
    )
    if "price" not in [column[1] for column in db.execute("PRAGMA table_info(feedback)")]:
        db.execute("ALTER TABLE feedback ADD COLUMN price REAL")  # so that older files have it too
    return db
