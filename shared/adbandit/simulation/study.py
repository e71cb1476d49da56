"""Comparisons to run, and the two files that they leave."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from adbandit.simulation.results.page import render
from adbandit.simulation.results.summary import FORMAT, compare
from adbandit.simulation.results.tables import Section
from adbandit.simulation.runner import AgentFactory
from adbandit.simulation.world import WorldSpec


@dataclass(frozen=True)
class Experiment:
    title: str
    world: WorldSpec
    agents: Mapping[str, AgentFactory]
    columns: Sequence[str] = (
        "ctr",
        "lift",
        "regret",
        "revenue",
        "found_after",
        "calibration",
        "pr_auc",
    )
    note: str = ""
    published: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def run(self, seeds: Sequence[int], jobs: int, ran: Callable[[], object]) -> Section:
        results = compare(self.world, self.agents, seeds, jobs, ran)
        return Section(self.title, results, self.columns, self.note, self.published)


def save(title: str, sections: Sequence[Section], folder: Path) -> None:
    several = {"format": FORMAT, "experiments": {part.title: part.results for part in sections}}
    results = sections[0].results if len(sections) == 1 else several
    (folder / "results.json").write_text(json.dumps(results, indent=1, allow_nan=False) + "\n")
    (folder / "report.html").write_text(render(title, sections), encoding="utf-8")
