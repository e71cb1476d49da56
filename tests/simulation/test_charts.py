import pytest

from adbandit.simulation.agents import agent_factory
from adbandit.simulation.reporting.charts import charts
from adbandit.simulation.reporting.summary import compare
from adbandit.simulation.reporting.tables import Section
from adbandit.simulation.worlds import load_world
from tests.support.agents import Listener


def drawn(seeds):
    agents = {"random": agent_factory("random"), "first": Listener}
    results = compare(load_world("drift", requests=20, users=0), agents, range(seeds), jobs=1)
    section = Section("", results, ["regret"])
    return results, {chart.title: chart for chart in charts(section)}


@pytest.mark.parametrize("seeds, bands", [(2, 0), (5, 2)])
def test_few_seeds_get_no_bands_and_intervals_stay_on_the_axis(seeds, bands):
    results, by_title = drawn(seeds)
    assert sum(shape.kind == "band" for shape in by_title["Cumulative regret"].shapes) == bands
    difference, margin = results["agents"]["first"]["paired"]["regret"].values()
    low, high, _ = by_title["Regret less that of random"].x
    assert low < min(difference - margin, 0) and max(difference + margin, 0) < high
