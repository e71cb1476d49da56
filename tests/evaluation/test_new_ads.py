"""The good new ads that each arm of an A/B test finds."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from rich.console import Console

from adbandit.core.outcomes import Outcomes
from adbandit.core.stored import checkpoint
from adbandit.core.texts import Texts
from adbandit.evaluation.experiment import new_ads
from adbandit.evaluation.experiment.stats import ExperimentStats
from adbandit.evaluation.experiment.verdict import build_report
from adbandit.evaluation.report import page, terminal
from adbandit.evaluation.report.figures import Figures
from adbandit.simulation.discovery import Discovery
from adbandit.simulation.play import Game
from adbandit.simulation.worlds import load_world
from adbandit.storage import Catalog
from adbandit.training.migration import additions
from tests.support.experiment import Experiment, settings_of

LIFE = 1200  # seconds


def log(choose, ads=12, shares=(1, 1), rate=0.3, **columns):
    """Each second has `shares` requests of arms a and b. From the second `LIFE` on, each has a new
    ad, which an arm shows in place of the old one if `choose(arm, ad, age)`."""
    arms = "a" * shares[0] + "b" * shares[1]
    rows = [
        (time, arm, f"new-{ad}" if ad and choose(arm, ad, age) else "old")
        for time in range(LIFE * (ads + 1))
        for ad, age in [divmod(time, LIFE)]
        for arm in arms
    ]
    time, arm, ad = (np.array(column, object) for column in zip(*rows, strict=True))
    rng, count = np.random.default_rng(0), len(rows)
    clicks = rng.random(count) < np.where(ad == "old", 0.1, rate)
    known = {"time": time.astype(float), "arm": arm, "ad_id": ad, "clicks": clicks.astype(float)}
    known |= {"user": rng.integers(2**63, size=count, dtype=np.uint64)}
    known |= dict.fromkeys(("shown", "bid"), np.ones(count))
    known |= dict.fromkeys(("named", "randomized"), np.zeros(count, bool))
    known |= {"position": np.zeros(count, int), "split": np.full(count, "", object)}
    known["ad_key"] = Texts.of(known["ad_id"]).hashes
    return Outcomes.final(**known | {name: of(known) for name, of in columns.items()})


def report_of(rows, shares=(1, 1), midway=lambda state: state):
    settings = settings_of({arm: {"share": n} for arm, n in zip("ab", shares, strict=True)})
    figures = {}
    for arm in "ab":
        first, heir, half = (
            ExperimentStats(arm, settings),
            ExperimentStats(arm, settings),
            len(rows) // 2,
        )
        first.add(rows.between(0, half))
        heir.restore(midway(checkpoint.load(checkpoint.dump(first.state()))))
        heir.add(rows.between(half, len(rows)))
        figures[arm] = Figures(periods=heir.periods())
    return build_report(settings, figures, dict.fromkeys("ab", Catalog()), 0)


def keen_and_slow(arm, ad, age):
    """Arm b tries every ad, and comes back to two in three."""
    return arm == "a" or age < 50 or (ad % 3 > 0 and age >= 512)


@pytest.mark.parametrize("shares", [(1, 1), (1, 4)])
def test_each_arm_has_its_share_and_its_time_whatever_its_size(shares):
    report = report_of(log(keen_and_slow, shares=shares), shares)
    assert report.good_new_ads == 12
    assert [(arm.found, arm.found_after) for arm in report.arms.values()] == [(1, 0), (2 / 3, 512)]
    console = Console(record=True, width=200)
    terminal.show(report, console)
    for text in (console.export_text(), page.render(report)):
        assert all(part in text for part in ("67%", "8.5 minutes", "no arm found cannot be known"))


def test_a_large_arm_s_finds_need_as_much_traffic_a_request_as_a_small_one_s():
    def brief(arm, ad, age):
        return arm == "ab"[ad % 2] and age < 150

    assert report_of(log(brief, ads=2, shares=(1, 4)), (1, 4)).good_new_ads == 0


def test_an_arm_that_finds_few_has_no_time():
    arm = report_of(log(lambda arm, ad, age: arm == "a" or ad <= 3)).arms["b"]
    assert (arm.found, arm.found_after) == (0.25, None)


@pytest.mark.parametrize(
    "keys, good",
    [
        ({}, 3),
        ({"rate": 0.05}, 0),
        ({"bid": lambda rows: np.where(rows["ad_id"] == "old", 5.0, 1.0)}, 0),
        ({"randomized": lambda rows: rows["ad_id"] != "old"}, 0),
        ({"named": lambda rows: rows["time"] > LIFE}, 0),
    ],
)
def test_too_few_good_ads_give_no_figure(keys, good):
    report = report_of(log(keen_and_slow, ads=3, **keys))
    assert (report.good_new_ads, report.arms["a"].found) == (good, None)
    assert "Too few new ads" in page.render(report)


def test_an_ad_of_the_first_requests_is_not_new():
    rows = log(keen_and_slow, ads=3)
    assert report_of(rows.between(2 * LIFE, len(rows))).good_new_ads == 2


def test_a_checkpoint_without_them_counts_from_then_on():
    def older(state):
        for stats in state["books"].values():
            del stats["new_ads"]
        return additions.experiment_stats(state)

    assert report_of(log(keen_and_slow, ads=3), midway=older).good_new_ads == 1


def test_a_flood_of_new_ads_is_sampled():
    rows, stats = log(keen_and_slow, ads=3), new_ads.NewAds()
    for batch in range(3):
        keys = Texts.of([f"{batch}-{i}" for i in range(len(rows))]).hashes
        stats.add(replace(rows, ad_key=keys), np.ones(len(rows), bool))
    assert 2000 < len(stats.state()["keys"]) <= 4096
    assert len(checkpoint.dump(stats.state())) < 4_200_000


class TwoArms(Experiment):
    def update(self):
        self.read()
        for arm in self.pipelines:
            self.publish(arm)


def reported_and_found(seed):
    """For each arm: the share of good new ads that the report gives, and the true one."""
    world = load_world("turnover", ctr=0.05, update_every=500).build(seed)
    test = TwoArms({"ucb": {"policy": "ucb"}, "greedy": {"policy": "greedy"}})
    truth = {arm: Discovery(world.rate) for arm in test.pipelines}
    for visit, response, shown in islice(Game(world, test).turns(), 80_000):
        test.clock.now = visit.time
        truth[response.arm].add(visit, [impression.ad for impression in shown])
    test.read()
    return [
        (arm.found, np.mean([ad.found for ad in truth[name].good_ads().values()]))
        for name, arm in test.report().arms.items()
    ]


@pytest.mark.release
@pytest.mark.slow
def test_the_report_is_near_the_simulator_s_truth():
    """On average: one run has about 17 good new ads, so a few of them move its shares far."""
    runs = [reported_and_found(seed) for seed in range(3)]
    print(runs)
    for reported, found in np.mean(runs, axis=0):
        assert found - 0.1 < reported < found + 0.35
