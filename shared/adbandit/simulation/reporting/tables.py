"""Results as rows of text, the same for the terminal and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from adbandit.evaluation.report.wording import TextTable
from adbandit.simulation.reporting.summary import Results


class Column(NamedTuple):
    heading: str
    style: str
    meaning: str


COLUMNS = {
    "ctr": Column("CTR", ".2%", "Clicks over impressions."),
    "lift": Column("Lift", "+.1%", "Expected CTR over that of random slates."),
    "regret": Column("Regret", ",.1f", "Expected bid x clicks lost to the oracle, in all."),
    "final_regret": Column("Final regret", ".4f", "Regret a request, in the last 5% of the run."),
    "revenue": Column("Revenue", ",.1f", "Second prices of the clicks, a thousand requests."),
    "dismiss_rate": Column("Dismissed", ".2%", "Dismissals over impressions."),
    "impressions": Column("Impressions", ",.0f", "In a replayed log, the rows that matched."),
    "clicks": Column("Clicks", ",.1f", "In a run."),
    "good_new_ads": Column(
        "Good new ads",
        ",.1f",
        "Launched in the run, in the true top tenth, and shown enough by the oracle to judge.",
    ),
    "found": Column(
        "Found", ".0%", "Good new ads that came to get, and keep, half the oracle's impressions."
    ),
    "found_after": Column(
        "Found after",
        ",.0f",
        "Median requests from launch until then, or until the last chance if never.",
    ),
    "calibration": Column("Calibration", ".2f", "Predicted over true CTR, in the second half."),
    "warm_pr_auc": Column("Train PR-AUC", ".3f", "On the warm start's own log."),
    "pr_auc": Column("PR-AUC", ".3f", "Of the final model on the holdout."),
    "auc": Column("ROC-AUC", ".3f", "Of the final model on the holdout."),
    "rce": Column("RCE", ".2f", "Relative cross entropy of the final model on the holdout."),
    "rank_us": Column("Rank µs", ",.0f", "CPU time to rank a request."),
    "learn_us": Column("Learn µs", ",.0f", "CPU time in updates, a request."),
}


@dataclass(frozen=True)
class Section:
    """One comparison, with the columns to show and what a paper printed for some of them."""

    title: str
    results: Results
    columns: Sequence[str]
    note: str = ""
    published: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By column, then by agent."""

    def table(self, columns: Sequence[str] | None = None) -> TextTable:
        """Columns for which no agent has a value are left out, but "Found" shows dashes."""
        agents = self.results["agents"]
        cells = [["Agent", *agents]]
        for name in self.columns if columns is None else columns:
            heading, style, _ = COLUMNS[name]
            if name.startswith("found") or any(a[name] is not None for a in agents.values()):
                ours = [spread(a[name], a["margins"][name], style) for a in agents.values()]
                cells.append([heading, *ours])
            if columns is None and name in self.published:
                cells.append(["Paper", *(self.published[name].get(agent, "") for agent in agents)])
        headings, *rows = map(list, zip(*cells, strict=True))
        return TextTable(headings, rows)

    @property
    def decisive(self) -> str:
        """The figure that agents are compared on."""
        known = self.results["agents"][self.results["baseline"]]
        names = [n for n in self.columns if n in known["paired"] and known[n] is not None]
        return "regret" if "regret" in names else next(iter(names), "ctr")

    def paired(self) -> TextTable:
        name, baseline = self.decisive, self.results["baseline"]
        style, rows = "+" + COLUMNS[name].style.lstrip("+"), []
        for agent, own in self.results["agents"].items():
            difference, margin = own["paired"][name].values()
            if agent != baseline:
                verdict = _verdict(difference, margin, lower_wins=name == "regret")
                rows.append([agent, spread(difference, margin, style), verdict])
        return TextTable(
            ["Agent", f"{COLUMNS[name].heading} less that of {baseline}", "Verdict"], rows
        )


def spread(mean: float | None, margin: float | None, style: str) -> str:
    if mean is None:
        return "-"
    return f"{mean:{style}}" + ("" if margin is None else f" ± {margin:{style.lstrip('+')}}")


def _verdict(difference: float | None, margin: float | None, lower_wins: bool) -> str:
    if difference is None or margin is None:
        return "needs more seeds"
    if abs(difference) <= margin:
        return "no clear difference"
    return "better" if (difference < 0) == lower_wins else "worse"
