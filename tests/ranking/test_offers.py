"""Rankers count every offer, and the trainer adds up their sums."""

import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from adbandit.core import events
from adbandit.evaluation.ads.inspection import ad_report
from adbandit.evaluation.ads.offers import OfferStats
from adbandit.evaluation.ads.reasons import standing
from adbandit.ranking import Ranker
from tests.support.experiment import Experiment
from tests.support.loop import Clock, ads, arm_settings

NO_CLICKS = dict.fromkeys("abcd", 0)


def ranker_of(clock=None, **top):
    return Ranker(arm_settings(top, policy="greedy"), clock or Clock(), seed=0)


def book_of(*rankers):
    book = OfferStats()
    for event in (event for ranker in rankers for event in ranker.offers.take()):
        book.add(event, np.inf)
    return book


def bids(**amounts):
    return [{"id": name, "bid": bid} for name, bid in amounts.items()]


def why(test, ad_id):
    return ad_report(test.pipelines["default"].ads, "default", ad_id)


def test_every_offer_of_every_thread_and_ranker_counts_once_and_no_shadow_does():
    rankers, interval = [ranker_of(), ranker_of()], sys.getswitchinterval()

    def send(number):
        body = {"candidates": bids(a=2, b=1), "shadow": number % 5 == 0}
        rankers[number % 2].rank(body)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(send, range(1000)))
    finally:
        sys.setswitchinterval(interval)
    book = book_of(*rankers)
    a, b = standing(book, "a"), standing(book, "b")
    assert (book.requests, a.offers, a.wins, b.offers, b.lost["bid"]) == (800,) * 5


def test_sums_count_once_through_repeats_and_a_restore_and_damaged_ones_are_set_aside():
    test = Experiment()
    test.play(150, NO_CLICKS, candidates=bids(a=2, b=1))
    logged = [one.value for one in test.records if b'"type":"offers"' in one.value]
    test.pipelines["default"] = test.restored()
    for value in logged:
        test.append(value)
    event = msgspec.structs.replace(events.decode(test.records[-1]), serial=99)
    for sums in (b"junk", zlib.compress(bytes(10**6)), zlib.compress(b"\xff" * 208)):
        test.append(events.encode(msgspec.structs.replace(event, sums=sums)).value)
    assert len(test.pipelines["default"].feed.consume(test.batch())) == 3
    assert len(logged) == 2 and why(test, "b").offers == 150


def test_an_ad_that_a_higher_bid_of_its_group_shuts_out_is_told_so():
    test = Experiment({"default": {"policy": "greedy"}})
    own = [{"id": "a", "bid": 2, "group": "shop"}, {"id": "b", "bid": 1}, {"id": "c", "bid": 0.5}]
    test.play(1000, NO_CLICKS, candidates=own, k=2, max_per_group=1)
    assert (why(test, "a").loses_on, why(test, "c").loses_on) == (None, "bid")
    assert "won 1,000 of its 1,000" in why(test, "a").why
    own.append({"id": "d", "bid": 3, "group": "shop"})
    test.play(300, NO_CLICKS, candidates=own, k=2, max_per_group=1)
    a = why(test, "a")
    assert (a.loses_on, a.wins, a.lost["group"], a.suggested_bid) == ("group", 1000, 300, 3.01)
    assert "about 0%" in a.why and "its own group" in a.why and "A bid of 3.01" in a.why


def test_an_ad_that_is_withdrawn_is_not_offered_since_then():
    test = Experiment()
    test.play(75, NO_CLICKS, candidates=bids(a=9, b=1))
    last = test.clock.now
    test.play(200, NO_CLICKS, candidates=bids(b=1))
    a = why(test, "a")
    assert (a.loses_on, a.offers, a.last_offered) == (
        "not offered",
        75,
        pytest.approx(last, abs=0.01),
    )
    assert "not been offered since 2023-11-14 22:13:27 UTC" in a.why and "200 requests" in a.why


@pytest.mark.parametrize(("rivals", "enough"), [({}, 0.1), ({"b": 1}, 1.01)])
def test_a_bid_that_falls_under_the_reserve_is_named_with_it(rivals, enough):
    test = Experiment({"default": {"policy": "greedy"}}, reserve_price=0.1)
    test.play(300, NO_CLICKS, candidates=bids(a=3, **rivals))
    test.play(3, NO_CLICKS, candidates=bids(a=0.05, **rivals))
    assert "last bid, of 0.05, was under the reserve price of 0.1" in why(test, "a").why
    test.play(297, NO_CLICKS, candidates=bids(a=0.05, **rivals))
    a = why(test, "a")
    assert (a.cause, a.bid, a.lost["reserve"], a.suggested_bid) == ("reserve", 0.05, 300, enough)
    assert "its bid of 0.05 is under the reserve price of 0.1" in a.why


@pytest.mark.parametrize(
    "terms", [{}, {"boost": 0.5}, {"bid_per": "impression"}, {"bid_per": "conversion"}], ids=str
)
def test_the_suggested_bid_wins_about_half_of_what_was_lost(terms):
    test, rates = Experiment(), {"a": 0.1, "b": 0.3, "c": 0.2, "d": 0.2}
    for _ in range(3):
        test.play(200, rates, candidates=bids(**dict.fromkeys(rates, 1)), k=4)
        test.publish()

    def wins(bid):
        won = 0
        for amounts in test.rng.lognormal(0, 0.5, (300, 3)).tolist():
            rivals = bids(**dict(zip("bcd", amounts, strict=True)))
            body = {"k": 2, "candidates": [{"id": "a", "bid": bid} | terms, *rivals]}
            won += any(ad.id == "a" for ad in test.rank(body).ads)
        test.read()
        return won / 300

    assert wins(0.01) == 0
    assert 0.35 < wins(why(test, "a").suggested_bid) < 0.65


def test_a_random_slate_and_a_tie_are_no_fault_of_the_bid():
    ranker = ranker_of(random_share=0.2)
    for _ in range(400):
        ranker.rank(ads("a", "b", "c"))
    a = standing(book_of(ranker), "a")
    assert (a.cause, a.loses_on) == ("tie", None) and 30 < a.lost["policy"] < 80
    assert a.wins + a.lost["tie"] + a.lost["policy"] == 400


def test_sums_are_due_within_seconds_unless_they_would_outweigh_the_decisions():
    few, many = ranker_of(clock := Clock()), ranker_of(clock)
    for number in range(29):
        few.rank(ads("a", "b"))
        many.rank(ads(*range(400 * number, 400 * number + 400)))
        clock.now += 1
        assert bool(few.offers.take(clock.now)) == number % 2
        if number > 1:
            assert not many.offers.take(clock.now)
    assert sum(len(event.ids) for event in many.offers.take(clock.now + 1)) == 29 * 400


def test_only_the_most_offered_ads_are_kept(monkeypatch):
    monkeypatch.setattr("adbandit.evaluation.ads.offers.MOST_OFFERED", 1000)
    ranker, book = ranker_of(), OfferStats()
    for number in range(100):
        ranker.rank(ads("steady", *range(100 * number, 100 * number + 100)))
        for event in ranker.offers.take() if number % 10 == 9 else ():
            book.add(event, np.inf)
    assert len(book.places) <= 1000 and book.requests == standing(book, "steady").offers == 100
    assert sum("most offered" in standing(book, str(n)).why for n in range(10_000)) >= 9000
