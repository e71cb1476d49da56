"""Connecting, migrating and writing side by side."""

import sqlite3
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.store import tables
from adbandit.campaigns.store.changes import follow
from adbandit.campaigns.store.database import Database
from adbandit.campaigns.store.location import embedded_path
from adbandit.core.config import make_settings
from adbandit.core.errors import AdbanditError, FormatError, Unavailable
from tests.support.books import Books
from tests.support.daemons import free_port
from tests.support.processes import System
from tests.support.servers import address

SAMPLES = Path(__file__).parents[1] / "samples"


def test_the_migrations_give_exactly_the_tables(books):
    with books.database.transaction() as db:
        context = MigrationContext.configure(db, opts={"version_table": "adbandit_version"})
        assert compare_metadata(context, tables.METADATA) == []
        for table in tables.METADATA.sorted_tables:  # which Alembic does not compare
            keys = inspect(db).get_pk_constraint(table.name)["constrained_columns"]
            assert keys == table.primary_key.columns.keys()


def check_all_were_written(settings, writers):
    with closing(Database.open(settings)) as database, database.transaction() as db:
        directory = follow(db, Directory())
    assert [one.number for one in directory.campaigns] == list(range(5 * writers + 1))
    assert directory.revision[0] == 10 * writers


def write_five(settings, name):
    with closing(Books(settings)) as books:
        for i in range(5):
            books.put(f"{name}-{i}")
            books.put("shared", bid=i + 1)


def test_threads_migrate_and_write_at_once(settings):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_five, [settings] * 4, "abcd"))
    check_all_were_written(settings, 4)


WRITER = """
import sys, alembic.command
from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.store.database import Database
from adbandit.core.config import load_settings
accounts = Accounts(Database.open(settings := load_settings()), settings)
print(flush=True)
sys.stdin.read()
for i in range(5):
    for id in (f"{sys.argv[1]}-{i}", "shared"):
        accounts.put(id, {"advertiser": "acme", "bid": 1})
"""


@pytest.mark.slow
def test_processes_migrate_and_write_at_once(stores, settings, tmp_path):
    env = {"PYTHONPATH": ":".join(sys.path)} | System(tmp_path, **stores).env
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        commands = [[sys.executable, "-c", WRITER, name] for name in "abc"]
        writers = [stack.enter_context(subprocess.Popen(c, env=env, **pipes)) for c in commands]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    check_all_were_written(settings, 3)


def test_a_newer_releases_database_is_refused(books):
    with books.database.transaction(write=True) as db:
        db.exec_driver_sql("UPDATE adbandit_version SET version_num = '999'")
    with closing(Books(books.settings)) as old, pytest.raises(FormatError, match="newer release"):
        old.put("other")
    assert books.count(tables.campaigns) == 1


@pytest.mark.servers
@pytest.mark.parametrize(
    "url",
    [
        "postgresql://adbandit:hunter2@{server}/postgres",
        "postgresql://adbandit:hunter2@127.0.0.1:{closed}/postgres",
        "postgresql://adbandit@{server}/postgres?password=hunter2",
        "postgresql://adbandit:hunter2@{server}/postgres?no_such_option=1",
        "postgresql://adbandit:x@hunter2@{server}/postgres",
        "postgresql://adbandit:hunter2/postgres",
        "postgresql://adbandit:hunter2@127.0.0.1:port/postgres",
        "mysql://adbandit:hunter2@{server}/postgres",
    ],
)
def test_no_message_shows_the_password(url, tmp_path):
    server = address("postgresql").partition("@")[2].removesuffix("/postgres")
    values = {"data_dir": tmp_path, "database": url.format(server=server, closed=free_port())}
    with pytest.raises(AdbanditError) as caught, closing(Books(make_settings(values))) as books:
        books.put()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert isinstance(caught.value, Unavailable) or "postgresql://USER" in str(caught.value)


def test_an_embedded_database_of_format_1_is_read_and_continued(tmp_path):
    settings = make_settings({"data_dir": tmp_path})
    with closing(sqlite3.connect(embedded_path(settings))) as connection:
        connection.executescript((SAMPLES / "campaigns-1.sql").read_text())
    with closing(Books(settings)) as books:
        assert books.start().progress.offsets == {"log": 2}
        read = books.accounts.get("c")
        assert (read.daily_budget, read.cap.impressions, read.spend_today) == (0.8, 3, 0.5)
        books.bill(books.clicked("r1", user_id="u") + books.clicked("again", user_id="u"))
        assert books.sums() == (2, 1, 0, 0.5, 0)
        books.bill(books.clicked("r2"))
        assert books.sums() == (3, 2, 0, 0.8, 0)
        books.biller.plan()
