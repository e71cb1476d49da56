"""The outcome store: clicks, purchases, orders and retractions (docs/deploy.md, "Outcomes").

They must outlast the click window. The file is committed just after each checkpoint, so a kill sets
both back to the same place. If it is behind or missing, it is filled from the log again.
"""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from adbandit.attribution.window.parsing import ITEM, PURCHASE
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import FormatError
from adbandit.core.outcomes import COUNTS, Outcomes

FORMAT = 2
PARTITIONS = 32
CLICK = np.dtype(
    [
        *[("key", "<i8"), ("part", "i1"), ("clicked", "<f8"), ("retracted", "?")],
        # As the window had them. `charged` is by the caller, before any conversion.
        *[("charged", "?"), ("dismissals", "i1"), ("priced", "i1"), ("revenue", "<f8")],
        ("sold", "<f8"),  # NaN until it converts; the next four are what its purchases added
        *[("value", "<f8"), ("price", "<f8"), ("more_priced", "i1"), ("more_revenue", "<f8")],
        # For orders: a `shopper_key`, or 0 if no known user's click was reported; and its time.
        *[("shopper", "<i8"), ("happened", "<f8")],
        ("impression", object),
    ]
)
_SCHEMA = f"""
    CREATE TABLE clicks ({", ".join(CLICK.names or ())}, UNIQUE (key));
    CREATE INDEX turns ON clicks (part, clicked);
    CREATE INDEX sales ON clicks (sold) WHERE sold IS NOT NULL;
    CREATE INDEX shoppers ON clicks (shopper, happened, key) WHERE shopper != 0 AND NOT retracted;
    CREATE TABLE items ({", ".join(ITEM.names or ())}, key, UNIQUE (shopper, ticket));
    CREATE INDEX ordered ON items (received);
    CREATE INDEX attributed ON items (key) WHERE key IS NOT NULL;
    CREATE TABLE purchases ({", ".join(PURCHASE.names or ())}, UNIQUE (key, ticket));
    CREATE INDEX purchased ON purchases (received);
    CREATE TABLE retractions (key, time, kind, applied, impression, UNIQUE (key, time, kind));
    CREATE INDEX retracted ON retractions (applied);
    CREATE TABLE place (json);
    PRAGMA user_version = {FORMAT};"""
_TABLES = ("clicks", "purchases", "retractions", "items")
_AMONG = "IN (SELECT value FROM json_each(?))"
_LAST_CLICKS = f"""
    SELECT rowid, key, (
        SELECT clicks.key FROM clicks
        WHERE clicks.shopper = items.shopper AND clicks.shopper != 0 AND NOT retracted
            AND clicks.happened BETWEEN items.happened - ? AND items.happened
        ORDER BY clicks.happened DESC, clicks.key DESC LIMIT 1
    ) FROM items WHERE shopper {_AMONG}"""
# An order may also have been reported as a conversion, with the same `order_id`.
_PURCHASES = f"""
    SELECT * FROM purchases WHERE key {_AMONG}
    UNION ALL
    SELECT key, ticket, received, happened, NULL, value FROM items WHERE key {_AMONG}
        AND (key, ticket) NOT IN (SELECT key, ticket FROM purchases WHERE key = items.key)
    ORDER BY received, ticket"""
_READ_BYTES, _READ_ROWS = 16 * 2**20, 10_000  # at a time

_PACKED: dict[str, type] = dict.fromkeys(("request_id", "ad_id", "user_id", "arm", "split"), object)
_PACKED |= {"context": object, "ad": object, "user": np.uint64, "slot": int}
_PACKED |= {"named": bool, "randomized": bool, "propensity": float, "bid": float, "price": float}
_PACKED |= {"key": np.int64, "request": np.int64, "time": float, "position": int}
_PACKED |= {"unit": np.int8, "learnt": bool}
_WITH_COUNTS = _PACKED | dict.fromkeys((*COUNTS, "heard"), float)
_WITH_COUNTS |= {"trusted": bool, "tracked": bool, "limited": np.int8}


def partitions(requests: Ints) -> Ints:
    """By the bits that scatter requests to workers."""
    return requests % 2**32 * PARTITIONS >> 32


def pack(rows: Outcomes, columns: Iterable[str] = _PACKED) -> list[bytes]:
    values = zip(*(getattr(rows, name).tolist() for name in columns), strict=True)
    return list(map(msgspec.msgpack.encode, values))


def unpack(packed: Sequence[bytes], columns: dict[str, type] = _PACKED) -> Outcomes:
    values = zip(*map(msgspec.msgpack.decode, packed), strict=True)
    known: dict[str, Array] = {
        name: np.array(own, kind) for (name, kind), own in zip(columns.items(), values, strict=True)
    }
    zeros = np.zeros(len(packed))
    usual: dict[str, Array] = dict.fromkeys((*COUNTS, "ctr", "uncertainty", "heard"), zeros)
    usual |= {"place": zeros.astype(np.int64), "offers": np.full(len(packed), None)}
    usual |= {"trusted": zeros == 0, "tracked": zeros != 0, "limited": zeros.astype(np.int8)}
    return Outcomes(**usual | known)


class OutcomeStore:
    def __init__(self, path: Path | None = None) -> None:
        """It opens at first use. Without a path it is a temporary file, which goes with it."""
        self._path = path
        self._connection: sqlite3.Connection | None = None

    # Clicks

    def add_clicks(self, clicks: Array) -> None:
        self._insert("clicks", clicks.tolist())

    def update_clicks(self, clicks: Array, names: Sequence[str]) -> None:
        sql = f"UPDATE clicks SET {', '.join(f'{name} = ?' for name in names)} WHERE key = ?"
        with self._using() as db:
            db.executemany(sql, clicks[[*names, "key"]].tolist())

    def knows(self, keys: Ints) -> Array:
        if not len(keys):
            return np.zeros(0, bool)
        with self._using() as db:
            found = db.execute(
                f"SELECT key FROM clicks WHERE key {_AMONG}", [_json(keys)]
            ).fetchall()
        return np.isin(keys, [key for (key,) in found])

    def clicks(self, keys: Ints) -> Iterator[Array]:
        """Those of these that are not retracted, some at a time."""
        return self._clicks(f"key {_AMONG}", [[_json(keys)]] * bool(len(keys)))

    def clicked_between(self, starts: Floats, ends: Floats) -> Iterator[Array]:
        """Likewise, in a span of time for each partition."""
        spans = zip(range(PARTITIONS), starts.tolist(), ends.tolist(), strict=True)
        return self._clicks(
            "part = ? AND clicked > ? AND clicked <= ?", [s for s in spans if s[1] < s[2]]
        )

    def sold_between(self, start: float, end: float) -> Iterator[Array]:
        return self._clicks("sold > ? AND sold <= ?", [(start, end)])

    # Purchases

    def add_purchases(self, purchases: Array) -> Array:
        """Returns which were new."""
        with self._using() as db:
            sql = "INSERT OR IGNORE INTO purchases VALUES (?, ?, ?, ?, ?, ?)"
            return np.array([db.execute(sql, one).rowcount for one in purchases.tolist()], bool)

    def purchases(self, keys: Ints) -> Array:
        """With the items of orders that go to these clicks, in the order in which they came."""
        with self._using() as db:
            return np.array(db.execute(_PURCHASES, [_json(keys)] * 2).fetchall(), PURCHASE)

    # Orders

    def add_items(self, items: Array) -> int:
        """Returns how many were new."""
        with self._using() as db:
            sql = "INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, NULL)"
            return db.executemany(sql, items.tolist()).rowcount

    def attribute(self, shoppers: Ints, window: float) -> Ints:
        """Gives each of their items to its last click. Returns the clicks that gain or lose one."""
        with self._using() as db:
            found = db.execute(_LAST_CLICKS, [window, _json(shoppers)]).fetchall()
            moves = [(row, old, new) for row, old, new in found if old != new]
            sql = "UPDATE items SET key = ? WHERE rowid = ?"
            db.executemany(sql, [(new, row) for row, _, new in moves])
        return np.array([key for move in moves for key in move[1:] if key is not None], np.int64)

    # Retractions

    def add_retractions(self, rows: Outcomes, applied: float) -> None:
        """Their counts are negative. An impression has a row for each kind of count."""
        kinds = ((rows.shown < 0) + 2 * rows.tracked).tolist()
        about = rows.key.tolist(), rows.time.tolist(), kinds, [applied] * len(rows)
        self._insert("retractions", list(zip(*about, pack(rows, _WITH_COUNTS), strict=True)))

    def retractions(self, since: float) -> Iterator[Outcomes]:
        """Those that were applied after this time."""
        sql = "SELECT impression FROM retractions WHERE applied > ? ORDER BY applied"
        for rows in self._select(sql, [[since]]):
            yield unpack([packed for (packed,) in rows], _WITH_COUNTS)

    # The whole

    def expire(self, clicked: float, applied: float) -> None:
        with self._using() as db:
            parts = _json(np.arange(PARTITIONS))
            db.execute(f"DELETE FROM clicks WHERE part {_AMONG} AND clicked < ?", [parts, clicked])
            db.execute("DELETE FROM purchases WHERE received < ?", [clicked])
            db.execute("DELETE FROM items WHERE received < ?", [clicked])
            db.execute("DELETE FROM retractions WHERE applied < ?", [applied])

    def commit(self, place: object) -> None:
        """`place` says, in JSON values, how far the log had been read."""
        with self._using() as db:
            db.execute("DELETE FROM place")
            db.execute("INSERT INTO place VALUES (?)", [msgspec.json.encode(place)])
            db.commit()

    def reopen(self) -> Any:
        """Drops all since the last commit, and returns the place of that, or None."""
        with self._using() as db:
            db.rollback()
            found = db.execute("SELECT json FROM place").fetchone()
        return found and msgspec.json.decode(found[0])

    def clear(self) -> None:
        self.close()
        for suffix in ("", "-journal") if self._path else ():
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def dump(self) -> bytes:
        with self._using() as db:
            return msgspec.msgpack.encode(
                [db.execute(f"SELECT * FROM {t}").fetchall() for t in _TABLES]
            )

    def load(self, data: bytes) -> None:
        for table, rows in zip(_TABLES, msgspec.msgpack.decode(data), strict=True):
            self._insert(table, rows)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            with self._using() as db:
                marks = ", ".join("?" * len(rows[0]))
                db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)

    def _clicks(self, where: str, arguments: Iterable[Sequence[object]]) -> Iterator[Array]:
        found = self._select(f"SELECT * FROM clicks WHERE {where} AND NOT retracted", arguments)
        return (np.array(rows, CLICK) for rows in found)

    def _select(self, sql: str, arguments: Iterable[Sequence[object]]) -> Iterator[list[Any]]:
        """Each row ends with a packed impression."""
        rows, size = [], 0
        for own in arguments:
            with self._using() as db:
                for row in db.execute(sql, own):
                    rows.append(row)
                    if (size := size + len(row[-1])) >= _READ_BYTES or len(rows) == _READ_ROWS:
                        yield rows
                        rows, size = [], 0
        if rows:
            yield rows

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # such as a full disk
                raise
            self.clear()
            raise FormatError(f"{self._path} was damaged, and is made anew: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path or "", check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -32768")
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            connection.close()
            raise FormatError(f"{self._path} has format {found}; this release reads up to {FORMAT}")
        if 0 < found < FORMAT:  # the log fills it again
            connection.close()
            self.clear()
            return self._connect()
        if not found:
            connection.executescript(f"BEGIN; {_SCHEMA} COMMIT")
        return connection


def _json(keys: Ints) -> str:
    return str(keys.tolist())
