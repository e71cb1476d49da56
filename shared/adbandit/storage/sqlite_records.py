"""The embedded registry's records, in one SQLite file."""

import sqlite3
import time
from pathlib import Path

from adbandit.storage.record_store import Values
from adbandit.storage.sqlite import SqliteFile

FORMAT = 1
_SCHEMA = (
    """CREATE TABLE records (
        arm TEXT NOT NULL, name TEXT NOT NULL, expires REAL, value BLOB NOT NULL,
        PRIMARY KEY (arm, name))""",
)
# Each page is a system call, and some builds overwrite what is deleted. A file keeps its page size.
_FOR_LARGE_VALUES = ("page_size = 32768", "secure_delete = FAST")
_LARGE, _MOST_REBUILT = 2**20, 64 * 2**20
_SCRUBBED = "", "scrubbed"  # a record of no arm
# What is longer follows as NAME#1, NAME#2... SQLite refuses a row of 10^9 bytes, and makes two
# copies of one that it writes. A model stays whole where it can, as a join would hold the GIL.
_PART, _CHECKPOINT_PART = 900 * 2**20, 32 * 2**20


class SqliteRecords:
    def __init__(self, path: Path) -> None:
        self._file = SqliteFile(path, FORMAT, _SCHEMA, _FOR_LARGE_VALUES)

    def get(self, arm: str, name: str) -> bytes | None:
        with self._file.transaction() as db:
            parts = [first] if (first := _get(db, arm, name)) is not None else []
            while parts and len(parts[-1]) >= _part_size(name):  # a file may hold longer ones
                parts.append(_get(db, arm, f"{name}#{len(parts)}") or b"")
        return b"".join(parts) if parts else None

    def swap(self, arm: str, expected: Values, changes: Values, ttl: float | None = None) -> bool:
        with self._file.transaction(write=True) as db:
            if any(_get(db, arm, name) != value for name, value in expected.items()):
                return False
            if _get(db, *_SCRUBBED) is not None:
                db.execute("PRAGMA secure_delete = ON")
            expires = None if ttl is None else time.time() + ttl
            for name, value in changes.items():
                # "$" is the character after "#".
                where = "arm = ? AND (name = ? OR name > ? AND name < ?)"
                db.execute(
                    f"DELETE FROM records WHERE {where}", (arm, name, f"{name}#", f"{name}$")
                )
                size = _part_size(name)
                for i, start in enumerate(range(0, 0 if value is None else len(value) + 1, size)):
                    part = memoryview(value or b"")[start : start + size]
                    row = (arm, f"{name}#{i}" if i else name, expires, part)
                    db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", row)
        return True

    def scrub(self) -> None:
        """Leave nothing in the file of the records that were replaced or deleted.

        Rebuilding a large file could outlast the leases in it. So that is done only once, and from
        then on each write overwrites what it replaces.
        """
        if self.get(*_SCRUBBED) is None:
            self.swap(_SCRUBBED[0], {_SCRUBBED[1]: None}, {_SCRUBBED[1]: b"begun"})
        first = self.get(*_SCRUBBED) == b"begun"
        self._file.scrub(rebuild=first or self._file.path.stat().st_size <= _MOST_REBUILT)
        if first:
            self.swap(_SCRUBBED[0], {}, {_SCRUBBED[1]: b"done"})

    def close(self) -> None:
        self._file.close()


def _part_size(name: str) -> int:
    return _CHECKPOINT_PART if name == "checkpoint" else _PART


def _get(db: sqlite3.Connection, arm: str, name: str) -> bytes | None:
    row = db.execute(
        "SELECT rowid, CASE WHEN length(value) < ? THEN value END FROM records "
        "WHERE arm = ? AND name = ? AND (expires IS NULL OR expires > ?)",
        (_LARGE, arm, name, time.time()),
    ).fetchone()
    if row is None or row[1] is not None:
        return bytes(row[1]) if row else None
    # Selecting a model would hold the GIL, and so every request, while it is copied. Small values
    # do not come this way, as a connection keeps a few bytes for each blob that it has opened.
    with db.blobopen("records", "value", row[0], readonly=True) as blob:
        return blob.read()
