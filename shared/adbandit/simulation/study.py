"""An experiment to simulate, and saving its results as `results.json` and `report.html`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from adbandit.simulation.reporting.page import render
from adbandit.simulation.reporting.summary import FORMAT, compare
from adbandit.simulation.reporting.tables import Section
from adbandit.simulation.runner import AgentFactory
from adbandit.simulation.world import WorldSpec
from adbandit.simulation.worlds.logged import LoggedSpec


@dataclass(frozen=True)
class Experiment:
    title: str
    world: WorldSpec
    agents: Mapping[str, AgentFactory]
    columns: Sequence[str]
    note: str = ""
    published: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def only(self, names: Sequence[str]) -> "Experiment":
        """With the agents that begin with one of `names`, such as `blr` or `hybrid:ucb`."""
        starts = tuple(f"{name}:" for name in names)
        kept = {name: make for name, make in self.agents.items() if f"{name}:".startswith(starts)}
        return replace(self, agents=kept)

    def run(self, seeds: Sequence[int], jobs: int, ran: Callable[[], object]) -> Section:
        results = compare(self.world, self.agents, seeds, jobs, ran)
        return Section(self.title, results, self.columns, self.note, self.published)


def plain_experiment(name: str, world: WorldSpec, agents: Mapping[str, AgentFactory]) -> Experiment:
    if isinstance(world, LoggedSpec):
        note = "All seeds replay the same rows: with few clicks, trust no difference."
        return Experiment(
            f"World {name}", world, agents, ["ctr", "lift", "impressions", "clicks"], note
        )
    columns = ["ctr", "lift", "regret", "revenue", "found", "found_after", "calibration", "pr_auc"]
    return Experiment(f"World {name}", world, agents, columns)


def save(title: str, sections: Sequence[Section], folder: Path, nested: bool) -> None:
    several = {"format": FORMAT, "experiments": {part.title: part.results for part in sections}}
    results = several if nested else sections[0].results
    (folder / "results.json").write_text(json.dumps(results, indent=1, allow_nan=False) + "\n")
    (folder / "report.html").write_text(render(title, sections), encoding="utf-8")
