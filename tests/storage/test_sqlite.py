import itertools
import sqlite3
import time
from contextlib import closing

import pytest

from adbandit.core.config import make_settings
from adbandit.core.errors import FormatError, Unavailable
from adbandit.core.events import Message
from adbandit.storage import Publisher, sqlite, sqlite_records
from adbandit.storage.locks import try_lock
from adbandit.storage.sqlite_log import SqliteLog
from tests.support.stores import numbered, publish, values


def size_of(folder):
    return sum(file.stat().st_size for file in folder.glob("*.db*"))


def test_old_events_expire_and_a_late_reader_is_told_how_many(tmp_path):
    now = [0.0]
    with closing(SqliteLog(tmp_path / "log.db", retention=60, clock=lambda: now[0])) as log:
        log.append(numbered(10))
        offsets = log.read({}, limit=4).offsets
        now[0] = 61
        log.append(numbered(2, start=10))
        page = log.read(offsets)
        assert (page.expired, [record.offset for record in page.records]) == (6, [10, 11])
        assert log.read(page.offsets).expired == 0


def test_one_write_from_a_month_ahead_neither_deletes_the_log_nor_keeps_it(tmp_path):
    now, day = [1e9], 86400
    with closing(SqliteLog(tmp_path / "log.db", retention=7 * day, clock=lambda: now[0])) as log:
        for step in (0, 30 * day, -30 * day):
            now[0] += step
            log.append(numbered(1))
        assert list(log.bounds().values()) == [range(3)]
        now[0] += 8 * day
        for _ in range(9):
            log.append(numbered(1))
        assert list(log.bounds().values()) == [range(3, 12)]


def test_the_log_levels_off_at_its_size(tmp_path):
    with closing(SqliteLog(tmp_path / "log.db", max_bytes=500_000)) as log:
        for _ in range(100):
            log.append([Message("key", b"x" * 1000)] * 100)
        (held,) = log.bounds().values()
    assert held.stop == 10_000
    assert 300 <= len(held) <= 600
    assert size_of(tmp_path) < 1_000_000


def test_a_log_made_anew_is_read_from_its_start(tmp_path):
    with closing(SqliteLog(tmp_path / "log.db")) as log:
        log.append(numbered(5))
        offsets = log.read({}).offsets
    (tmp_path / "log.db").unlink()
    with closing(SqliteLog(tmp_path / "log.db")) as log:
        log.append(numbered(8))
        assert len(values(log, offsets)) == 8


def test_a_newer_file_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(FormatError, match="has format 2; this release reads up to 1"):
        SqliteLog(tmp_path / "log.db").bounds()


def test_a_damaged_file_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / "log.db").write_bytes(b"not a database" * 100)
    with pytest.raises(FormatError, match=r"log\.db is damaged"):
        SqliteLog(tmp_path / "log.db").append(numbered(1))
    assert (tmp_path / "log.db").read_bytes() == b"not a database" * 100


@pytest.mark.slow
def test_the_disk_levels_off_over_a_thousand_publishes(tmp_path):
    sizes = []
    for count in (100, 900):
        with Publisher(make_settings({"data_dir": tmp_path}), "default") as publisher:
            for _ in range(count):
                publish(publisher, b"x" * 20_000)
        sizes.append(size_of(tmp_path))
    assert sizes[1] <= 1.1 * sizes[0] < 500_000


@pytest.mark.parametrize("size", [9, 10, 11, 30])
def test_a_value_too_long_for_a_row_goes_in_parts(tmp_path, monkeypatch, size):
    monkeypatch.setattr(sqlite_records, "_CHECKPOINT_PART", 10)
    with closing(sqlite_records.SqliteRecords(tmp_path / "models.db")) as store:
        for value in (bytes(range(45)), bytes(range(size)), None):
            assert store.swap("a", {}, {"checkpoint": value})
            assert store.get("a", "checkpoint") == value


@pytest.mark.parametrize("size", [15, 20, 45])
def test_a_value_that_was_stored_in_longer_parts_is_read_whole(tmp_path, monkeypatch, size):
    with closing(sqlite_records.SqliteRecords(tmp_path / "models.db")) as store:
        monkeypatch.setattr(sqlite_records, "_CHECKPOINT_PART", 20)
        store.swap("a", {}, {"checkpoint": bytes(range(size))})
        monkeypatch.setattr(sqlite_records, "_CHECKPOINT_PART", 10)
        assert store.get("a", "checkpoint") == bytes(range(size))


def test_no_write_begins_while_another_s_commit_may_still_checkpoint(tmp_path, monkeypatch):
    """SQLite's WAL-reset bug needs the two at once, and its own lock does not keep them apart."""
    turn = tmp_path / "log.db-lock"
    with (
        closing(sqlite.SqliteFile(tmp_path / "other.db", 1, [])) as file,
        file.transaction(write=True),
    ):
        assert try_lock(tmp_path / "other.db-lock") is None
    with closing(SqliteLog(tmp_path / "log.db")) as log:
        with (
            try_lock(turn),
            monkeypatch.context() as hurried,
            pytest.raises(Unavailable, match="locked"),
        ):
            hurried.setattr(time, "monotonic", itertools.count(time.monotonic()).__next__)
            log.append(numbered(1))
        log.append(numbered(2))
        assert values(log) == [b"0", b"1"]
