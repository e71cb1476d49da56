"""The figures of each ad, the features that matter, and those that have gone missing."""

import numpy as np
import pytest

from adbandit.evaluation.ads.history import STEPS, History
from adbandit.evaluation.ads.importance import feature_report
from adbandit.evaluation.ads.inspection import ad_report, ad_table, with_model
from adbandit.evaluation.ads.stats import AdStats
from adbandit.model.features.presence import Presence
from tests.support.experiment import Experiment
from tests.support.sales import Sales

RATES = {"good": 0.3, "cheap": 0.3, "dull": 0.01, "gone": 0.3, "low": 0.3}
BIDS = {"good": 1, "cheap": 0.3, "dull": 1.1, "gone": 1, "low": 0.05}


def offered(*names):
    return [{"id": name, "bid": BIDS[name]} for name in names]


def test_an_ad_s_figures_say_why_it_loses():
    test = Experiment({"default": {"policy": "epsilon"}}, candidate_sample=0.5, reserve_price=0.1)
    served = []
    for step in range(8):
        names = [name for name in RATES if name != "gone" or step < 4]
        served += [r.ads[0] for r in test.play(300, RATES, candidates=offered(*names))]
        test.publish()
    stats = AdStats.from_bytes(test.restored().ads.to_bytes())
    reports = {name: ad_report(stats, "default", name) for name in (*RATES, "unheard of")}
    reasons = [None, "bid", "rate", "not offered", "bid", "not offered"]
    assert [one.loses_on for one in reports.values()] == reasons
    assert "reserve" in reports["low"].why and reports["low"].impressions == 0
    for name, count in (("good", 2400), ("low", 2400), ("gone", 1200)):
        assert reports[name].offers == count
    good, own = reports["good"], [ad for ad in served if ad.id == "good"]
    assert (good.impressions, good.bid) == (len(own), 1)
    assert good.mean_price == pytest.approx(np.mean([ad.price for ad in own]))
    assert sum(one.clicks for one in reports.values()) == test.report().arms["default"].clicks
    assert good.history[-1].uncertainty < good.history[len(good.history) // 4].uncertainty
    good = with_model(good, stats, test.snapshot(), test.settings.arms["default"])
    assert 0.2 < good.ctr_low < 0.3 < good.ctr_high < 0.4
    assert (good.learnt_impressions, good.learnt_clicks) == (good.impressions, good.clicks)
    assert [ad.id for ad in ad_table(stats, "default", test.settings, " GO", 0).ads] == [
        "good",
        "gone",
    ]


def test_conversions_and_retractions_reach_an_ad_s_figures():
    test = Sales()
    for ids in (shown := [test.show() for _ in range(5)]):
        test.tell(ids, "click", "conversion")
    test.read()
    test.tell(shown[0], "retract")
    test.read()
    report = ad_report(test.pipelines["default"].ads, "default", "a")
    assert (report.impressions, report.clicks, report.conversions) == (4, 4, 4)


def test_only_the_most_active_ads_are_kept(monkeypatch):
    monkeypatch.setattr("adbandit.evaluation.ads.stats.MOST_ADS", 200)
    test = Sales()
    for number in range(3000):
        test.show(f"ad-{number}" if number % 10 else "steady")
        if number % 100 == 99:
            test.read()
    stats = test.pipelines["default"].ads
    assert len(stats.features) <= len(stats.places) <= 200 and len(stats.history.sums) < 400
    assert ad_report(stats, "default", "steady").impressions == 300
    forgotten = ad_report(stats, "default", "ad-1")
    assert forgotten.loses_on is None and "most active" in forgotten.warnings[0]


def test_a_history_widens_its_steps_and_then_lets_the_oldest_go():
    history, one = History(), np.ones(1)
    history.sums = np.zeros((1, STEPS, 3), np.float32)
    for count, time in enumerate(1.7e9 + 1.1 ** np.arange(200), 1):
        history.add(np.zeros(1, int), time * one, 0.1 * one, 0.01 * one)
        assert abs(history.of(0)[-1][0] - time) <= history.width / 2
        assert history.sums[0, :, 0].sum() == count or time - 1.7e9 > 20 * 86400
    assert history.of(0)[-1][1:] == pytest.approx((0.1, 0.01))


def play_with(test, count, **changes):
    for _ in range(count):
        left, size = (int(x) for x in test.rng.integers(2, size=2))
        context = {"device": f"d{left}", "planet": "earth", "rare": "x" if left and size else None}
        context = {changes.get(name, name): value for name, value in context.items()}
        context.pop("", None)
        ads = [{"id": "a", "features": {"size": f"s{size}"}}]
        rates = {"a": 0.5 if left == size else 0.1}
        test.play(1, rates, read=False, context=context, candidates=ads, shadow="shadow" in changes)
    test.read()
    test.publish()


@pytest.mark.slow
def test_the_features_that_matter_and_those_that_go_missing():
    test = Experiment()
    play_with(test, 1500, rare="")
    pipeline, arm = test.pipelines["default"], test.settings.arms["default"]
    report = feature_report(pipeline.ads, "default", test.snapshot(), arm, [])
    assert {one.feature for one in report.features[:2]} == {"device", "size"}
    assert report.crosses[0].feature == "device x size"
    assert not test.report().warnings

    play_with(test, 300)
    assert not test.report().warnings
    play_with(test, 100, shadow="", planet="")
    assert [(x.name, x.rows) for x in test.ranker.missing_in_shadow("default")] == [
        ("context.planet", 100)
    ]
    for _ in range(3):  # also once the trainer has learnt the wrong name
        play_with(test, 300, device="devcie", planet="")
    test.pipelines["default"] = test.restored()
    misspelt, missing = test.report().warnings
    assert "'context.devcie' looks like a misspelling of 'context.device'" in misspelt
    assert "'context.planet'" in missing and "900 recent requests" in missing
    for _ in range(6):
        play_with(test, 300)
    assert not test.report().warnings
    test.clock.now += 300
    assert not test.ranker.missing_in_shadow("default")


def test_a_constant_feature_is_never_used():
    test = Experiment()
    play_with(test, 600)
    stats, arm = test.pipelines["default"].ads, test.settings.arms["default"]
    report = feature_report(stats, "default", test.snapshot(), arm, [])
    assert "planet" in report.unused and "device" not in report.unused


def test_optional_and_numbered_names_raise_no_alarm():
    presence, rng = Presence(), np.random.default_rng(0)
    for step in range(300):
        names = ["slot1", "cost", "coat", *(["slot2"] * (step > 100))]
        rows = [{rng.choice(names): 1, "Site Id" if step % 2 else "site_id": 1} for _ in range(20)]
        presence.learn(rows, [{}] * 20, ["a"] * 20, 1)
        assert not presence.missing()


def test_a_partial_loss_is_told_but_not_a_look_alike_or_a_change_of_winner():
    presence = Presence()

    def show(contexts, ad_id, ad):
        presence.learn(contexts, [ad] * len(contexts), [ad_id] * len(contexts), 1)
        return [one.name for one in presence.missing()]

    usual = [{"site": 1, "user_age": 1}] * 120 + [{"site": 1}] * 80
    assert not show(usual[:10], "plain", {}) and not show(usual * 2, "sale", {"discount": 1})
    for _ in range(3):
        assert not show([row | {"user_agent": 1} for row in usual], "plain", {})
    assert show([row | {"user_agent": 1} for row in usual], "sale", {}) == ["features.discount"]
    rollout = [{"user_age": 1, "user_agent": 1}] * 190 + usual[:10]
    assert show(rollout, "sale", {"discount": 1}) == ["context.site"]


def test_an_ad_that_is_seldom_offered_is_not_taken_for_gone():
    test, chances = Experiment(candidate_sample=0.2), 1 / np.arange(1, 301)
    for _ in range(1500):
        picks = test.rng.choice(300, 8, replace=False, p=chances / chances.sum()).tolist()
        test.rank({"candidates": [{"id": pick} for pick in picks]})
    test.read()
    stats = test.pipelines["default"].ads
    reasons = [ad_report(stats, "default", name).loses_on for name in stats.places]
    assert len(reasons) > 250 and reasons.count("not offered") <= 3


@pytest.mark.parametrize(
    ("policy", "reasons"), [("greedy", [None, "group", "boost", None]), ("passthrough", [None] * 4)]
)
def test_an_ad_is_set_against_the_one_that_it_had_to_beat(policy, reasons):
    test = Experiment({"default": {"policy": policy}}, candidate_sample=1)
    ads = [{"id": "a", "bid": 4, "group": 1}, {"id": "b", "bid": 3, "group": 1}]
    ads += [{"id": "c", "bid": 2, "boost": 0.1}, {"id": "d", "bid": 0.5}]
    test.play(5, dict.fromkeys("abcd", 0), candidates=ads, k=2, max_per_group=1)
    found = [ad_report(test.pipelines["default"].ads, "default", n) for n in "abcd"]
    assert [one.loses_on for one in found] == reasons
    assert ("A bid of 4.01" if policy == "greedy" else "do not go by") in found[1].why
