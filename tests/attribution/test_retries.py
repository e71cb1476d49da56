"""Requests that are answered twice, given up on, or taken back whole."""

import json

import numpy as np
import pytest

from adbandit.core.wire.schema import ATTEMPT
from adbandit.ranking import Ranker
from tests.support.loop import Market, ads, click
from tests.support.sales import Sales

PASSTHROUGH = {"default": {"policy": "passthrough"}}


def ask(test, names, request_id="r", attempt=None, bid=1.0, **fields):
    """The first candidate wins, so a retry in another order gets another answer."""
    test.clock.now += 0.1
    body = {"request_id": request_id, "candidates": [{"id": n, "bid": bid} for n in names]} | fields
    body |= {"ext": {ATTEMPT: attempt}} if attempt else {}
    test.rank(json.dumps(body, separators=(",", ":")).encode())


def shown(test):
    test.read()
    book = test.pipelines["default"].ads
    counts = {name: book.ads["impressions"][place] for name, place in book.places.items()}
    assert sum(counts.values()) == test.counts()[0]
    return "".join(sorted(name * int(count) for name, count in counts.items()))


@pytest.mark.slow
def test_retrying_every_request_does_not_halve_the_rate():
    market, names = Market(model="blr", hash_bits=12, policy="random"), [*"abcdefgh"]
    for number in range(2500):
        market.clock.now += 1
        market.bandit.rank(body := ads(*names) | {"request_id": number})
        if number % 100 == 50:  # the first answer is then learnt before the second comes
            market.bandit.update()
        seen = market.bandit.rank(body).ads[0]
        market.bandit.feedback([click(number, seen.id)] * (number % 10 == 0))
    market.bandit.update()
    assert dict(market.bandit.status().trained) == {
        "impressions": 2500,
        "clicks": 250,
        "conversions": 0,
    }
    assert np.mean([market.look(name).ctr for name in names]) == pytest.approx(0.1, rel=0.1)


def test_the_later_answer_stands_unless_feedback_shows_that_another_was_seen():
    test = Sales(PASSTHROUGH)
    ask(test, "ab", context={"x": 1, "y": 2})
    assert shown(test) == "a"
    test.ranker = Ranker(test.settings, test.clock)
    ask(test, "ba", context={"y": 2, "x": 1})
    assert shown(test) == "b"
    test.restart()
    test.feedback(click("r", "a"))
    assert shown(test) == "a"
    test.feedback(click("r", "b"))
    assert shown(test) == "ab" and test.counts() == (2, 2, 0)


def test_a_click_is_priced_by_the_answer_that_was_seen():
    test = Sales(PASSTHROUGH, auction="first")
    for bid in (1, 2):
        ask(test, "a", bid=bid)
        test.read()
    test.feedback(click("r", "a"))
    ask(test, "a", bid=4)  # it came after the click
    assert test.revenue() == 2 and test.counts() == (1, 1, 0)


def test_one_id_for_different_placements_counts_each_and_can_be_retracted_whole():
    test = Sales(PASSTHROUGH)
    for names, fields in [
        ("ab", {"context": {"at": 1}}),
        ("ba", {"context": {"at": 2}}),
        ("c", {}),
    ]:
        ask(test, names, **fields)
    test.feedback(click("r", "b"))
    assert shown(test) == "abc"
    test.feedback({"request_id": "r", "event": "retract"})
    ask(test, "d")
    assert shown(test) == "" and test.report().retracted == 4 and not test.report().warnings


@pytest.mark.parametrize("early", [False, True])
def test_an_abandoned_attempt_goes_alone(early):
    test, retract = Sales(PASSTHROUGH), {"request_id": "r", "event": "retract", "attempt": "x"}
    ask(test, "c", attempt="w")
    ask(test, "ab", attempt="y")
    test.feedback([retract] * early)
    test.read()
    ask(test, "ba", attempt="x")  # it was given up on first, and answered last
    test.read()
    test.feedback(retract)
    assert shown(test) == "ac" and not test.report().warnings


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_order_and_any_batches_give_the_same_counts(seed):
    rng, source = np.random.default_rng(seed), Sales(PASSTHROUGH, auction="first")
    for number in range(60):
        for attempt in range(1, rng.integers(2, 5)):
            names = rng.permutation([*"abc"] if rng.random() < 0.8 else [*"cde"])
            ask(source, names, number, str(attempt), bid=attempt, k=2)
        events = [click(number, str(rng.choice([*"abcd"]))), click(number, "c", event="dismiss")]
        retract = {"request_id": number, "event": "retract"}
        events += [retract | {"attempt": "1"}, retract | {"ad_id": "b"}, retract]
        source.feedback(
            [
                one
                for one, p in zip(events, [0.7, 0.2, 0.3, 0.1, 0.1], strict=True)
                if rng.random() < p
            ]
        )
    results = []
    for size in (10**6, 1, 7):
        test = Sales(PASSTHROUGH, auction="first")
        test.clock.now, sums = source.clock.now, {}
        order = rng.permutation(len(source.records) * 2) % len(source.records)
        for step, place in enumerate(order if size < 10**6 else np.sort(order)):
            test.append(source.records[place].value)
            if step % size == size - 1:
                test.restart() if step % 200 == 6 else test.read()
        test.read()
        arm, book = test.report().arms["default"], test.pipelines["default"].ads
        for name, place in book.places.items():
            sums[name] = book.ads[["impressions", "clicks", "revenue"]][place].tolist()
        results.append((sums, arm.requests, test.report().retracted))
    assert results[0] == results[1] == results[2] and results[0][1] > 40
