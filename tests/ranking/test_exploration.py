"""The default policy explores an ad as far as its future auctions can repay."""

import numpy as np
import pytest

from adbandit.model.features.tokens import key_of
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.ranking.exploration import auctions_ahead, horizon_of
from tests.support.experiment import Experiment
from tests.support.loop import Market, ads


def test_all_rankers_offers_count_and_every_ranker_has_the_same_horizon():
    test = Experiment()
    rankers = test.ranker, Ranker(test.settings, test.clock)
    for number in range(1000):
        test.ranker = rankers[number // 100 % 2]
        names = ["a", *(["b"] * (number // 100 % 2)), *(["c"] * (number % 10 == 0))]
        test.play(1, dict.fromkeys("abc", 0.1), read=False, **ads(*names))
    snapshot = Snapshot.from_bytes(test.snapshot().to_bytes())
    a, b, c = auctions_ahead(snapshot.horizon, np.array([key_of(f"i{ad}") for ad in "abc"]))
    assert (b / a, c / a) == pytest.approx((5 / 9, 0.1), rel=0.05)
    scores = set()
    for ranker in (*rankers, Ranker(test.settings)):
        ranker.load("default", snapshot)
        slate = ranker.rank(ads("c", "new") | {"k": 2, "shadow": True}).response.ads
        scores.add(tuple(ad.score for ad in slate))
    assert len(scores) == 1


def test_under_steady_turnover_the_horizon_does_not_depend_on_the_uptime():
    def new_ad_s(now):
        """100 ads live for 20,000 requests on average, and each is in a fifth of them."""
        rng = np.random.default_rng(0)
        first = np.sort(rng.uniform(0, now, now // 200))
        last = np.minimum(first + rng.exponential(20_000, len(first)), now)
        offers = 1 + rng.poisson((last - first) / 5)
        return horizon_of(np.arange(len(first)), offers, first, last, now).usual

    found = [new_ad_s(now) for now in (10**5, 10**6, 10**7)]
    assert 4000 / 1.5 < min(found) <= max(found) < 1.5 * min(found)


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


@pytest.mark.slow
def test_thompson_draws_around_the_bonus_and_tries_an_ad_in_the_last_slot():
    market, body = established(policy="thompson"), ads(*RATES, "new") | {"k": 2, "shadow": True}
    slates = [market.bandit.rank(body).ads for _ in range(200)]
    assert sum([ad.id for ad in slate] == ["a", "new"] for slate in slates) > 160
    lifts = [ad.score / ad.ctr for ad in map(market.look, ["new"] * 200)]
    assert np.quantile(lifts, 0.05) > 1 and max(lifts) > 2 * min(lifts)


@pytest.mark.slow
def test_thompson_does_not_spend_a_long_gap_between_versions_on_an_unknown_ad():
    market = established(policy="thompson")
    shown = market.play(3000, lambda: ads(*RATES, "new"), lambda *_: 0, every=10**9)
    assert 10 < sum(ad.id == "new" for ad in shown) < 100


def test_plain_thompson_draws_around_the_estimate():
    market = established(policy="thompson", exploration=1)
    assert 80 < sum(ad.score > ad.ctr for ad in map(market.look, ["new"] * 200)) < 120


@pytest.mark.slow
def test_a_well_known_ad_is_tried_again_for_an_audience_that_it_has_not_met():
    market = Market(model="blr", hash_bits=14)

    def request():
        return ads("a", "b", "c") | {"k": 3, "context": {"city": f"c{market.rng.integers(3)}"}}

    def rate(body, ad):
        return 0.3 if body["context"]["city"] == f"c{'abc'.index(ad.id)}" else 0.05

    market.play(4000, request, rate)
    met, unmet = (ad.score / ad.ctr for ad in (market.look("a", city=c) for c in ("c1", "new")))
    assert unmet > 1.2 * met
