import json
import re
import sys

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from adbandit.core.errors import AdbanditError, ConfigError
from adbandit.simulation.agents import agent_factory
from adbandit.simulation.papers import PAPERS
from adbandit.simulation.play import play
from adbandit.simulation.reporting.measures import measure
from adbandit.simulation.reporting.summary import compare, estimate
from adbandit.simulation.reporting.tables import Section
from adbandit.simulation.worlds import load_world
from adbandit.simulation.worlds.synthetic import SyntheticSpec
from adbandit_services.cli import app
from tests.support.agents import Listener

SMALL = {"requests": 300, "update_every": 50, "users": 200, "ctr": 0.2}


def simulate(*args):
    return CliRunner().invoke(app, ["simulate", *map(str, args)], catch_exceptions=False)


@pytest.mark.slow
def test_the_command_writes_results_and_a_page_that_needs_nothing_else(tmp_path):
    world = tmp_path / "<b>mine.toml"
    keys = 'update_every = 50\nusers = 200\nquality = 1.5\nad_lifetime = "1m"'
    world.write_text(f"{keys}\nads = 8\ncandidates = 8")
    printed = simulate(
        *("--world", world, "--agents", "random,blr:ucb", "--requests", 400, "--set", "ctr=0.2"),
        *("--seeds", "3-5", "--jobs", 1, "--out", tmp_path / "out"),
    ).stdout
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    random, blr = results["agents"].values()
    assert (results["seeds"], results["world"]["ctr"]) == ([3, 4, 5], 0.2)
    assert blr["ctr"] > random["ctr"] == pytest.approx(random["random_ctr"], abs=0.04)
    assert blr["curves"]["cumulative_regret"]["y"][-1] == pytest.approx(blr["regret"])
    difference = blr["paired"]["regret"]["difference"]
    assert difference == pytest.approx(blr["regret"] - random["regret"], abs=1e-3)
    assert re.search(rf"blr:ucb .* {difference:+.1f} ± ", printed)
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("<figure>") == 8
    assert "&lt;b&gt;mine" in page
    assert not re.search(r'<b>|<script|(src|href)="(?!data:)', page)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_seed_gives_the_same_result_again_also_in_other_processes(jobs):
    agents = {name: agent_factory(name) for name in ("hybrid-bayes:thompson", "dropout:ucb")}
    spec = load_world("slots", **SMALL | {"requests": 150})
    one, two = (compare(spec, agents, [7], n)["agents"] for n in (1, jobs))
    for name in agents:
        assert one[name]["curves"] == two[name]["curves"]


@pytest.mark.parametrize(
    "figure, difference, margin, verdict",
    [
        ("regret", -5, 4, "better"),
        ("regret", 5, 4, "worse"),
        ("ctr", 0.02, 0.01, "better"),
        ("regret", -5, 6, "no clear difference"),
        ("regret", -5, None, "needs more seeds"),
    ],
)
def test_a_verdict_needs_an_interval_that_leaves_out_zero(figure, difference, margin, verdict):
    agent = {figure: 1, "paired": {figure: {"difference": difference, "margin": margin}}}
    section = Section("", {"baseline": "a", "agents": {"a": agent, "b": agent}}, [figure])
    assert section.paired().rows[0][2] == verdict


@pytest.mark.slow
def test_a_worker_that_dies_is_an_error_and_no_hang():
    with pytest.raises(AdbanditError, match="a worker process died"):
        compare(load_world("drift", **SMALL), {"doomed": sys.exit}, [0, 1], jobs=2)


def test_intervals_are_student_s_and_skip_seeds_without_a_value():
    mean, margin = estimate([1.0, 2.0, 6.0, np.nan])
    low, high = stats.t.interval(0.95, 2, 3.0, stats.sem([1, 2, 6]))
    assert (mean - margin, mean + margin) == pytest.approx((low, high))
    assert np.isnan(estimate([1.0])[1])


def test_an_agent_that_waits_to_try_new_ads_is_measured_as_finding_them_later():
    spec = SyntheticSpec(requests=4000, rate=1, ads=5, candidates=5, users=0, ad_lifetime=1500)
    world = spec.build(0)

    def found_after(wait):
        known = world.visits()

        def best_of_the_old(candidates):
            visit = next(known)
            return [candidates[i] for i in np.argsort(-visit.truth * (visit.ages >= wait))]

        return measure(play(world, Listener(world, best_of_the_old))).figures["found_after"]

    assert found_after(0) < 100
    assert found_after(300) == 300


def test_revenue_and_calibration_follow_their_definitions():
    world = load_world("turnover", **SMALL, holdout=10).build(0)
    trace = play(world, Listener(world))  # it predicts 0.1 and charges 0.5
    figures, shown = measure(trace).figures, trace.impressions
    assert figures["revenue"] == pytest.approx(1000 * 0.5 * shown["click"].mean())
    assert figures["calibration"] == pytest.approx(0.1 / shown["truth"][150:].mean())
    assert (len(trace.holdout), figures["auc"]) == (200, 0.5)


@pytest.mark.parametrize("paper", PAPERS)
def test_each_published_figure_stands_beside_an_agent_that_is_run(paper, tmp_path):
    experiments = PAPERS[paper](tmp_path, False, {})
    assert len(experiments) == 3
    for experiment in experiments:
        for column, figures in experiment.published.items():
            assert column in experiment.columns
            assert set(figures) <= set(experiment.agents)


def test_a_click_file_is_described_once_with_its_leak(tmp_path):
    (file := tmp_path / "log.csv").write_text("ad_id,paid,click\n" + "a,0.5,0\nb,1.5,1\n" * 30)
    flags = ["--agents=Random", "--seeds=2", "--jobs=1", "--data", file, "--out", tmp_path]
    said = simulate("--world=Logged", *flags).stderr
    assert "context (number): paid" in said
    assert said.count("add --set ignore=paid") == 1
    assert "leak" not in simulate("--world=logged", "--set=ignore=paid", *flags).stderr


@pytest.mark.parametrize(
    "args, message",
    [
        ("--world moon", "no world moon: give a TOML file or one of"),
        ("--seeds 0", "--seeds is a count"),
        ("--seeds five", "--seeds is a count"),
        ("--seeds 100000000000000000000", "--seeds is a count"),
        ("--set ctr", "should be KEY=VALUE"),
        ("--set context.tag=3", "unknown key context.tag"),
        ("--data clicks.csv", "reads no data"),
        ("--preset best", "no preset best"),
        ("--paper guo", "needs --data"),
        ("--paper guo --world drift", "chooses the world"),
        ("--paper guo --data coat --agents blr", "runs no agent blr"),
        ("--paper li", "guo or antonelli"),
        ("--full", "goes with --paper"),
    ],
)
def test_a_bad_flag_is_refused_with_the_cause(args, message):
    with pytest.raises(ConfigError, match=message):
        simulate(*args.split())
