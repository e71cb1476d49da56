"""One arm's A/B sums for one split, which is a period with the same arms and shares."""

import math
from collections.abc import Mapping

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled
from adbandit.core.hashing import distinct
from adbandit.core.stored.checkpoint import State
from adbandit.core.texts import Texts
from adbandit.evaluation.experiment.columns import (
    ASSIGNED,
    CLICKS,
    COLUMNS,
    NEW,
    RANKED,
    REQUESTS,
    REVENUE,
    SHOWN,
    sample,
)
from adbandit.evaluation.experiment.named import NamedTraffic
from adbandit.evaluation.experiment.new_ads import NewAds
from adbandit.evaluation.experiment.sequential import BUCKETS, rate
from adbandit.evaluation.experiment.users import UserSample
from adbandit.evaluation.report.figures import Period, Point

NAMED = " named"  # ends the name of a group of users whose caller chose the arm
_MOST_STEPS = 48


class SplitStats:
    """Totals by bucket of users and by step of time, and apart from them what may be compared."""

    def __init__(self) -> None:
        self.since, self.until = math.inf, -math.inf
        self.users = UserSample()
        self.new_ads = NewAds()
        self.priced = 0
        """Clicks whose price is the caller's."""
        self.limited = 0
        """Impressions past the contribution cap."""
        self.retracted = 0
        """Impressions of all arms."""
        self._sums: Floats = np.zeros((BUCKETS, COLUMNS))
        self._step = 1.0
        self._steps: dict[int, Floats] = {}
        self._hashed: Floats = np.zeros((BUCKETS, COLUMNS))
        self._named = NamedTraffic()
        self._mixed_until = -math.inf
        """Up to here, a checkpoint had hashed and named requests only as one sum."""
        self._mixed = 0

    def count_named(self, times: Floats, arms: Texts) -> None:
        """The named requests of all arms."""
        fresh = times > self._mixed_until
        self._named.count(times[fresh], arms[fresh].tolist())

    def add(self, times: Floats, users: Ints, named: Array, columns: Mapping[int, Array]) -> None:
        """Each array has an entry for each impression."""
        steps, fresh = np.floor(times / self._step), times > self._mixed_until
        firsts, places = distinct(steps.view(np.int64))
        steps, by_step = steps[firsts], np.zeros((len(firsts), COLUMNS))
        tables, buckets = (self._sums, self._hashed, by_step), (users % BUCKETS).astype(int)
        values = np.array(list(columns.values()), float)
        _add(values, np.array(list(columns)), buckets, fresh & ~named, places, *tables)
        if (rows := fresh & named).any():
            self._named.add(times[rows], users[rows], {n: one[rows] for n, one in columns.items()})
        for step, sums in zip(map(int, steps), by_step, strict=True):
            self._steps[step] = self._steps.get(step, 0) + sums
        while len(self._steps) > _MOST_STEPS:
            self._widen()

    def period(self, arm: str) -> Period:
        sums = self._sums.T
        return Period(
            **dict(sample(self._sums)),
            since=self.since,
            until=self.until,
            dealt={name: n for name, n in self.users.counts().items() if not name.endswith(NAMED)},
            users=self.users.estimate(arm, arm + NAMED),
            assigned=int(sums[ASSIGNED].sum()),
            priced=self.priced,
            limited=self.limited,
            retracted=self.retracted,
            new_ads=rate(sums[NEW], sums[RANKED]),
            finds=self.new_ads.finds(),
            timeline=[self._point(step) for step in sorted(self._steps)],
            hashed=sample(self._hashed),
            named=self._named.samples(arm),
            mixed=self._mixed,
        )

    def state(self) -> State:
        return {
            "times": [self.since, self.until, self._step],
            "users": self.users.state(),
            "new_ads": self.new_ads.state(),
            "sums": self._sums,
            "steps": [(step, sums.tolist()) for step, sums in self._steps.items()],
            "hashed": self._hashed,
            "named": self._named.state(),
            "mixed": [self._mixed_until, self._mixed],
            "priced": self.priced,
            "limited": self.limited,
            "retracted": self.retracted,
        }

    def restore(self, state: State) -> None:
        self.since, self.until, self._step = state["times"]
        self.users.restore(state["users"])
        self.new_ads.restore(state["new_ads"])
        self._sums, self._hashed = state["sums"], state["hashed"]
        self._steps = {step: np.array(sums) for step, sums in state["steps"]}
        self._named.restore(state["named"])
        self._mixed_until, self._mixed = state["mixed"]
        self.priced, self.limited = state["priced"], state["limited"]
        self.retracted = state["retracted"]

    def _widen(self) -> None:
        narrow, self._steps = self._steps, {}
        self._step *= 2
        for step, sums in narrow.items():
            self._steps[step // 2] = self._steps.get(step // 2, 0) + sums

    def _point(self, step: int) -> Point:
        sums = self._steps[step]
        return Point(
            time=(step + 0.5) * self._step,
            requests=int(sums[REQUESTS]),
            impressions=int(sums[SHOWN]),
            clicks=int(sums[CLICKS]),
            revenue=float(sums[REVENUE]),
        )


@compiled
def _add(
    values: Floats,
    columns: Ints,
    buckets: Ints,
    hashed: Array,
    steps: Ints,
    sums: Floats,
    of_hashed: Floats,
    by_step: Floats,
) -> None:
    for row, bucket in enumerate(buckets):
        for i, column in enumerate(columns):
            value = values[i, row]
            if value:
                sums[bucket, column] += value
                of_hashed[bucket, column] += value * hashed[row]
                by_step[steps[row], column] += value
