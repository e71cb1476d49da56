"""Units of bids, boosts and groups, against the rules as the manual states them."""

from collections import Counter
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit.client.fallback import by_bid
from adbandit.core.config.service import Limits
from adbandit.core.errors import InvalidRequest
from adbandit.core.wire.request import Request
from adbandit.ranking import Ranker
from adbandit.ranking.groups import GroupLimit
from tests.support.loop import arm_settings, trained

UNITS = ["click", "impression", "conversion"]
TERMS = st.fixed_dictionaries(
    {"bid": st.floats(0.001, 10), "bid_per": st.sampled_from(UNITS)},
    optional={"boost": st.floats(0.1, 5), "group": st.sampled_from(["a", "b", 7, "7"])},
)
CANDIDATES = st.lists(TERMS, min_size=1, max_size=8).map(
    lambda ads: [ad | {"id": f"ad{i}"} for i, ad in enumerate(ads)]
)


@cache
def ranker(policy="greedy", exploration=None, **top):
    model = trained(arm_settings(model="blr", hash_bits=12), 1500).snapshot(1, 0.0)
    sales = replace(model.wide, means=-model.wide.means)
    made = Ranker(
        arm_settings(top, model="blr", hash_bits=12, policy=policy, exploration=exploration), seed=0
    )
    made.load("default", replace(model, conversion=sales))
    return made


def slate(candidates, served=None, **fields):
    return (
        (served or ranker()).rank({"candidates": candidates, "shadow": True} | fields).response.ads
    )


def rates_of(ad):
    (alone,) = slate([ad | {"bid_per": "conversion"}])
    return {"impression": 1, "click": alone.ctr, "conversion": alone.ctr * alone.cvr}


@given(
    CANDIDATES,
    st.sampled_from(["greedy", "ucb", "thompson", "random"]),
    st.integers(1, 5),
    st.sampled_from([None, 1, 2]),
    st.sampled_from([0, 0.05, 1]),
)
def test_prices_follow_the_rules(candidates, policy, k, most, reserve):
    ads = {}
    for ad in candidates:
        rate = (rates := rates_of(ad))[ad["bid_per"]]
        unit, floor = rate * ad.get("boost", 1), reserve * rates["click"] / rate
        if ad["bid"] >= floor * (1 + 1e-6):
            ads[ad["id"]] = ad | {
                "unit": unit,
                "floor": floor,
                "of": str(ad.get("group", ad["id"])),
            }
        elif ad["bid"] >= floor * (1 - 1e-6):
            return  # too near the floor for this arithmetic to say
    won = slate(candidates, ranker(policy), k=k, max_per_group=most, reserve_price=reserve)
    sizes, above = Counter(ad["of"] for ad in ads.values()), Counter()
    assert len(won) == min(k, sum(min(size, most or size) for size in sizes.values()))
    for placed in won:
        ad = ads.pop(placed.id)
        rivals = [r for r in ads.values() if r["of"] != ad["of"] and above[r["of"]] != most]
        best = max((rival["bid"] * rival["unit"] for rival in rivals), default=0)
        wanted = min(max(best / ad["unit"], ad["floor"]), ad["bid"])
        assert placed.price == pytest.approx(wanted, rel=1e-4) and placed.price <= ad["bid"]
        assert above[ad["of"]] != most and (placed.cvr is None) == (ad["bid_per"] != "conversion")
        above[ad["of"]] += 1


@given(CANDIDATES, st.lists(st.sampled_from(UNITS), min_size=8, max_size=8))
def test_under_greedy_the_unit_of_a_bid_changes_nothing(candidates, units):
    restated, expected_values = [], []
    for ad, unit in zip(candidates, units, strict=False):
        per_impression = ad["bid"] * (rates := rates_of(ad))[ad["bid_per"]]
        restated.append(ad | {"bid_per": unit, "bid": per_impression / rates[unit]})
        expected_values.append(per_impression * ad.get("boost", 1))
    for stated in (candidates, restated):
        assert expected_values[int(slate(stated)[0].id[2:])] == pytest.approx(
            max(expected_values), rel=1e-4
        )


def test_fields_that_say_nothing_give_the_usual_slate():
    plain = [{"id": f"ad{i}", "bid": 0.2 + i % 4} for i in range(8)]
    spelt = [ad | {"bid_per": "click", "boost": 1, "group": ad["id"]} for ad in plain]
    usual, other = (slate(ads, k=3, reserve_price=0.5) for ads in (plain, spelt))
    assert [(ad.id, ad.price) for ad in usual] == [(ad.id, pytest.approx(ad.price)) for ad in other]


def test_a_first_price_is_the_bid():
    candidates = [{"id": unit, "bid": n + 1, "bid_per": unit} for n, unit in enumerate(UNITS)]
    won = slate(candidates, ranker(auction="first"), k=3)
    assert {ad.id: ad.price for ad in won} == {ad["id"]: ad["bid"] for ad in candidates}


def test_exploration_covers_the_conversion_rate():
    explorer = ranker("ucb", exploration=1)

    def bonus(unit):
        (ad,) = slate([{"id": "new", "bid_per": unit}], explorer)
        return ad.score / ad.ctr / (ad.cvr or 1)

    assert bonus("conversion") > 1.05 * bonus("click") > 1.05


@pytest.mark.parametrize("most", [1, 2])
def test_chances_under_a_group_limit_are_those_of_the_draws(most):
    rng, groups = np.random.default_rng(0), np.array([0, 0, 0, 0, 1, 1, 2])
    values = np.array([[1, 1, 1, 2, 1, 1, 0], [0] * 7, [7, 6, 5, 4, 3, 2, 1]], float)
    limit, seen = GroupLimit(groups, most), np.zeros((3, 7))
    for view in values[np.arange(6000) % 3]:
        seen[range(3), limit.fill(view, 3, rng)] += 1 / 6000
    chances = [limit.chances(values, np.arange(7), np.full(7, slot)) for slot in range(3)]
    assert np.array(chances) == pytest.approx(seen, abs=0.02)
    assert limit.chances(values[1:2], np.arange(7), np.ones(7, int)) == pytest.approx(limit.uniform)


def test_logged_propensities_are_true_under_a_group_limit():
    candidates = [{"id": f"ad{i}", "group": i // 3} for i in range(5)]
    served, seen, told = ranker("thompson", random_share=0.3), Counter(), {}
    for _ in range(1500):
        for ad in slate(candidates, served, k=2, max_per_group=1):
            seen[ad.id, ad.position] += 1 / 1500
            told[ad.id, ad.position] = ad.propensity
    assert len(told) == 10 and told == pytest.approx(dict(seen), abs=0.035)


@pytest.mark.parametrize(
    ("field", "value"),
    [("bid_per", "sale"), ("boost", 0), ("boost", "2"), ("boost", float("nan")), ("group", [1])],
)
def test_a_bad_term_is_named(field, value):
    with pytest.raises(InvalidRequest) as error:
        slate([{"id": "a", field: value}])
    assert error.value.problems[0]["loc"] == ["body", "candidates", 0, field]


def test_a_bad_limit_or_value_is_named():
    with pytest.raises(InvalidRequest, match="max_per_group"):
        slate([{"id": "a"}], max_per_group=0)
    for event, value in [("conversion", -1), ("click", 1)]:
        body = {"request_id": 1, "ad_id": 1, "event": event, "value": value}
        for sent in (body, msgspec.json.encode([body])):
            with pytest.raises(InvalidRequest, match="value"):
                ranker().feedback(sent)


def test_the_fallback_honours_groups_and_never_prices_one_unit_by_another():
    def fallback(*ads):
        listed = [dict(zip(("id", "bid", "group", "bid_per"), ad, strict=False)) for ad in ads]
        request = Request({"candidates": listed, "k": 3, "max_per_group": 1}, Limits()).raw
        return [(ad.id, ad.price) for ad in by_bid(request)]

    assert fallback(("a", 1, "y"), ("b", 4, "x"), ("c", 3, "x")) == [("b", 1), ("a", 0)]
    mixed = ("a", 2, "x"), ("b", 50, "y", "conversion"), ("c", 1, "z"), ("d", 9, "x")
    assert fallback(*mixed) == [("a", 1), ("b", 0), ("c", 0)]
