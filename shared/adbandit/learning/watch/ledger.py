"""An arm's A/B figures, for each split of the users that it has lived through."""

from collections.abc import Iterator, Sequence

import numpy as np

from adbandit.arrays import Ints
from adbandit.config import Settings
from adbandit.evaluation.sequential import user_hash
from adbandit.learning.join import Change, Impression
from adbandit.learning.state import State
from adbandit.learning.watch import columns as column
from adbandit.learning.watch.book import NAMED, Book
from adbandit.learning.watch.users import AdCounts
from adbandit.ranking.split import Split
from adbandit.report.figures import Period

_MOST_SPLITS = 3  # two overlap while rankers are restarted one by one


def _users(impressions: Sequence[Impression]) -> Ints:
    return np.array([user_hash(one.user_id, one.request_id) for one in impressions], np.uint64)


def _groups(names: Sequence[str]) -> Iterator[tuple[str, Ints]]:
    """Each name, with the places where it stands."""
    if len(distinct := sorted(set(names))) == 1:
        yield distinct[0], np.arange(len(names))
        return
    listed = np.array(names, object)
    for name in distinct:
        yield name, np.flatnonzero(listed == name)


class Ledger:
    def __init__(self, arm: str, settings: Settings) -> None:
        self._arm = arm
        self._young = settings.experiment.new_ad_impressions
        self._unnamed = Split(settings).name  # for events that name no split
        self._ads = AdCounts()
        self._books: dict[str, Book] = {}

    def add(self, ranked: Sequence[Impression], changes: Sequence[Change]) -> None:
        """`ranked` is new in any arm. A click counts for the split that served its impression."""
        self._add_ranked(ranked)
        news = (
            one
            for one in changes
            if one.shown or one.clicked or one.dismissed or one.revenue or one.priced
        )
        self._add_outcomes([change for change in news if change.impression.arm == self._arm])
        for split in sorted(self._books, key=lambda name: self._books[name].until)[:-_MOST_SPLITS]:
            del self._books[split]

    def periods(self) -> dict[str, Period]:
        return {split: book.period(self._arm) for split, book in self._books.items()}

    def state(self) -> State:
        books = {split: book.state() for split, book in self._books.items()}
        return {"ads": self._ads.state(), "books": books}

    def restore(self, state: State) -> None:
        self._ads.restore(state["ads"])
        for split, saved in state["books"].items():
            self._books.setdefault(split, Book()).restore(saved)

    def _add_ranked(self, ranked: Sequence[Impression]) -> None:
        times, users = np.array([one.time for one in ranked]), _users(ranked)
        new = np.array(self._ads.find_new([one.ad.id for one in ranked], self._young))
        first = np.array([not one.ad.position for one in ranked], bool)
        named = np.array([one.assigned for one in ranked], bool)
        arms = np.array([one.arm for one in ranked], object)
        groups = [one.arm + NAMED if one.assigned else one.arm for one in ranked]
        counts = {
            column.REQUESTS: first,
            column.ASSIGNED: first & named,
            column.NEW: new,
            column.RANKED: np.ones(len(ranked)),
        }
        for split, rows in _groups([one.split for one in ranked]):
            if (name := split or self._unnamed) not in self._books:
                self._books[name] = Book()
            book = self._books[name]
            book.since = min(book.since, float(times[rows].min()))
            book.until = max(book.until, float(times[rows].max()))
            for group, among in _groups([groups[row] for row in rows.tolist()]):
                book.users.add(group, users[rows[among]])
            chosen = rows[first[rows] & named[rows]]
            book.count_named(times[chosen], arms[chosen])
            if len(own := rows[arms[rows] == self._arm]):
                book.add(times[own], users[own], named[own], {n: c[own] for n, c in counts.items()})

    def _add_outcomes(self, changes: Sequence[Change]) -> None:
        impressions = [change.impression for change in changes]
        times, users = np.array([one.time for one in impressions]), _users(impressions)
        named = np.array([one.assigned for one in impressions], bool)
        priced = np.array([change.priced for change in changes])
        columns = {
            column.SHOWN: np.array([change.shown for change in changes]),
            column.CLICKS: np.array([change.clicked for change in changes]),
            column.DISMISSALS: np.array([change.dismissed for change in changes]),
            column.REVENUE: np.array([change.revenue for change in changes]),
        }
        for split, rows in _groups([one.split for one in impressions]):
            if book := self._books.get(split or self._unnamed):
                own = {n: one[rows] for n, one in columns.items()}
                book.add(times[rows], users[rows], named[rows], own)
                book.priced += int(priced[rows].sum())
