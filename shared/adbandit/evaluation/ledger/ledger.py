"""An arm's A/B figures, for each split of the users that it has lived through."""

import numpy as np

from adbandit.arrays import Floats
from adbandit.checkpoint import State
from adbandit.config import Settings
from adbandit.evaluation.ledger import columns as column
from adbandit.evaluation.ledger.book import NAMED, Book
from adbandit.evaluation.ledger.outliers import Outliers
from adbandit.evaluation.ledger.users import AdCounts
from adbandit.outcomes import Outcomes, groups
from adbandit.ranking.split import Split
from adbandit.report.figures import Period

_MOST_SPLITS = 3  # two overlap while rankers are restarted one by one


class Ledger:
    def __init__(self, arm: str, settings: Settings) -> None:
        self._arm = arm
        self._young = settings.experiment.new_ad_impressions
        self._compared = len(settings.arms) > 1
        self._unnamed = Split(settings).name  # for events that name no split
        self._ads = AdCounts()
        self._books: dict[str, Book] = {}
        self._outliers = Outliers()
        self.strays: dict[str, dict[str, int]] = {}
        """As `Figures.strays`."""

    def add(self, outcomes: Outcomes) -> None:
        """A click counts for the split that served its impression."""
        for split, rows in groups(outcomes.split):
            part = outcomes if len(rows) == len(outcomes) else outcomes.take(rows)
            name = split or self._unnamed
            if name not in self._books and (part.ranked > 0).any():
                self._books[name] = Book()
            if book := self._books.get(name):
                self._count(book, part)
        for one, amount in self._outliers.changes():
            if book := self._books.get(one.split or self._unnamed):
                amounts = {
                    column.VALUE if one.column == "value" else column.REVENUE: np.array([amount])
                }
                book.add(
                    np.array([one.time]),
                    np.array([one.user], np.uint64),
                    np.array([one.named]),
                    amounts,
                )
        for split in sorted(self._books, key=lambda name: self._books[name].until)[:-_MOST_SPLITS]:
            del self._books[split]
            self.strays.pop(split, None)

    def add_strays(self, event: str, received: Floats, sign: int) -> None:
        """They have no impression, so they go to the split that had last begun when they came."""
        names = sorted(self._books, key=lambda name: self._books[name].since) or [self._unnamed]
        places = np.searchsorted([self._books[name].since for name in names[1:]], received, "right")
        for place, count in enumerate(np.bincount(places).tolist()):
            counts = self.strays.setdefault(names[place], {})
            counts[event] = counts.get(event, 0) + sign * count

    def periods(self) -> dict[str, Period]:
        periods = {split: book.period(self._arm) for split, book in self._books.items()}
        for one in self._outliers.set_aside():
            if period := periods.get(one.split or self._unnamed):
                name = "price" if one.column == "revenue" else one.column
                period.outliers[name] = period.outliers.get(name, 0) + 1
        return periods

    def state(self) -> State:
        books = {split: book.state() for split, book in self._books.items()}
        others = {"outliers": self._outliers.state(), "strays": self.strays}
        return {"ads": self._ads.state(), "books": books} | others

    def restore(self, state: State) -> None:
        self._ads.restore(state["ads"])
        self._outliers.restore(state["outliers"])
        self.strays = state["strays"]
        for split, saved in state["books"].items():
            self._books.setdefault(split, Book()).restore(saved)

    def _count(self, book: Book, given: Outcomes) -> None:
        rows = self._outliers.screen(given.bounded(), given.arm == self._arm)
        book.retracted += int(given.retracted.sum())
        ranked, new = rows.ranked > 0, np.zeros(len(rows))
        new[ranked] = self._ads.find_new(rows.ad_id[ranked].tolist(), self._young)
        if self._compared:
            book.new_ads.add(rows, new)
        requests, own = ranked & (rows.slot == 0), np.zeros(len(rows), bool)
        # Times and users are of all arms, so that each arm's trainer can check the split.
        book.since = float(rows.time[ranked].min(initial=book.since))
        book.until = float(rows.time[ranked].max(initial=book.until))
        for arm, among in groups(rows.arm):
            own[among], among = arm == self._arm, among[ranked[among]]
            for named in np.unique(rows.named[among]).tolist():
                book.users.add(arm + NAMED * named, rows.user[among[rows.named[among] == named]])
        book.count_named(rows.time[requests & rows.named], rows.arm[requests & rows.named])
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
        book.priced += int(rows.priced[own].sum())
        book.limited += int((given.shown - rows.shown)[own].sum())
        if (own := own & np.any(list(counts.values()), axis=0)).any():
            sums = {name: values[own] for name, values in counts.items()}
            book.add(rows.time[own], rows.user[own], rows.named[own], sums)
