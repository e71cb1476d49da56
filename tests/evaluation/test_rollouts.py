"""Equal arms, rolled out as teams do it, while the click rate moves for everyone."""

import numpy as np
import pytest

from adbandit.evaluation.experiment import columns as column
from adbandit.evaluation.experiment.split_stats import NAMED, SplitStats
from adbandit.evaluation.experiment.verdict import build_report
from adbandit.evaluation.report.figures import Figures
from adbandit.ranking.split import Split
from adbandit.storage import Catalog
from adbandit.training.migration import additions
from tests.support.experiment import settings_of

STEPS, REQUESTS, USERS = 20, 2000, 5000
# For each share of the test's time: whether the caller names the arm, and the new arm's share.
ROLLOUTS = {
    "named first": lambda t: (True, 0) if t < 0.5 else (False, 0.5),
    "each named in turn": lambda t: (True, 0 if t < 0.43 else 1),
    "the caller ramps up": lambda t: (True, 0.05 if t < 0.33 else 0.25 if t < 0.71 else 0.9),
    "the caller adds it late": lambda t: (True, 0 if t < 0.62 else 0.5),
}
TRENDS = {"rising": lambda t: 0.5 + 1.5 * t, "falling": lambda t: 2 - 1.5 * t}


def reports(seed, rollout, trend, lift=1.0):
    """After each step. Users differ much in visits and click rate, and keep their place."""
    rng, settings = np.random.default_rng(seed), settings_of({"control": {}, "new": {}})
    books = {arm: SplitStats() for arm in settings.arms}
    split, catalogs = Split(settings).name, dict.fromkeys(books, Catalog())
    ids, places = rng.integers(2**64, size=USERS, dtype=np.uint64), rng.random(USERS)
    visits, rates = rng.lognormal(0, 1, USERS), rng.beta(1, 24, USERS)
    start = 1.7e9 + rng.uniform(0, 1e6)
    for step in range(STEPS):
        elapsed = (step + np.sort(rng.random(REQUESTS))) / STEPS
        times, users = start + 86400 * elapsed, rng.choice(USERS, REQUESTS, p=visits / visits.sum())
        named, share = map(np.array, zip(*map(rollout, elapsed.tolist()), strict=True))
        arms = np.where(places[users] < share, "new", "control")
        rate = rates[users] * trend(elapsed) * np.where(arms == "new", lift, 1)
        clicks, ones = rng.random(REQUESTS) < rate, np.ones(REQUESTS)
        columns = {column.REQUESTS: ones, column.SHOWN: ones, column.ASSIGNED: named}
        columns |= {column.CLICKS: clicks}
        for arm, stats in books.items():
            own, stats.since, stats.until = arms == arm, start, times[-1]
            stats.count_named(times[named], arms[named])
            if own.any():
                sums = {n: values[own] for n, values in columns.items()}
                stats.add(times[own], ids[users[own]], named[own], sums)
        figures = {arm: Figures(periods={split: books[arm].period(arm)}) for arm in books}
        yield build_report(settings, figures, catalogs, 0)


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("rollout", ROLLOUTS)
def test_equal_arms_seldom_get_a_winner(rollout):
    runs = [
        reports(seed, ROLLOUTS[rollout], trend)
        for first, trend in zip((0, 50), TRENDS.values(), strict=True)
        for seed in range(first, first + 50)
    ]
    alarms = sum(any(report.outcome == "decided" for report in run) for run in runs)
    print(f"{rollout}: {alarms} false alarms in {len(runs)} runs")
    assert alarms <= 0.05 * len(runs)


@pytest.mark.parametrize("rollout", ["named first", "the caller ramps up"])
def test_a_true_lift_is_found(rollout):
    *_, report = reports(0, ROLLOUTS[rollout], TRENDS["falling"], lift=1.8)
    lift = report.arms["new"].lift["ctr"]
    assert report.arms["new"].standing == "better"
    assert lift.low < 0.8 < lift.high
    assert report.left_out


@pytest.mark.parametrize(("named_users", "compared"), [(0, 1000), (100, 0)])
def test_sums_from_before_named_traffic_was_told_apart_count_only_if_it_had_none(
    named_users, compared
):
    stats, users = SplitStats(), np.arange(1000, dtype=np.uint64)
    stats.users.add("a", users[named_users:])
    stats.users.add("a" + NAMED, users[:named_users])
    stats.add(np.ones(1000), users, users < named_users, {column.REQUESTS: np.ones(1000)})
    (restored := SplitStats()).restore(
        additions.split_stats({k: stats.state()[k] for k in ("times", "users", "sums", "steps")})
    )
    period = restored.period("a")
    assert (period.revenue.base, period.hashed.requests) == (1000, compared)
    assert period.mixed == 1000 - compared
