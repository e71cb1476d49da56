"""The default policy explores an ad as far as its future auctions can repay."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adbandit.ranking.horizon import Horizon
from tests.support.loop import Market, ads


def offered(horizon, requests):
    """Ad 1 is in every request, and ad 2 in one of a hundred."""
    for number in range(requests):
        horizon.ahead(np.array([1, 2] if number % 100 == 0 else [1]), note=True)
        horizon.shown(1)
    return horizon.ahead(np.array([1, 2]), note=False)


def test_an_ad_has_as_many_auctions_ahead_as_behind_and_other_rankers_count_too():
    horizon, expected = Horizon(), np.array([10_000, 100]) * 10 * 0.505**3
    assert offered(horizon, 10_000) == pytest.approx(expected, rel=0.05)
    horizon.compare(learnt=40_000)
    assert offered(horizon, 0) == pytest.approx(4 * expected, rel=0.05)


def bonuses(**settings):
    """Of two ads that were never shown: one is always offered, and the other hardly ever."""
    market = Market(model="blr", hash_bits=12, **settings)
    for name in ("rare", "common"):
        body = {"candidates": [{"id": "known"}, {"id": name, "bid": 1e-6}]}
        market.play(1 if name == "rare" else 2000, lambda body=body: body, lambda *_: 0.1)
    return [ad.score / ad.ctr for ad in map(market.look, ("rare", "common"))]


def test_an_ad_with_few_auctions_ahead_gets_no_bonus_unless_the_plain_rule_is_asked_for():
    rare, common = bonuses()
    assert rare < 1.02 and common > 1.5
    rare, common = bonuses(exploration=1)
    assert rare == pytest.approx(common) and rare > 1.5


RATES = {"a": 0.3, "b": 0.18, "c": 0.16, "d": 0.1}


def established(**settings):
    market = Market(model="blr", hash_bits=12, **settings)
    market.play(3000, lambda: ads(*RATES) | {"k": 4}, lambda _, ad: RATES[ad.id])
    return market


def test_an_ad_that_is_tried_takes_the_last_slot():
    slate = established().bandit.rank(ads(*RATES, "new") | {"k": 2}).ads
    assert [ad.id for ad in slate] == ["a", "new"] and slate[0].score > slate[1].score


def test_thompson_draws_around_the_bonus_and_tries_an_ad_in_the_last_slot():
    market, body = established(policy="thompson"), ads(*RATES, "new") | {"k": 2, "shadow": True}
    slates = [market.bandit.rank(body).ads for _ in range(200)]
    assert sum([ad.id for ad in slate] == ["a", "new"] for slate in slates) > 160
    lifts = [ad.score / ad.ctr for ad in map(market.look, ["new"] * 200)]
    assert np.quantile(lifts, 0.05) > 1 and max(lifts) > 2 * min(lifts)


def test_thompson_does_not_spend_a_long_gap_between_versions_on_an_unknown_ad():
    market = established(policy="thompson")
    shown = market.play(3000, lambda: ads(*RATES, "new"), lambda *_: 0, every=10**9)
    assert 10 < sum(ad.id == "new" for ad in shown) < 100


def test_plain_thompson_draws_around_the_estimate():
    market = established(policy="thompson", exploration=1)
    assert 80 < sum(ad.score > ad.ctr for ad in map(market.look, ["new"] * 200)) < 120


def test_a_well_known_ad_is_tried_again_for_an_audience_that_it_has_not_met():
    market = Market(model="blr", hash_bits=14)

    def request():
        return ads("a", "b", "c") | {"k": 3, "context": {"city": f"c{market.rng.integers(3)}"}}

    def rate(body, ad):
        return 0.3 if body["context"]["city"] == f"c{'abc'.index(ad.id)}" else 0.05

    market.play(4000, request, rate)
    met, unmet = (ad.score / ad.ctr for ad in (market.look("a", city=c) for c in ("c1", "new")))
    assert unmet > 1.2 * met


def test_threads_count_every_request_once():
    horizon, interval = Horizon(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(offered, [horizon] * 4, [3000] * 4))
    finally:
        sys.setswitchinterval(interval)
    assert horizon._requests + len(horizon._waiting) == 12_000
