"""What the database of campaigns and bills promises, on SQLite and on PostgreSQL alike."""

import random
import sqlite3
import subprocess
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, inspect, select

from adbandit.campaigns.biller import Superseded, read_progress
from adbandit.campaigns.billing import waiting
from adbandit.campaigns.billing.charging import Charging
from adbandit.campaigns.billing.history import Windows
from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.store import tables
from adbandit.campaigns.store.changes import follow
from adbandit.campaigns.store.database import Database
from adbandit.campaigns.store.location import embedded_path
from adbandit.core.config import make_settings
from adbandit.core.errors import AdbanditError, FormatError, Unavailable
from adbandit_services.ranker.campaigns import Campaigns
from tests.support.books import Books
from tests.support.daemons import free_port, postgres_program
from tests.support.processes import System
from tests.support.servers import address, new_database
from tests.support.shop import DAY, HOUR, MONDAY


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def stores(request):
    with ExitStack() as stack:
        yield {} if request.param == "sqlite" else {"database": stack.enter_context(new_database())}


@pytest.fixture
def settings(stores, tmp_path):
    return make_settings({"data_dir": tmp_path / "data"} | stores)


@pytest.fixture
def books(settings):
    with closing(Books(settings)) as made:
        made.put()
        made.start()
        yield made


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


def count(books, table):
    with books.database.transaction() as db:
        return db.scalar(select(func.count()).select_from(table))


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
    assert count(books, tables.campaigns) == 1


def test_names_and_amounts_are_kept_exactly(books):
    names = ["NULL", "Z", "a\"b'c\\d,{e}\n%s", "é😀"]
    for name in names:
        books.put(name, advertiser=name, bid=99_999_999.999999)
        books.bill(books.clicked(name, campaign=name, price=99_999_999.999999))
    rows = books.accounts.statement()
    assert [(row.advertiser, row.campaign) for row in rows] == [(name, name) for name in names]
    assert {row.charged for row in rows} == {99_999_999.999999}


def random_traffic(books, rng):
    """Events over a midnight, and the counts and millionths that they come to, by campaign."""
    events, expected = [], {unit: Counter() for unit in ("impression", "click", "conversion")}
    for i in range(120):
        books.clock.now = MONDAY + DAY + rng.uniform(-600, 600)
        unit, price = rng.choice(list(expected)), rng.randrange(1, 10**6)
        bid_per = None if unit == "click" else unit
        decision = books.decision(f"r{i}", unit, price / 1e6, bid_per, user_id=f"u{i}")
        kinds = [kind for kind in ("click", "conversion") if rng.random() < 0.5]
        lost, retracted = kinds and rng.random() < 0.2, rng.random() < 0.2
        events += [] if lost else [decision]
        for kind in kinds + ["retract"] * retracted:
            books.clock.now += rng.uniform(0, 60)
            ways = [True] if lost else rng.choice([[True], [False], [True, False]])
            events += [books.feedback(decision, kind, token) for token in ways]
        if not retracted:
            expected[unit].update([*kinds, "impression"])
            expected[unit]["spend"] += price * (unit in (*kinds, "impression"))
    books.clock.now = MONDAY + DAY + 900
    return events, expected


@pytest.mark.parametrize("seed", range(3))
def test_the_bill_is_a_plain_sum_in_any_order_with_repeats_and_over_any_turns(books, seed):
    for unit in ("impression", "click", "conversion"):
        books.put(unit, bid_per=unit)
    events, expected = random_traffic(books, rng := random.Random(seed))
    events += rng.choices(events, k=len(events) // 2)
    rng.shuffle(events)
    while events:
        size = rng.choice([1, 10, 100])
        books.bill(events[:size])
        del events[:size]
        if rng.random() < 0.3:
            books.start()
    for unit, sums in expected.items():
        rows = [row for row in books.accounts.statement() if row.campaign == unit]
        read = books.accounts.get(unit)
        for kind in expected:
            assert sum(getattr(row, f"{kind}s") for row in rows) == sums[kind]
            assert getattr(read, f"{kind}s") == sums[kind]
        assert sum(round(1e6 * (row.charged - row.credited)) for row in rows) == sums["spend"]
        assert read.spend_total == sums["spend"] / 1e6


def test_no_new_biller_bills_beyond_a_budget(books):
    books.put(daily_budget=1.2, total_budget=2)
    for day, total in enumerate((1.2, 2, 2)):
        for i in range(3):
            books.start()
            books.bill(books.clicked(f"{day}-{i}"))
        assert books.sums()[3] == total
        books.clock.now += DAY


def test_a_failed_turn_stores_nothing(books, monkeypatch):
    events = books.clicked("r")
    books.biller.progress.offsets = {"log": 2}
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Charging, "expire", lambda *_: 1 / 0)  # the last step
        books.bill(events)
    assert not any(count(books, one) for one in (tables.lines, tables.totals, tables.histories))
    with pytest.raises(Superseded):  # what it has in memory was never stored
        books.bill(events)
    assert books.start().progress.offsets == {}
    books.bill(events)
    assert books.sums() == (1, 1, 0, 0.5, 0)


def test_a_biller_that_was_replaced_does_nothing_more(books):
    old, _ = books.biller, books.start()
    for work in (lambda: old.bill(books.clicked("r"), None), old.plan, old.save):
        with pytest.raises(Superseded):
            work()
    assert books.sums() == (0, 0, 0, 0, 0)


def test_a_standby_does_not_replace_a_biller_that_has_worked_meanwhile(books):
    with books.database.transaction() as db:
        stamp, _ = read_progress(db)
    books.bill([])
    with pytest.raises(Superseded):
        books.start(after=stamp)
    books.bill([])


def test_rival_billers_charge_once_and_within_the_budget(books):
    books.put("small", total_budget=3.2)
    pages = [books.clicked(f"a{i}") + books.clicked(f"b{i}", campaign="small") for i in range(12)]

    def work(_):
        with closing(Books(books.settings)) as own:
            for page in pages:
                with suppress(Superseded):
                    own.start().bill(page, None)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    books.start().bill([event for page in pages for event in page], None)
    assert [row.charged for row in books.accounts.statement()] == [6, 3.2]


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
        ranker.poll()
        return bool(ranker.bidder.allowances.enter("default", books.clock.now, False)[0].size)

    books.put(daily_budget=10)
    with closing(Campaigns(books.settings)) as ranker:
        ranker.poll()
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
        ranker.poll()
        restores.pop()()
        books.clock.now += 1
        books.put("new")  # with the number and the revision that "lost" had
        ranker.poll()
        assert list(ranker.bidder.directory.numbers) == ["c", "new"]


@pytest.mark.parametrize("stop", [{"paused": True}, {"end": "2027-01-04T12:01:00Z"}])
def test_an_auction_over_five_seconds_after_a_pause_or_an_end_is_free(books, stop):
    books.clock.now += 60
    books.put(**stop)
    books.clock.now += 4.9
    assert books.bill(books.clicked("in time")).charged == 0.5
    books.clock.now += 0.2
    assert books.bill(books.clicked("late")).given_away == 0.5
    assert books.sums() == (2, 2, 0, 0.5, 0)


def test_with_its_decision_lost_a_token_is_billed_and_ids_are_counted_as_unbilled(books):
    by_token, by_ids = books.decision("token"), books.decision("ids")
    books.bill([books.feedback(by_token), books.feedback(by_ids, token=False)])
    assert books.sums() == (1, 1, 0, 0.5, 0)
    books.clock.now += DAY
    assert books.bill([]).unbilled == books.start().progress.unbilled == 1


def test_a_token_sets_the_price_though_a_sale_was_put_down_to_another_try(books):
    seen = books.decision("r", price=0.3, digest=1)
    books.clock.now += 1
    books.bill([seen, books.decision("r", digest=1), books.feedback(seen, "conversion", False)])
    books.bill([books.feedback(seen)])
    assert books.sums() == (1, 1, 1, 0.3, 0)


def test_histories_expire_and_their_events_are_then_too_old_to_bill(books):
    books.bill([*(events := books.clicked("r", user_id="u")), books.decision("unclicked")])
    for wait, left in ((DAY, 3), (Windows.of(books.settings).kept, 0)):
        books.clock.now += wait
        books.bill([])
        assert count(books, tables.histories) == left
    assert books.bill(events).unbilled == 1
    assert books.sums() == (2, 1, 0, 0.5, 0)


def test_a_biller_whose_clock_jumps_forgets_no_charge(books):
    books.biller.progress.taken = {"log": books.clock.now}
    books.bill(events := books.clicked("r"))
    for jump in (365 * DAY, -365 * DAY):
        books.clock.now += jump
        books.bill([])
    books.bill(events)
    assert books.sums() == (1, 1, 0, 0.5, 0)


@pytest.mark.parametrize(
    "odd", [{"price": 1e300}, {"price": -1}, {"digest": 2**70}, {"time": -1e11}]
)
def test_a_decision_that_no_ranker_could_have_made_stops_no_billing(books, odd):
    turn = books.bill([books.decision("odd", bid_per="impression", **odd), *books.clicked("r")])
    assert (turn.unbilled, books.sums()) == (1, (1, 1, 0, 0.5, 0))


def test_free_impressions_share_a_line_but_change_no_statement_that_was_given_out(books):
    for i in range(20):
        books.put(f"other-{i}")
    for i in range(8):
        books.bill([books.decision(f"r{i}")])
        books.clock.now += 0.5
    assert count(books, tables.lines) == 1
    sent = books.sums(until=(end := books.clock.now))
    books.bill([books.decision("later")])
    assert books.sums(until=end) == sent == (8, 0, 0, 0, 0)
    assert books.sums(since=end) == (1, 0, 0, 0, 0)


def test_with_many_campaigns_free_impressions_wait_and_none_is_lost(books, monkeypatch):
    monkeypatch.setattr(waiting, "GROUP", 2)
    names = [books.put(f"c{i}").id for i in range(12)]
    for turn in range(5):
        books.start()
        books.bill([books.decision(f"{turn}-{name}", name) for name in names * 2])
        books.clock.now += 0.5
    books.bill(books.clicked("paid"))
    assert books.sums()[1:] == (1, 0, 0.5, 0) and count(books, tables.waiting)
    books.clock.now += 0.1
    sent = books.sums(until=(end := books.clock.now))
    books.clock.now += 60
    books.bill([])
    assert books.sums(until=end) == sent and not count(books, tables.waiting)
    assert books.sums()[0] == sum(one.impressions for one in books.accounts.page()) == 61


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
        connection.executescript((Path(__file__).parent / "samples/campaigns-1.sql").read_text())
    with closing(Books(settings)) as books:
        assert books.start().progress.offsets == {"log": 2}
        read = books.accounts.get("c")
        assert (read.daily_budget, read.cap.impressions, read.spend_today) == (0.8, 3, 0.5)
        books.bill(books.clicked("r1", user_id="u") + books.clicked("again", user_id="u"))
        assert books.sums() == (2, 1, 0, 0.5, 0)
        books.bill(books.clicked("r2"))
        assert books.sums() == (3, 2, 0, 0.8, 0)
        books.biller.plan()
