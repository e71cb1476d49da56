"""A database that is put back from a backup."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from adbandit.campaigns.biller import Superseded
from adbandit.campaigns.store.location import embedded_path
from adbandit_services.ranker.campaigns import Campaigns
from tests.support.daemons import postgres_program
from tests.support.shop import DAY, HOUR, MONDAY


def back_up(settings):
    """Returns what restores it."""
    if settings.database is None:
        with closing(sqlite3.connect(embedded_path(settings))) as live:
            live.backup(copy := sqlite3.connect(":memory:"))

        def restore():
            with closing(copy), closing(sqlite3.connect(embedded_path(settings))) as live:
                copy.backup(live)

        return restore
    where = "--dbname", settings.database.get_secret_value()
    dumped = subprocess.check_output([postgres_program("pg_dump"), "--format=custom", *where])
    command = [postgres_program("pg_restore"), "--clean", "--single-transaction", *where]
    return lambda: subprocess.run(command, input=dumped, check=True)


def test_a_restored_database_ends_with_the_same_statements(books):
    log, times, midnight = [], [], MONDAY + DAY

    def play(name):
        log.extend(events := books.clicked(name))
        times.extend([books.clock.now] * 2)
        books.biller.progress.offsets = {"log": len(log)}
        books.bill(events, logged=times[-2:])
        books.clock.now += 5 * HOUR

    play("before")
    restore = back_up(books.settings)
    for name in "abcd":
        play(name)
    sent = books.sums(until=midnight), books.sums(since=midnight)
    assert sent == ((3, 3, 0, 1.5, 0), (2, 2, 0, 1, 0))
    restore()
    with pytest.raises(Superseded):
        books.bill([])
    done = books.start().progress.offsets["log"]
    books.bill(log[done:], logged=times[done:])
    assert (books.sums(until=midnight), books.sums(since=midnight)) == sent


def test_a_ranker_notices_a_restore(books):
    def allowed():
        ranker.poller.poll()
        return bool(ranker.bidder.allowances.enter("default", books.clock.now, False)[0].size)

    books.put(daily_budget=10)
    with closing(Campaigns(books.settings)) as ranker:
        ranker.poller.poll()
        books.bill(ranker.bidder.report(books.clock.now))
        books.biller.plan()
        restores = [back_up(books.settings) for _ in range(2)]
        books.clock.now += 60
        books.biller.plan()
        assert allowed()
        restores.pop()()
        assert not allowed()  # that plan's allowances may be spent
        books.start()
        books.bill(ranker.bidder.report(books.clock.now, at_once=True))
        books.biller.plan()
        assert allowed()

        books.put("lost")
        ranker.poller.poll()
        restores.pop()()
        books.clock.now += 1
        books.put("new")  # with the number and the revision that "lost" had
        ranker.poller.poll()
        assert list(ranker.bidder.directory.numbers) == ["c", "new"]
