"""What events are charged, and how the charges are kept."""

import random
from collections import Counter

import pytest

from adbandit.campaigns.billing import waiting
from adbandit.campaigns.billing.history import Windows
from adbandit.campaigns.store import tables
from tests.support.shop import DAY, MONDAY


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
    # A row for each request, one against repeated clicks, and one for the user's orders.
    for wait, left in ((DAY, 4), (Windows.of(books.settings).kept, 0)):
        books.clock.now += wait
        books.bill([])
        assert books.count(tables.histories) == left
    assert books.bill(events).unbilled == 1
    assert books.sums() == (2, 1, 0, 0.5, 0)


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
    assert books.count(tables.lines) == 1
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
    assert books.sums()[1:] == (1, 0, 0.5, 0) and books.count(tables.waiting)
    books.clock.now += 0.1
    sent = books.sums(until=(end := books.clock.now))
    books.clock.now += 60
    books.bill([])
    assert books.sums(until=end) == sent and not books.count(tables.waiting)
    assert books.sums()[0] == sum(one.impressions for one in books.accounts.page()) == 61
