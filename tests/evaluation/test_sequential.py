import numpy as np
import pytest

from adbandit.evaluation.experiment.sequential import lift, rate, sample_ratio
from adbandit.evaluation.experiment.verdict import build_report
from adbandit.evaluation.report.figures import Figures, Period, Rate
from adbandit.ranking.split import Split
from adbandit.storage import Catalog
from tests.support.experiment import RATES, Experiment, settings_of


def looks(seed, users, shares, lifted=1.0, count=40):
    """Reports after ever more traffic, from users who differ much in visits and in click rate."""
    rng = np.random.default_rng(seed)
    settings = settings_of({f"arm{i}": {"share": share} for i, share in enumerate(shares)})
    split, catalogs = Split(settings).name, dict.fromkeys(settings.arms, Catalog())
    arms = rng.choice(len(shares), users, p=np.array(shares) / sum(shares))
    visits = rng.lognormal(0, 1, users) / users
    rates = np.minimum(rng.beta(1, 24, users) * np.where(arms, lifted, 1), 1)
    shown, clicks = np.zeros(users), np.zeros(users)
    for step in np.geomspace(100, 100_000, count):
        shown += (new := rng.poisson(visits * step))
        clicks += rng.binomial(new, rates)
        figures = {}
        for i, name in enumerate(settings.arms):
            ctr = rate(clicks[arms == i], shown[arms == i])
            units = np.count_nonzero(shown[arms == i])
            period = Period(units=units, ctr=ctr, revenue=ctr)
            figures[name] = Figures(periods={split: period})
        yield build_report(settings, figures, catalogs, 0)


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize(("users", "shares"), [(300, [1, 1]), (4000, [9, 1]), (4000, [1, 1, 1])])
def test_looking_forty_times_at_equal_arms_gives_few_false_alarms(users, shares):
    runs = [looks(seed, users, shares) for seed in range(200)]
    alarms = sum(any(report.outcome == "decided" for report in run) for run in runs)
    print(f"{alarms} false alarms in {len(runs)} runs")
    assert alarms <= 0.05 * len(runs)


@pytest.mark.slow
@pytest.mark.release
def test_arms_that_share_one_model_give_few_false_alarms():
    source = Experiment()
    source.play(1000)
    model, alarms = source.snapshot(), 0
    for seed in range(20):
        arms = {name: {"policy": "thompson"} for name in "ab"}
        test = Experiment(arms, seed, experiment={"salt": str(seed), "planned_requests": 2000})
        for name in arms:
            test.ranker.load(name, model)
        keenness, outcomes = test.rng.uniform(0, 0.6, 300), set()
        for turn in range(1, 501):
            user = int(test.rng.integers(300))
            test.play(4, dict.fromkeys(RATES, keenness[user]), read=False, user_id=user)
            if turn % 25 == 0:
                outcomes.add((report := test.report()).outcome)
        assert "ctr" in report.arms["b"].lift
        alarms += outcomes != {"not_enough_data"}
    print(f"{alarms} false alarms in 20 runs")
    assert alarms <= 1


def test_a_real_lift_is_found_and_stays_inside_its_interval():
    found = [report.arms["arm1"] for report in looks(0, 4000, [1, 1], lifted=1.4)]
    assert found[-1].standing == "better"
    for interval in (arm.lift["ctr"] for arm in found if arm.lift):
        assert interval.low < 0.4 < (interval.high or np.inf)


def test_users_are_the_unit():
    """A hundred impressions of one user who always or never clicks say no more than one."""
    clicks = np.arange(200) % 10 == 0
    once, often = rate(1.0 * clicks, np.ones(200)), rate(100.0 * clicks, np.full(200, 100.0))
    assert often.variance == pytest.approx(once.variance) == pytest.approx(0.09 / 199)


def test_an_arm_without_clicks_still_has_an_interval():
    none, many = Rate(base=1000), Rate(total=100, base=1000, variance=9e-5)
    assert lift(none, many, 3, 1).high < -0.9
    upwards = lift(many, none, 3, 1)
    assert (upwards.estimate, upwards.high) == (None, None)
    assert upwards.low > 10


def test_the_sample_ratio_is_a_chi_squared_test():
    shares = {"a": 0.5, "b": 0.5, "shadow": 0}
    assert sample_ratio({"a": 5098, "b": 4902}, shares).p_value == pytest.approx(0.05, rel=0.01)
    assert sample_ratio({"a": 5200, "b": 4800}, shares).mismatch
    assert sample_ratio({"a": 9}, shares).p_value is None
