"""A large network scores only the hopeful candidates."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from adbandit.model.features.encoder import Side
from adbandit.ranking import Ranker
from adbandit.ranking.deep import DeepScorer
from tests.support.loop import arm_settings, examples, trained

HIDDEN = [256, 160]


@cache
def snapshot():
    found = trained(arm_settings(hidden=HIDDEN), 4000).snapshot(1, 0.0)
    assert not found.deep.is_silent()
    return replace(found, conversion=found.wide)


def ranker(policy="ucb", **top):
    made = Ranker(arm_settings(top, hidden=HIDDEN, policy=policy), seed=0)
    made.load("default", snapshot())
    return made


def request(seed, mixed=False):
    rng, rows = np.random.default_rng(seed), examples(12, seed)
    candidates = []
    for n in range(80):
        ad = {"id": f"ad{n}", "bid": rng.uniform(0.2, 2), "features": rows[n % 12].ad}
        if mixed:
            unit, size = [("click", 1), ("conversion", 5), ("impression", 0.2)][n % (2 + seed % 2)]
            ad |= {"bid": ad["bid"] * size, "bid_per": unit, "group": n % 5}
        candidates.append(ad)
    terms = {"reserve_price": 0.5 * (1 - seed % 2), "max_per_group": 1} if mixed else {}
    return {"context": rows[0].context, "candidates": candidates, "k": 3, "shadow": True} | terms


@pytest.fixture
def scored(monkeypatch):
    counts, score = [], DeepScorer.score
    monkeypatch.setattr(DeepScorer, "score", lambda *a: counts.append(len(a[2])) or score(*a))
    return counts


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("policy", ["ucb", "greedy"])
def test_slates_and_prices_are_those_of_scoring_all(policy, mixed, scored, monkeypatch):
    def play():
        serving = ranker(policy)
        return [serving.rank(request(seed, mixed)).response.ads for seed in range(40)]

    quick, work = play(), sum(scored)
    monkeypatch.setattr("adbandit.ranking.shortlist._LARGE", 10**9)
    whole = play()
    assert work < (sum(scored) - work) / 3
    pairs = [
        pair for slates in zip(quick, whole, strict=True) for pair in zip(*slates, strict=True)
    ]
    assert np.mean([one.id == other.id for one, other in pairs]) > 0.95
    revenues = np.array([[ad.price * ad.ctr for ad in pair] for pair in pairs if not mixed])
    assert mixed or revenues[:, 0].sum() == pytest.approx(revenues[:, 1].sum(), rel=0.01)


@pytest.mark.parametrize("mixed", [False, True])
def test_an_ad_of_a_random_slate_has_its_exact_rate(mixed):
    serving = ranker(random_share=1)
    for body in (request(seed, mixed) for seed in range(10)):
        for ad in serving.rank(body).response.ads:
            alone = body | {"candidates": [c for c in body["candidates"] if c["id"] == ad.id]}
            (exact,) = serving.rank(alone | {"reserve_price": 0}).response.ads
            assert (ad.ctr, ad.uncertainty) == pytest.approx((exact.ctr, exact.uncertainty), 1e-3)


def test_no_bid_per_impression_is_served_under_its_floor():
    serving = ranker("greedy")
    for body in map(request, range(10)):
        rates = {ad.id: ad.ctr for ad in serving.rank(body | {"k": 80}).response.ads}
        for ad in body["candidates"]:
            ad |= {"bid": 0.99 * rates[ad["id"]], "bid_per": "impression"}
        assert not serving.rank(body | {"reserve_price": 1}).response.ads


def test_propensities_are_the_shares_of_slates():
    serving, body = ranker("thompson", random_share=0.2), request(0)
    firsts = [serving.rank(body).response.ads[0] for _ in range(1000)]
    for name, count in Counter(ad.id for ad in firsts).items():
        (chance,) = {ad.propensity for ad in firsts if ad.id == name}
        assert abs(count - 1000 * chance) < 4 * (1000 * chance) ** 0.5 + 2


def test_a_new_version_weighs_the_ads_of_the_last_without_encoding_them(monkeypatch):
    warm, cold, old = ranker("greedy"), ranker("greedy"), snapshot()
    wide = replace(old.wide, means=old.wide.means * 0.5)
    deep = replace(old.deep, embeddings=old.deep.embeddings * 0.5)
    before = warm.rank(request(0)).response.ads
    for serving in (warm, cold):
        serving.load("default", replace(old, wide=wide, deep=deep))  # under the same number
    wanted = cold.rank(request(0)).response.ads
    monkeypatch.delattr(Side, "encode_all")  # which each ad that is not cached needs
    assert warm.rank(request(0)).response.ads == wanted != before
