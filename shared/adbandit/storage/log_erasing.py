"""Overwriting forgotten users' events in an embedded log or an outbox, while others append to it.

The first erasure reads the whole log, and notes each record's group of users. Later ones read only
the records of their groups, and what is new. So a log with no forgotten users keeps no index.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from adbandit.core.arrays import Ints
from adbandit.core.events import Message, Record
from adbandit.core.forgetting import NO_MARK, UNKNOWN, Forgotten, groups_of, owners
from adbandit.storage.log import replay
from adbandit.storage.sqlite_log import SqliteLog, read_chunk

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS owners (start INTEGER PRIMARY KEY, stop INTEGER, groups BLOB)",
    "CREATE TABLE IF NOT EXISTS erased (count INTEGER, latest REAL)",
)
_NOBODY, _ANYBODY = 2**32 - 1, 2**32 - 2  # in place of a group
_CHUNK_AT = "SELECT stop, start, time, messages FROM chunks WHERE stop > ? ORDER BY stop LIMIT 1"
_MOST_REBUILT = 128 * 2**20  # bytes; appending waits meanwhile


def erase_log(log: SqliteLog, forgotten: Forgotten) -> None:
    ((name, held),) = log.bounds().items()
    with log.file.transaction(write=True) as db:
        for statement in _SCHEMA:
            db.execute(statement)
        db.execute("DELETE FROM owners WHERE stop <= ?", [held.start])
        mark = db.execute("SELECT * FROM erased").fetchone() or NO_MARK
        spans = db.execute("SELECT start, stop FROM owners ORDER BY start").fetchall()
    if new := forgotten.since(mark):
        wanted = np.append(new.groups, _ANYBODY)
        for start, _ in spans:
            with log.file.transaction() as db:
                (groups,) = db.execute(
                    "SELECT groups FROM owners WHERE start = ?", [start]
                ).fetchone()
            _rewrite(
                log, start + np.flatnonzero(np.isin(np.frombuffer(groups, "<u4"), wanted)), new
            )
    for page in replay(log, {name: spans[-1][1]} if spans else {}):
        _index(log, page.records, forgotten, full=bool(page.behind))
    # An earlier release may have left what it deleted in free pages. A large log soon reuses them.
    log.file.scrub(rebuild=mark == NO_MARK and log.used_bytes() <= _MOST_REBUILT)
    with log.file.transaction(write=True) as db:
        db.execute("DELETE FROM erased")
        db.execute("INSERT INTO erased VALUES (?, ?)", forgotten.mark)


def _index(log: SqliteLog, records: Sequence[Record], forgotten: Forgotten, full: bool) -> None:
    """It erases as well. A page that is not `full` is read again the next time."""
    if not records:
        return
    start, (places, users, times) = records[0].offset, owners(records)
    _rewrite(log, start + places[forgotten.covers(users, times)], forgotten)
    if full:
        groups = np.full(len(records), _NOBODY, "<u4")
        groups[places] = np.where(users == UNKNOWN, _ANYBODY, groups_of(users))
        with log.file.transaction(write=True) as db:
            row = start, start + len(records), groups.tobytes()
            db.execute("INSERT INTO owners VALUES (?, ?, ?)", row)


def _rewrite(log: SqliteLog, offsets: Ints, forgotten: Forgotten) -> None:
    """The chunks of these offsets. They keep their sizes, so SQLite leaves no copies behind."""
    if not len(offsets):
        return
    with log.file.transaction(write=True) as db:
        stop = 0
        for offset in offsets.tolist():
            if offset < stop or not (row := db.execute(_CHUNK_AT, [offset]).fetchone()):
                continue
            stop, start, time, data = row
            messages = read_chunk(data, log.file.path, start)
            records = [Record("", 0, message.value, time) for message in messages]
            if (screened := forgotten.screen(records)) != records:
                pairs = zip(messages, screened, strict=True)
                chunk = msgspec.msgpack.encode([Message(m.key, r.value) for m, r in pairs])
                db.execute("UPDATE chunks SET messages = ? WHERE stop = ?", [chunk, stop])
