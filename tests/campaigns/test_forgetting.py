"""A forgotten user's bills."""

from contextlib import closing

import pytest

from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.events import OrderEvent, Record, SoldItem
from adbandit.core.forgetting import Forgotten, erasures_of
from tests.support.books import Books
from tests.support.traces import USER, files_with_traces


@pytest.mark.parametrize("billed", [0, 1, 2, 7])
def test_a_biller_that_was_behind_charges_what_it_would_have(billed, tmp_path):
    with closing(Books(make_settings({"data_dir": tmp_path}))) as books:
        books.put()
        books.start()
        given = books.clicked("paid", user_id=USER) + books.clicked("repeat", user_id=USER)
        books.clock.now += 1
        given += books.clicked("sold", user_id=USER, bid_per="conversion", price=2)
        sale = {"order_id": "o", "user_id": USER, "items": [SoldItem("ad", 10)]}
        given.append(OrderEvent(time=books.clock.now, **sale))
        books.bill(given[:billed])
        records = [Record("0", 0, events.encode(event).value, 0.0) for event in given]
        erasures = erasures_of([USER], books.clock.now, [books.biller.tokens.user(USER)])
        screened = Forgotten(erasures).screen(records)
        books.bill(list(map(events.decode, screened)))  # also what it has had, as after a restore
        assert books.sums() == (3, 1, 1, 2.5, 0)  # the repeated click is free
        assert not files_with_traces(tmp_path)
