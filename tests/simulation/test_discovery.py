import json

import numpy as np
import pytest

from adbandit.simulation.agents import agent_factory
from adbandit.simulation.discovery import Discovery, GoodAd
from adbandit.simulation.reporting.summary import compare
from adbandit.simulation.reporting.tables import Section
from adbandit.simulation.world import Visit
from adbandit.simulation.worlds import load_world
from benchmarks.regret import discovery


def good_ads(shows, requests=600, rate=0.05, bid=1.0, old=(0.02,) * 9, age=0.0):
    """One ad beside nine old ones, at two requests a second. The agent picks it when `shows`."""
    ids, discovery = ["new", *(f"old-{i}" for i in range(len(old)))], Discovery(rate=2)
    request = {"k": 1, "candidates": [{"bid": bid}, *[{}] * len(old)]}
    truth, ages = np.array([rate, *old]), np.array([age, *[np.inf] * len(old)])
    for i in range(requests):
        visit = Visit(0, request, ids, truth, truth, 0, (0, 0), (0, 0), ages + i / 2)
        discovery.add(visit, ["new" if shows(i) else "old-0"])
    return discovery.good_ads()


@pytest.mark.parametrize(
    "shows, found, wait",
    [
        (lambda i: True, True, 0),
        (lambda i: i >= 300, True, 300),
        (lambda i: i % 5 < 3, True, 0),
        (lambda i: i % 5 < 2, False, 599),
        (lambda i: i < 150, False, 599),  # a trial
        (lambda i: i < 100 or i >= 400, True, 400),
        (lambda i: i >= 550, False, 599),  # too short to tell from one
    ],
)
def test_an_ad_is_found_when_it_gets_and_keeps_half_of_the_oracle_s_traffic(shows, found, wait):
    assert good_ads(shows) == {"new": GoodAd(found, wait)}


def test_only_new_ads_of_the_top_tenth_that_the_oracle_shows_enough_are_judged():
    assert not good_ads(bool, requests=199)
    assert not good_ads(bool, age=np.inf)
    assert not good_ads(bool, bid=0.1)
    assert good_ads(bool, rate=0.01, bid=5)


def test_a_world_without_new_ads_shows_dashes():
    spec = load_world("drift", requests=20, users=0)
    results = compare(spec, {"random": agent_factory("random")}, [0], jobs=1)
    table = Section("", results, ["found", "found_after", "pr_auc"]).table()
    assert table == (["Agent", "Found", "Found after"], [["random", "-", "-"]])


def test_the_benchmark_pools_the_seeds_that_both_twins_played():
    def run(*found):
        return json.loads(json.dumps({"good_new_ads": [GoodAd(one, 10.0) for one in found]}))

    ours, twin = [run(True, False), run(True, True), run(False)], [run(False, False)] * 2
    runs = {"a": {"ucb": ours, "greedy": twin}, "b": {"ucb": [run()], "greedy": [run()]}}
    row = "| 4 | 1 (25%) | 4 (100%) | 0.25 | 10 | 10 |"
    lines = list(discovery.table(runs, ("ucb", "greedy")))
    assert lines[2:] == [f"| a {row}", f"| all {row}", ""]
