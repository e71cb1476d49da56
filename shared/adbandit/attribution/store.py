"""The outcome store: clicks, purchases, orders and retractions (docs/deploy.md, "Outcomes").

They must outlast the click window. The file is committed just after each checkpoint, so a kill sets
both back to the same place. If it is behind or missing, it is filled from the log again.
"""

import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from adbandit.attribution import packing
from adbandit.attribution.window.parsing import ITEM, PURCHASE
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import FormatError
from adbandit.core.forgetting import NO_MARK, Forgotten, groups_of
from adbandit.core.hashing import among, distinct
from adbandit.core.outcomes import Outcomes
from adbandit.core.texts import Texts

FILE_NAME, FORMAT = "outcomes.db", 4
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
_CLICKER = np.dtype([("group", "<u4"), ("user", "<i8"), ("clicked", "<f8"), ("request_id", object)])
# Ids and contexts lie apart, in rows that never grow. SQLite moves a row that does, and may leave a
# copy of it, or of its neighbours, where no erasure would find it.
_SCHEMA = f"""
    CREATE TABLE impressions (id INTEGER PRIMARY KEY, user_group, packed);
    CREATE TABLE clicks ({", ".join(CLICK.names or ())}, UNIQUE (key));
    CREATE INDEX turns ON clicks (part, clicked);
    CREATE INDEX taken_back ON clicks (part, clicked) WHERE retracted;
    CREATE INDEX sales ON clicks (sold) WHERE sold IS NOT NULL;
    CREATE INDEX shoppers ON clicks (shopper, happened, key) WHERE shopper != 0 AND NOT retracted;
    CREATE TABLE items ({", ".join(ITEM.names or ())}, key, UNIQUE (shopper, ticket));
    CREATE INDEX ordered ON items (received);
    CREATE INDEX attributed ON items (key) WHERE key IS NOT NULL;
    CREATE TABLE purchases ({", ".join(PURCHASE.names or ())}, UNIQUE (key, ticket));
    CREATE INDEX purchased ON purchases (received);
    CREATE TABLE retractions (
        arm, key, time, kind, applied, impression, UNIQUE (key, time, kind, arm));
    CREATE INDEX retracted ON retractions (applied);
    CREATE TRIGGER click_gone AFTER DELETE ON clicks BEGIN
        DELETE FROM impressions WHERE id = old.impression; END;
    CREATE TRIGGER retraction_gone AFTER DELETE ON retractions BEGIN
        DELETE FROM impressions WHERE id = old.impression; END;
    CREATE TABLE clickers (user_group, user, clicked, request_id);
    CREATE INDEX named ON clickers (clicked);
    CREATE TABLE moves (arm PRIMARY KEY, moved);
    CREATE TABLE place (json);
    CREATE TABLE erased (count, latest);
    PRAGMA user_version = {FORMAT};"""
_PRAGMAS = (
    *("locking_mode = EXCLUSIVE", "cache_size = -32768"),
    *("secure_delete = ON", "journal_size_limit = 0"),  # so that no old page outlasts a commit
)
_PACKED_ONE = "(SELECT packed FROM impressions WHERE id = impression)"
_COLUMNS = {
    "clicks": ", ".join([*(CLICK.names or ())[:-1], _PACKED_ONE]),
    "purchases": "*",
    "retractions": f"key, time, kind, applied, {_PACKED_ONE}",
    "items": "*",
}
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
# An arm that has moved here has brought its earlier ones along, and those bear its name.
_RETRACTIONS = f"""
    SELECT {_COLUMNS["retractions"]} FROM retractions
    WHERE applied > ?2 AND arm = coalesce(
        (SELECT arm FROM moves WHERE arm = ?1 AND applied <= moved), '')
    ORDER BY applied"""
_READ_BYTES, _READ_ROWS, _COPIED_PAGES = 16 * 2**20, 10_000, 4096  # at a time


def partitions(requests: Ints) -> Ints:
    """By the bits that scatter requests to workers."""
    return requests % 2**32 * PARTITIONS >> 32


class OutcomeStore:
    def __init__(self, path: Path | None = None) -> None:
        """It opens at first use. Without a path it is a temporary file, which goes with it."""
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._new_clickers: list[Any] | None = None
        """Those added since the last call of `requests_of`, if there was one."""

    # Clicks

    def add_clicks(self, clicks: Array, users: Ints) -> None:
        """Of these users' impressions, which it does not know yet."""
        firsts = distinct(clicks["key"])[0]
        # sqlite3 binds a bool several times slower than an int.
        own = (clicks[name][firsts] for name in CLICK.names or ())
        *columns, packed = ((one.view("i1") if one.dtype == bool else one).tolist() for one in own)
        with self._using() as db:
            ids = range(first := _next_id(db), first + len(firsts))
            sql = f"INSERT INTO clicks VALUES ({', '.join('?' * (len(columns) + 1))})"
            db.executemany(sql, zip(*columns, ids, strict=True))
            rows = zip(ids, groups_of(users[firsts]).tolist(), packed, strict=True)
            db.executemany("INSERT INTO impressions VALUES (?, ?, ?)", rows)

    def update_clicks(self, clicks: Array, names: Sequence[str]) -> None:
        own = [name for name in names if name != "impression"]
        sql = f"UPDATE clicks SET {', '.join(f'{name} = ?' for name in own)} WHERE key = ?"
        with self._using() as db:
            db.executemany(sql, clicks[[*own, "key"]].tolist())
            if "impression" in names:
                sql = """UPDATE impressions SET user_group = ?, packed = ?
                    WHERE id = (SELECT impression FROM clicks WHERE key = ?)"""
                packed, keys = clicks["impression"].tolist(), clicks["key"].tolist()
                db.executemany(sql, zip(packing.groups(packed), packed, keys, strict=True))

    def knows(self, keys: Ints) -> Array:
        if not len(keys):
            return np.zeros(0, bool)
        with self._using() as db:
            found = db.execute(
                f"SELECT key FROM clicks WHERE key {_AMONG}", [_json(keys)]
            ).fetchall()
        return among(keys, np.array(found, np.int64).ravel())

    def clicks(self, keys: Ints) -> Iterator[Array]:
        """Those of these that are not retracted, some at a time."""
        return self._clicks(f"key {_AMONG}", [[_json(keys)]] * bool(len(keys)))

    def clicked_between(self, starts: Floats, ends: Floats) -> Iterator[Array]:
        """Likewise, in a span of time for each partition."""
        spans = zip(range(PARTITIONS), starts.tolist(), ends.tolist(), strict=True)
        return self._clicks(
            "part = ? AND clicked > ? AND clicked <= ?", [s for s in spans if s[1] < s[2]]
        )

    def count_clicks(self, part: int, since: float) -> int:
        """Without retracted ones, which it has only if they came before their retractions."""
        own = "SELECT count(*) FROM clicks WHERE part = ?1 AND clicked > ?2"
        with self._using() as db:  # in this form, it reads only indexes
            (count,) = db.execute(f"SELECT ({own}) - ({own} AND retracted)", [part, since])
        return int(count[0])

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
        packed = packing.pack(rows, packing.WITH_COUNTS)
        self._insert("retractions", list(zip(*about, packed, strict=True)))

    def retractions(self, arm: str, since: float) -> Iterator[Outcomes]:
        """Those that this arm has applied after this time."""
        for rows in self._select(_RETRACTIONS, [[arm, since]]):
            yield packing.unpack([row[-1] for row in rows], packing.WITH_COUNTS)

    def copy_retractions(self, arm: str, source: "OutcomeStore", moved: float) -> None:
        """For an arm that moves here. Only those that are yet to be added are after `moved`."""
        with self._using() as db:
            db.execute("REPLACE INTO moves VALUES (?, ?)", [arm, moved])
            db.execute("DELETE FROM retractions WHERE arm = ?", [arm])
        for rows in source._select(_RETRACTIONS, [[arm, -np.inf]]):
            self._insert("retractions", rows, arm)

    # Forgotten users. Their indexes are made at the first erasure.

    def add_clickers(self, users: Ints, clicked: Floats, request_ids: Texts) -> None:
        """Of clicks that name a user, on requests that named none."""
        columns = groups_of(users), users.view(np.int64), clicked, request_ids
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        with self._using() as db:
            db.executemany("INSERT INTO clickers VALUES (?, ?, ?, ?)", rows)
        if self._new_clickers is not None:
            self._new_clickers += rows

    def requests_of(self, forgotten: Forgotten) -> set[str]:
        """Those that only a click shows to be theirs. Call it before `erase`."""
        rows, self._new_clickers = self._new_clickers or [], []
        if new := self._yet_to_erase(forgotten):
            with self._using() as db:
                db.execute("CREATE INDEX IF NOT EXISTS clickers_users ON clickers (user_group)")
                sql = f"SELECT * FROM clickers WHERE user_group {_AMONG}"
                rows += db.execute(sql, [_json(new.groups)])
        found = np.array(rows, _CLICKER)
        return set(
            found["request_id"][forgotten.covers(found["user"].view(np.uint64), found["clicked"])]
        )

    def erase(self, forgotten: Forgotten) -> None:
        """Overwrites their ids and contexts. It lasts from the next commit on."""
        if not (new := self._yet_to_erase(forgotten)):
            return
        with self._using() as db:
            db.execute("DELETE FROM erased")
            db.execute("INSERT INTO erased VALUES (?, ?)", forgotten.mark)
            db.execute("CREATE INDEX IF NOT EXISTS users ON impressions (user_group)")
            sql = f"SELECT id, packed FROM impressions WHERE user_group {_AMONG}"
            for rows in self._select(sql, [[_json(new.groups)]]):
                erased = packing.erased([packed for _, packed in rows], new)
                changes = [(packed, rows[i][0]) for i, packed in erased.items()]
                db.executemany("UPDATE impressions SET packed = ? WHERE id = ?", changes)

    def erase_at_rest(self, forgotten: Forgotten) -> None:
        """From what was last committed, which then stands at the same place as before."""
        self.reopen()
        self.erase(forgotten)
        with self._using() as db:
            db.commit()

    def _yet_to_erase(self, forgotten: Forgotten) -> Forgotten:
        if not forgotten:
            return forgotten
        with self._using() as db:
            return forgotten.since(db.execute("SELECT * FROM erased").fetchone() or NO_MARK)

    # The whole

    def expire(self, clicked: float, applied: float) -> None:
        with self._using() as db:
            parts = _json(np.arange(PARTITIONS))
            db.execute(f"DELETE FROM clicks WHERE part {_AMONG} AND clicked < ?", [parts, clicked])
            db.execute("DELETE FROM purchases WHERE received < ?", [clicked])
            db.execute("DELETE FROM clickers WHERE clicked < ?", [clicked])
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

    def copy_from(self, source: "OutcomeStore", meanwhile: Callable[[], object]) -> None:
        self.clear()
        with source._using() as theirs, self._using() as db:
            theirs.backup(db, pages=_COPIED_PAGES, progress=lambda *_: meanwhile())

    def dump(self) -> bytes:
        with self._using() as db:
            return msgspec.msgpack.encode(
                [db.execute(f"SELECT {own} FROM {t}").fetchall() for t, own in _COLUMNS.items()]
            )

    def load(self, data: bytes) -> None:
        for table, rows in zip(_COLUMNS, msgspec.msgpack.decode(data), strict=True):
            self._insert(table, rows)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _insert(self, table: str, rows: Sequence[Sequence[Any]], arm: str = "") -> None:
        if not rows:
            return
        if table == "retractions":
            rows = [(arm, *row) for row in rows]
        sql = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
        with self._using() as db:
            if _PACKED_ONE not in _COLUMNS[table]:
                db.executemany(sql, rows)
                return
            first, groups, new = _next_id(db), packing.groups([row[-1] for row in rows]), []
            for id, ((*columns, packed), group) in enumerate(zip(rows, groups, strict=True), first):
                if db.execute(sql, [*columns, id]).rowcount:
                    new.append((id, group, packed))
            db.executemany("INSERT INTO impressions VALUES (?, ?, ?)", new)

    def _clicks(self, where: str, arguments: Iterable[Sequence[object]]) -> Iterator[Array]:
        sql = f"SELECT {_COLUMNS['clicks']} FROM clicks WHERE {where} AND NOT retracted"
        return (np.array(rows, CLICK) for rows in self._select(sql, arguments))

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
        connection.executescript(";".join(f"PRAGMA {pragma}" for pragma in _PRAGMAS))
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


def _next_id(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) + 1 FROM impressions").fetchone()[0])


def _json(keys: Ints) -> str:
    return str(keys.tolist())
