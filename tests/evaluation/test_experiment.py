import numpy as np
import pytest

from adbandit.core.errors import ConfigError
from adbandit.evaluation.experiment.users import AdCounts, UserSample
from adbandit.evaluation.experiment.verdict import control_of
from tests.support.experiment import RATES, Experiment, settings_of
from tests.support.loop import ads, click

# passthrough shows the poor ad, which comes first; random shows all three.
OLD, ANY = {"policy": "passthrough"}, {"policy": "random"}


def test_each_figure_is_counted_once_by_its_definition():
    test = Experiment(experiment={"new_ad_impressions": 2}, impressions="confirmed")
    bids = [{"id": "a", "bid": 2}, {"id": "b", "bid": 1}, {"id": "c", "bid": 0.5}]
    for request in (1, 2, 2, 3, 4):
        test.rank({"request_id": request, "user_id": request % 2, "k": 2, "candidates": bids})
    test.feedback([click(1, "a"), click(1, "a"), click(2, "b"), click(9, "a")])
    test.feedback([click(3, "a", event=kind) for kind in ("impression", "dismiss")])
    test.feedback(click(3, "b", event="impression"))
    test.read()
    arm = test.report().arms["default"]
    assert (arm.users, arm.requests, arm.impressions, arm.clicks) == (2, 4, 4, 2)
    assert (arm.ctr, arm.dismissal_rate, arm.new_ad_share) == (0.5, 0.25, 0.5)
    assert arm.revenue_per_thousand == pytest.approx(1000 * (1 + 0.5) / 4)
    assert test.report().outcome == "one_arm"


def test_an_arm_that_beats_the_present_ranker_is_called_better_once_there_is_data():
    test = Experiment({"new": ANY, "present": OLD})
    test.play(100)
    assert test.report().verdict == "Not enough data yet to tell new from present."
    test.play(2900)
    report = test.report()
    assert report.verdict.startswith("Arm new is better than present: CTR +")
    lift = report.arms["new"].lift["ctr"]
    assert 0 < lift.low < 0.2 / 0.05 - 1
    assert sum(point.clicks for point in report.arms["new"].timeline) == report.arms["new"].clicks
    test.settings = settings_of({"new": ANY, "present": OLD}, experiment={"control": "new"})
    assert test.report().arms["present"].standing == "worse"


def test_a_new_arm_starts_a_new_period_for_all_and_raises_no_alarm():
    test = Experiment({"a": OLD, "b": OLD})
    test.play(1500, rates={"poor": 0.5})
    late = test.rank(ads("poor") | {"request_id": "late"})
    changed = test.clock.now
    test.change({"a": OLD | {"share": 2}, "b": OLD, "c": OLD})
    test.feedback(click(late.request_id, "poor"))
    responses = test.play(1500, rates={"poor": 0})
    report = test.report()
    assert report.since > changed
    assert report.sample_ratio.p_value > 0.01
    for name, arm in report.arms.items():
        assert (arm.requests, arm.clicks) == (sum(r.arm == name for r in responses), 0)


def test_lost_events_of_one_arm_withhold_the_verdict():
    test = Experiment({"a": OLD, "b": ANY})
    append = test.append
    test.append = lambda v, p="0": (b'"arm":"b"' in v and test.sent % 3 == 0) or append(v, p)
    test.play(2000)
    report = test.report()
    assert (report.outcome, report.arms["b"].lift) == ("mismatch", {})


def test_arms_that_the_caller_names_at_random_are_compared_without_a_ratio_alarm():
    test = Experiment({"a": OLD, "b": ANY})
    for arm in test.rng.choice(["a", "b"], 3200, p=[0.75, 0.25]).tolist():
        test.play(1, read=False, arm=arm)
    report = test.report()
    assert (report.sample_ratio.p_value, report.arms["b"].standing) == (None, "better")
    assert "named the arm in 3,200 requests" in report.warnings[0]


@pytest.mark.slow
def test_the_manual_s_rollout_names_no_winner_while_rates_rise_for_all():
    test = Experiment({"control": OLD, "new": OLD})
    test.play(3000, rates={"poor": 0.05}, arm="control")
    test.play(2000, rates={"poor": 0.2})
    report = test.report()
    assert report.arms["new"].ctr > 1.5 * report.arms["control"].ctr
    assert report.outcome == "not_enough_data"
    assert report.arms["new"].lift["ctr"].estimate == pytest.approx(0, abs=0.2)
    (sentence,) = report.left_out
    assert "3,000 requests of control, as the caller named their arm" in sentence


def test_a_control_s_own_prices_count_and_without_them_revenue_is_not_compared():
    def report(send):
        test = Experiment({"control": OLD, "new": ANY}, experiment={"metric": "revenue"})
        for response in test.play(1000, rates=dict.fromkeys(RATES, 0))[::2]:
            price = {"price": 3} if send and response.arm == "control" else {}
            test.feedback([click(response.request_id, response.ads[0].id, **price)] * 2)
        test.read()
        return test.report()

    priced, unpriced = report(True), report(False)
    control = priced.arms["control"]
    assert control.revenue_per_thousand == pytest.approx(3000 * control.clicks / control.requests)
    assert (priced.arms["new"].standing, priced.warnings) == ("worse", [])
    assert "revenue" not in unpriced.arms["new"].lift
    assert "revenue of control cannot be known" in unpriced.warnings[0]


def test_a_trainer_that_lags_gives_no_verdict_and_no_ratio_alarm():
    test = Experiment({"a": OLD, "b": ANY})
    test.play(500)
    paused = test.pipelines.pop("b")
    test.play(1000)
    test.pipelines["b"] = paused
    report = test.report()
    assert (report.outcome, report.sample_ratio.mismatch) == ("behind", False)


def test_a_takeover_on_an_empty_disk_counts_nothing_twice():
    test = Experiment({"a": OLD, "b": ANY}, random_share=0.2, trainer={"click_window": "30s"})
    test.play(300)
    test.publish("b")
    test.play(300, delay=lambda: 10)
    serving, heir = test.snapshot("b"), test.restored("b")
    test.pipelines["heir"] = heir
    for pipeline in (heir, test.pipelines["b"]):
        pipeline.holdout.serve(serving)
    test.rewind()
    test.play(600)
    unbroken = test.report()
    test.pipelines["b"] = heir
    assert test.report() == unbroken
    assert unbroken.arms["b"].quality.impressions > 50


@pytest.mark.slow
def test_every_arm_is_scored_on_all_random_traffic_once_its_labels_are_final():
    test = Experiment({"a": ANY, "b": ANY}, random_share=0.5, trainer={"click_window": "100s"})
    test.play(1500, delay=lambda: 60)
    test.publish("a")
    responses = test.play(900, delay=lambda: 60)
    assert test.report().arms["a"].quality.impressions == 0
    responses += test.play(2100, delay=lambda: 60)
    quality = test.report().arms["a"].quality
    assert quality.impressions == pytest.approx(sum(r.randomized for r in responses[:2000]), abs=2)
    assert quality.calibration == pytest.approx(1, abs=0.25)
    assert quality.calibration_low < quality.calibration < quality.calibration_high
    assert quality.auc > 0.68
    assert quality.rce > 8


def test_memory_is_bounded_and_counts_stay_close():
    sample, counts = UserSample(), AdCounts()
    users = np.random.default_rng(0).integers(2**64, size=400_000, dtype=np.uint64)
    for start in range(0, len(users), 50_000):
        sample.add("a", users[start : start + 50_000])
        new = counts.find_new(np.append(10**9, np.arange(start, start + 50_000)), 7)
    assert sample.counts()["a"] <= 100_000
    assert sample.estimate("a") == pytest.approx(400_000, rel=0.02)
    assert new[:2].tolist() == [False, True]
    assert sum(part.shape[1] for part in counts.state().values()) < 250_000


def test_an_unknown_control_is_named():
    with pytest.raises(ConfigError, match="names 'c'; the arms are a, b"):
        control_of(settings_of({"a": {}, "b": {}}, experiment={"control": "c"}))
