"""The embedded registry's records, in one SQLite file."""

import sqlite3
import time
from pathlib import Path

from adbandit.stores.shelf import Values
from adbandit.stores.sqlite import Database

FORMAT = 1
_SCHEMA = (
    """CREATE TABLE records (
        arm TEXT NOT NULL, name TEXT NOT NULL, expires REAL, value BLOB NOT NULL,
        PRIMARY KEY (arm, name))""",
)

_LARGE = 2**20


class SqliteShelf:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, FORMAT, _SCHEMA)

    def get(self, arm: str, name: str) -> bytes | None:
        with self._database.transaction() as db:
            return _get(db, arm, name)

    def swap(self, arm: str, expected: Values, changes: Values, ttl: float | None = None) -> bool:
        with self._database.transaction(write=True) as db:
            if any(_get(db, arm, name) != value for name, value in expected.items()):
                return False
            expires = None if ttl is None else time.time() + ttl
            for name, value in changes.items():
                db.execute("DELETE FROM records WHERE arm = ? AND name = ?", (arm, name))
                if value is not None:
                    row = (arm, name, expires, value)
                    db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", row)
        return True

    def close(self) -> None:
        self._database.close()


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
