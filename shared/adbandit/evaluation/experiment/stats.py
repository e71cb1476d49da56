"""Experiment stats: one arm's A/B sums. A change of arms or shares starts a new split of them."""

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.config import Settings
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.experiment import columns as column
from adbandit.evaluation.experiment.outliers import Outliers
from adbandit.evaluation.experiment.split_stats import NAMED, SplitStats
from adbandit.evaluation.experiment.users import AdCounts
from adbandit.evaluation.report.figures import Period
from adbandit.ranking.split import Split

_MOST_SPLITS = 3  # two overlap while rankers are restarted one by one


class ExperimentStats:
    def __init__(self, arm: str, settings: Settings) -> None:
        self._arm = arm
        self._young = settings.experiment.new_ad_impressions
        self._compared = len(settings.arms) > 1
        self._unnamed = Split(settings).name  # for events that name no split
        self._ads = AdCounts()
        self._splits: dict[str, SplitStats] = {}
        self._outliers = Outliers()
        self.strays: dict[str, dict[str, int]] = {}
        """As `Figures.strays`."""

    def add(self, outcomes: Outcomes) -> None:
        """A click counts for the split that served its impression."""
        for split, rows in outcomes.split.groups():
            part = outcomes if len(rows) == len(outcomes) else outcomes.take(rows)
            name = split or self._unnamed
            if name not in self._splits and (part.ranked > 0).any():
                self._splits[name] = SplitStats()
            if split_stats := self._splits.get(name):
                self._count(split_stats, part)
        for one, amount in self._outliers.changes():
            if split_stats := self._splits.get(one.split or self._unnamed):
                amounts = {
                    column.VALUE if one.column == "value" else column.REVENUE: np.array([amount])
                }
                split_stats.add(
                    np.array([one.time]),
                    np.array([one.user], np.uint64),
                    np.array([one.named]),
                    amounts,
                )
        for split in sorted(self._splits, key=lambda name: self._splits[name].until)[
            :-_MOST_SPLITS
        ]:
            del self._splits[split]
            self.strays.pop(split, None)

    def add_strays(self, event: str, received: Floats, sign: int) -> None:
        """They have no impression, so they go to the split that had last begun when they came."""
        names = sorted(self._splits, key=lambda name: self._splits[name].since) or [self._unnamed]
        places = np.searchsorted(
            [self._splits[name].since for name in names[1:]], received, "right"
        )
        for place, count in enumerate(np.bincount(places).tolist()):
            counts = self.strays.setdefault(names[place], {})
            counts[event] = counts.get(event, 0) + sign * count

    def periods(self) -> dict[str, Period]:
        periods = {
            split: split_stats.period(self._arm) for split, split_stats in self._splits.items()
        }
        for one in self._outliers.set_aside():
            if period := periods.get(one.split or self._unnamed):
                name = "price" if one.column == "revenue" else one.column
                period.outliers[name] = period.outliers.get(name, 0) + 1
        return periods

    def state(self) -> State:
        splits = {split: split_stats.state() for split, split_stats in self._splits.items()}
        others = {"outliers": self._outliers.state(), "strays": self.strays}
        return {"ads": self._ads.state(), "books": splits} | others

    def restore(self, state: State) -> None:
        self._ads.restore(state["ads"])
        self._outliers.restore(state["outliers"])
        self.strays = state["strays"]
        for split, saved in state["books"].items():
            self._splits.setdefault(split, SplitStats()).restore(saved)

    def _count(self, split_stats: SplitStats, given: Outcomes) -> None:
        rows = self._outliers.screen(given.capped(), given.arm.equals(self._arm))
        split_stats.retracted += int(given.retracted.sum())
        ranked, new = rows.ranked > 0, np.zeros(len(rows))
        new[ranked] = self._ads.find_new(rows.ad_key[ranked], self._young)
        if self._compared:
            split_stats.new_ads.add(rows, new)
        requests, own = ranked & (rows.slot == 0), np.zeros(len(rows), bool)
        # Times and users are of all arms, so that each arm's trainer can check the split.
        split_stats.since = float(rows.time[ranked].min(initial=split_stats.since))
        split_stats.until = float(rows.time[ranked].max(initial=split_stats.until))
        for arm, among in rows.arm.groups():
            own[among], among = arm == self._arm, among[ranked[among]]
            for named in (False, True):
                if len(users := rows.user[among[rows.named[among] == named]]):
                    split_stats.users.add(arm + NAMED * named, users)
        split_stats.count_named(rows.time[requests & rows.named], rows.arm[requests & rows.named])
        if not own.any():
            return
        counts = {
            column.REQUESTS: rows.ranked * (rows.slot == 0),
            column.ASSIGNED: rows.ranked * (rows.slot == 0) * rows.named,
            column.NEW: new,
            column.RANKED: ranked,
            column.SHOWN: rows.shown,
            column.CLICKS: rows.clicks,
            column.DISMISSALS: rows.dismissals,
            column.REVENUE: rows.revenue,
            column.CONVERSIONS: rows.conversions,
            column.VALUE: rows.value,
        }
        split_stats.priced += int(rows.priced[own].sum())
        split_stats.limited += int((given.shown - rows.shown)[own].sum())
        if (own := own & np.any(list(counts.values()), axis=0)).any():
            sums = {name: values[own] for name, values in counts.items()}
            split_stats.add(rows.time[own], rows.user[own], rows.named[own], sums)
