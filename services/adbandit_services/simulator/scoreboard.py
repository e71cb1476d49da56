"""Each arm's CTR beside what random slates and the oracle would get on the same requests."""

import math
from collections import defaultdict
from dataclasses import dataclass

from rich import box
from rich.table import Table

from adbandit.evaluation.report.terminal import as_rich
from adbandit.evaluation.report.wording import TextTable
from adbandit.simulation.play import Turn


@dataclass
class _Arm:
    requests: int = 0
    slots: int = 0
    impressions: int = 0
    clicks: int = 0
    expected: float = 0.0
    random: float = 0.0
    oracle: float = 0.0
    version: int = 0

    def cells(self) -> list[str]:
        shown = (_percent(count, self.impressions) for count in (self.clicks, self.expected))
        others = (_percent(count, self.slots) for count in (self.random, self.oracle))
        return [f"{self.requests:,}", *shown, *others, str(self.version)]


class Scoreboard:
    def __init__(self) -> None:
        self.requests = 0
        self.arms: defaultdict[str, _Arm] = defaultdict(_Arm)

    def add(self, turn: Turn) -> None:
        visit, response, shown = turn
        self.requests += 1
        arm = self.arms[response.arm]
        arm.requests += 1
        arm.slots += min(visit.request["k"], len(visit.ids))
        arm.impressions += len(shown)
        arm.clicks += sum(ad.click for ad in shown)
        arm.expected += sum(ad.chance for ad in shown)
        arm.random += visit.random[0]
        arm.oracle += visit.oracle[0]
        arm.version = response.model_version

    def table(self) -> Table:
        headings = ["Arm", "Requests", "CTR", "Expected", "Random", "Oracle", "Version"]
        rows = [[name, *arm.cells()] for name, arm in sorted(self.arms.items())]
        return as_rich(TextTable(headings, rows), box.SIMPLE)

    def line(self) -> str:
        rates = (f"{n} {_percent(a.clicks, a.impressions)}" for n, a in sorted(self.arms.items()))
        return f"{self.requests:,} requests; CTR: {', '.join(rates)}"


def _percent(part: float, whole: int) -> str:
    return f"{part / whole:.2%}" if whole and math.isfinite(part) else "-"
