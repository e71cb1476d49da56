"""An arm's A/B figures, for each split of the users that it has lived through."""

import math
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.arrays import Floats
from adbandit.config import Settings
from adbandit.evaluation.sequential import rate
from adbandit.learning.join import Change, Impression
from adbandit.learning.state import State
from adbandit.learning.watch.users import AdCounts, UserSample
from adbandit.ranking.split import Split
from adbandit.report.figures import Period, Point

# A user's events all fall into one bucket, so buckets are independent, as users are.
_BUCKETS = 4096
_MOST_STEPS = 48
_MOST_SPLITS = 3  # two overlap while rankers are restarted one by one
_REQUESTS, _ASSIGNED, _RANKED, _NEW, _SHOWN, _CLICKS, _DISMISSALS, _REVENUE = range(_COLUMNS := 8)
_NAMED = " named"  # ends the name of a group of users whose caller chose the arm


def _user(impression: Impression) -> int:
    return xxh3_64_intdigest((impression.user_id or impression.request_id).encode())


class _Book:
    """The sums of one split, by bucket of users and by step of time."""

    def __init__(self) -> None:
        self.since, self.until = math.inf, -math.inf
        self.users = UserSample()
        self._sums: Floats = np.zeros((_BUCKETS, _COLUMNS))
        self._step = 1.0
        self._steps: dict[int, Floats] = {}

    def add(self, rows: Sequence[tuple[float, ...]], first: int) -> None:
        """Each row is a time, a bucket, and the values of the columns from `first` on."""
        if not rows:
            return
        table = np.array(rows, np.float64)
        values = np.zeros((len(table), _COLUMNS))
        values[:, first : first + table.shape[1] - 2] = table[:, 2:]
        np.add.at(self._sums, table[:, 1].astype(int), values)
        while len(self._steps.keys() | set(np.unique(table[:, 0] // self._step))) > _MOST_STEPS:
            self._widen()
        steps = table[:, 0] // self._step
        for step in np.unique(steps):
            self._steps[int(step)] = self._steps.get(int(step), 0) + values[steps == step].sum(0)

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
        seen = self._ads.count([one.ad.id for one in ranked])
        for split in sorted({one.split for one in ranked}):
            book = self._books.setdefault(split or self._unnamed, _Book())
            pairs = zip(ranked, seen, strict=True)
            self._add_ranked(book, [pair for pair in pairs if pair[0].split == split])
        own = [
            change
            for change in changes
            if change.impression.arm == self._arm
            and (change.shown or change.clicked or change.dismissed)
        ]
        for split in {change.impression.split for change in own}:
            if found := self._books.get(split or self._unnamed):
                rows = [
                    (one.time, _user(one) % _BUCKETS, shown, click, dismiss, click * one.ad.price)
                    for one, _, _, shown, click, dismiss, _ in own
                    if one.split == split
                ]
                found.add(rows, _SHOWN)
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

    def _add_ranked(self, book: _Book, ranked: Sequence[tuple[Impression, int]]) -> None:
        times = [one.time for one, _ in ranked]
        book.since, book.until = min(book.since, *times), max(book.until, *times)
        users, rows = [], []
        for one, seen in ranked:
            user, first = _user(one), one.ad.position == 0
            users.append((one.arm + _NAMED if one.assigned else one.arm, user))
            if one.arm == self._arm:
                named, new = first and one.assigned, seen < self._young
                rows.append((one.time, user % _BUCKETS, first, named, 1, new))
        book.users.add(users)
        book.add(rows, _REQUESTS)
