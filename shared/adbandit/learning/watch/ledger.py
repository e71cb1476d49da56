"""An arm's A/B figures, for each split of the users that it has lived through."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.config import Settings
from adbandit.evaluation.sequential import BUCKETS, rate, user_hash
from adbandit.learning.join import Change, Impression
from adbandit.learning.state import State
from adbandit.learning.watch.users import AdCounts, UserSample
from adbandit.ranking.split import Split
from adbandit.report.figures import Period, Point

_MOST_STEPS = 48
_MOST_SPLITS = 3  # two overlap while rankers are restarted one by one
_REQUESTS, _ASSIGNED, _RANKED, _NEW, _SHOWN, _CLICKS, _DISMISSALS, _REVENUE = range(_COLUMNS := 8)
_NAMED = " named"  # ends the name of a group of users whose caller chose the arm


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


class _Book:
    """The sums of one split, by bucket of users and by step of time."""

    def __init__(self) -> None:
        self.since, self.until = math.inf, -math.inf
        self.users = UserSample()
        self._sums: Floats = np.zeros((BUCKETS, _COLUMNS))
        self._step = 1.0
        self._steps: dict[int, Floats] = {}

    def add(self, times: Floats, users: Ints, columns: Mapping[int, Array]) -> None:
        """Each array has an entry for each impression."""
        steps, places = np.unique(times // self._step, return_inverse=True)
        buckets, by_step = (users % BUCKETS).astype(int), np.zeros((len(steps), _COLUMNS))
        for column, values in columns.items():
            self._sums[:, column] += np.bincount(buckets, values, BUCKETS)
            by_step[:, column] = np.bincount(places, values)
        for step, sums in zip(map(int, steps), by_step, strict=True):
            self._steps[step] = self._steps.get(step, 0) + sums
        while len(self._steps) > _MOST_STEPS:
            self._widen()

    def period(self, arm: str) -> Period:
        sums = self._sums.T
        return Period(
            since=self.since,
            until=self.until,
            dealt={name: n for name, n in self.users.counts().items() if not name.endswith(_NAMED)},
            users=self.users.estimate(arm, arm + _NAMED),
            units=int(np.count_nonzero(sums[_SHOWN])),
            assigned=int(sums[_ASSIGNED].sum()),
            ctr=rate(sums[_CLICKS], sums[_SHOWN]),
            revenue=rate(sums[_REVENUE], sums[_REQUESTS]),
            dismissals=rate(sums[_DISMISSALS], sums[_SHOWN]),
            new_ads=rate(sums[_NEW], sums[_RANKED]),
            timeline=[self._point(step) for step in sorted(self._steps)],
        )

    def state(self) -> State:
        return {
            "times": [self.since, self.until, self._step],
            "users": self.users.state(),
            "sums": self._sums,
            "steps": [(step, sums.tolist()) for step, sums in self._steps.items()],
        }

    def restore(self, state: State) -> None:
        self.since, self.until, self._step = state["times"]
        self.users.restore(state["users"])
        self._sums = state["sums"]
        self._steps = {step: np.array(sums) for step, sums in state["steps"]}

    def _widen(self) -> None:
        narrow, self._steps = self._steps, {}
        self._step *= 2
        for step, sums in narrow.items():
            self._steps[step // 2] = self._steps.get(step // 2, 0) + sums

    def _point(self, step: int) -> Point:
        sums = self._steps[step]
        return Point(
            time=(step + 0.5) * self._step,
            requests=int(sums[_REQUESTS]),
            impressions=int(sums[_SHOWN]),
            clicks=int(sums[_CLICKS]),
            revenue=float(sums[_REVENUE]),
        )


class Ledger:
    def __init__(self, arm: str, settings: Settings) -> None:
        self._arm = arm
        self._young = settings.experiment.new_ad_impressions
        self._unnamed = Split(settings).name  # for events that name no split
        self._ads = AdCounts()
        self._books: dict[str, _Book] = {}

    def add(self, ranked: Sequence[Impression], changes: Sequence[Change]) -> None:
        """`ranked` is new in any arm. A click counts for the split that served its impression."""
        self._add_ranked(ranked)
        news = (change for change in changes if change.shown or change.clicked or change.dismissed)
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
            self._books.setdefault(split, _Book()).restore(saved)

    def _add_ranked(self, ranked: Sequence[Impression]) -> None:
        times, users = np.array([one.time for one in ranked]), _users(ranked)
        new = np.array(self._ads.find_new([one.ad.id for one in ranked], self._young))
        first = np.array([not one.ad.position for one in ranked])
        groups = [one.arm + _NAMED if one.assigned else one.arm for one in ranked]
        for split, rows in _groups([one.split for one in ranked]):
            if (name := split or self._unnamed) not in self._books:
                self._books[name] = _Book()
            book = self._books[name]
            book.since = min(book.since, float(times[rows].min()))
            book.until = max(book.until, float(times[rows].max()))
            for group, among in _groups([groups[row] for row in rows.tolist()]):
                own = rows[among]
                book.users.add(group, users[own])
                if group.removesuffix(_NAMED) == self._arm:
                    named = first[own] & group.endswith(_NAMED)
                    counts = {_REQUESTS: first[own], _ASSIGNED: named, _NEW: new[own]}
                    book.add(times[own], users[own], counts | {_RANKED: np.ones(len(own))})

    def _add_outcomes(self, changes: Sequence[Change]) -> None:
        impressions = [change.impression for change in changes]
        times, users = np.array([one.time for one in impressions]), _users(impressions)
        columns = {
            _SHOWN: np.array([change.shown for change in changes]),
            _CLICKS: (clicks := np.array([change.clicked for change in changes])),
            _DISMISSALS: np.array([change.dismissed for change in changes]),
            _REVENUE: clicks * np.array([one.ad.price for one in impressions]),
        }
        for split, rows in _groups([one.split for one in impressions]):
            if book := self._books.get(split or self._unnamed):
                book.add(times[rows], users[rows], {n: one[rows] for n, one in columns.items()})
