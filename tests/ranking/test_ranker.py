import json
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from adbandit.core.config import make_settings
from adbandit.ranking import Ranker
from adbandit.ranking.split import Split
from tests.support.loop import ads, arm_settings, trained


@pytest.fixture(scope="module")
def learner():
    return trained(arm_settings(), 600)


def serving(learner, top=None, **arm):
    ranker = Ranker(arm_settings(top, **arm), seed=0)
    ranker.load("default", learner.snapshot(1, 0.0))
    return ranker


def test_without_a_model_equal_ads_share_the_traffic():
    ranker = Ranker(make_settings({}), seed=0)
    responses = [ranker.rank(ads("a", "b")).response for _ in range(600)]
    assert {(r.model_version, r.ads[0].propensity) for r in responses} == {(0, 0.5)}
    assert 260 < sum(r.ads[0].id == "a" for r in responses) < 340
    assert len({r.request_id for r in responses}) == 600


def test_ads_are_ordered_by_bid_times_score_and_priced_by_ctr(learner):
    bids = {f"ad{i}": 1 + i % 4 for i in range(8)}
    body = {"k": 20, "candidates": [{"id": ad, "bid": bid} for ad, bid in bids.items()]}
    slate = serving(learner).rank(body).response.ads
    values = [bids[ad.id] * ad.score for ad in slate]
    assert [ad.position for ad in slate] == list(range(8))
    assert values == sorted(values, reverse=True)
    assert all(ad.score > ad.ctr for ad in slate)
    rival = max(bids[ad.id] * ad.ctr for ad in slate[1:])
    assert slate[0].price == pytest.approx(min(rival / slate[0].ctr, bids[slate[0].id]))


def test_ads_under_the_reserve_are_not_eligible():
    ranker = Ranker(arm_settings({"reserve_price": 0.5}))
    body = {"k": 2, "candidates": [{"id": "low", "bid": 0.4}, {"id": "even", "bid": 0.5}]}
    assert [(a.id, a.price, a.propensity) for a in ranker.rank(body).response.ads] == [
        ("even", 0.5, 1)
    ]
    assert len(ranker.rank(body | {"reserve_price": 0}).response.ads) == 2
    response, message = ranker.rank(body | {"reserve_price": 9})
    assert (response.ads, message) == ([], None)


def test_passthrough_keeps_the_callers_order(learner):
    body = {"k": 3, "candidates": [{"id": f"ad{i}", "bid": i + 1} for i in range(4)]}
    slate = serving(learner, policy="passthrough").rank(body).response.ads
    assert [ad.id for ad in slate] == ["ad0", "ad1", "ad2"]


def test_thompson_frequencies_match_the_propensities(learner):
    ranker = serving(learner, {"random_share": 0.1}, policy="thompson", exploration=1)
    wins, chances = Counter(), defaultdict(set)
    for _ in range(3000):
        (ad,) = ranker.rank(ads("ad10", "ad11", "new")).response.ads
        wins[ad.id] += 1 / 3000
        chances[ad.id].add(round(ad.propensity, 9))
    assert all(len(one) == 1 for one in chances.values())
    assert wins == pytest.approx({ad: one.pop() for ad, one in chances.items()}, abs=0.03)


def test_thompsons_propensities_stay_true_while_it_spends_its_budget(learner):
    ranker, body = serving(learner, {"random_share": 0.3}, policy="thompson"), ads("ad10", "ad11")
    body = {"k": 2, "candidates": [*body["candidates"], {"id": "new", "bid": 1.5}]}
    weights, chances = Counter(), set()
    for _ in range(3000):
        for ad in ranker.rank(body).response.ads:
            weights[ad.id, ad.position] += 1 / ad.propensity / 3000
            chances.add(ad.propensity)
    assert len(chances) > 10
    assert list(weights.values()) == pytest.approx([1] * 6, abs=0.17)  # three standard errors


def test_random_traffic_is_flagged_and_logs_all_candidates():
    ranker = Ranker(arm_settings({"random_share": 0.3, "candidate_sample": 0}), seed=0)
    ranked = [ranker.rank(ads("a", "b", "c")) for _ in range(500)]
    assert 120 < sum(one.response.randomized for one in ranked) < 180
    for response, message in ranked:
        assert len(json.loads(message.value)["candidates"] or []) == 3 * response.randomized


def test_the_event_holds_raw_features_on_one_line():
    body = {"context": {"age": 31}, "candidates": [{"id": 7, "features": {"topic": ["a\nb"]}}]}
    value = Ranker(arm_settings()).rank(json.dumps(body, indent=2).encode()).message.value
    event = json.loads(value)
    assert b"\n" not in value
    assert (event["context"], event["ads"][0]["features"]) == ({"age": 31}, {"topic": ["a\nb"]})


def test_a_shadow_call_is_scored_but_not_logged(learner):
    response, message = serving(learner).rank(ads("ad1") | {"shadow": True})
    assert (len(response.ads), message) == (1, None)


def test_ten_thousand_candidates_get_an_answer(learner):
    assert len(serving(learner).rank(ads(*range(10_000)) | {"k": 50}).response.ads) == 50


def test_swapping_models_fails_no_request(learner):
    ranker = serving(learner)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(ranker.rank, ads(*range(i, i + 300))) for i in range(60)]
        for version in range(2, 8):
            ranker.load("default", learner.snapshot(version, 0.0))
    assert all(len(call.result().response.ads) == 1 for call in calls)
    assert ranker.rank(ads("a")).response.model_version == 7


def test_a_user_stays_in_one_arm_unless_the_caller_assigns():
    ranker = Ranker(make_settings({"arms": {"a": {}, "b": {}, "off": {"share": 0}}}))

    def arms(**keys):
        return {ranker.rank(ads("x") | keys).response.arm for _ in range(40)}

    assert len(arms(user_id=7) | arms(user_id="7")) == 1
    assert arms() == {"a", "b"}
    assert arms(user_id=7, arm="off") == {"off"}


def assignments(**shares):
    split = Split(make_settings({"arms": {arm: {"share": s} for arm, s in shares.items()}}))
    return [split.arm_of(f"user{i}") for i in range(10_000)]


def test_arms_get_their_shares():
    found = Counter(assignments(a=0.7, b=0.2, c=0.1))
    assert found == pytest.approx({"a": 7000, "b": 2000, "c": 1000}, abs=150)


@pytest.mark.parametrize("after", [{"a": 0.4, "b": 0.4, "c": 0.2}, {"a": 0.3, "b": 0.7}])
def test_a_change_of_arms_moves_only_the_users_it_must(after):
    pairs = zip(assignments(a=0.5, b=0.5), assignments(**after), strict=True)
    moved = [new for old, new in pairs if old != new]
    assert len(set(moved)) == 1
    assert len(moved) == pytest.approx(2000, abs=150)


def test_ranking_and_the_client_need_no_torch():
    program = """
import sys
from adbandit import Client
from adbandit.core.config import Settings
from adbandit.ranking import Ranker
import adbandit_services.cli
Ranker(Settings()).rank({"candidates": [{"id": "a"}]})
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
