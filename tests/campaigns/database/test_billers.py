"""Billers that fail, restart or compete charge once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from adbandit.campaigns.biller import Superseded, read_progress
from adbandit.campaigns.billing.charging import Charging
from adbandit.campaigns.store import tables
from tests.support.books import Books
from tests.support.shop import DAY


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
    assert not any(books.count(one) for one in (tables.lines, tables.totals, tables.histories))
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


def test_a_biller_whose_clock_jumps_forgets_no_charge(books):
    books.biller.progress.taken = {"log": books.clock.now}
    books.bill(events := books.clicked("r"))
    for jump in (365 * DAY, -365 * DAY):
        books.clock.now += jump
        books.bill([])
    books.bill(events)
    assert books.sums() == (1, 1, 0, 0.5, 0)
