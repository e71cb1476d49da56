"""Each arm's traffic and outcomes on new ads, in bounded memory."""

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import PER_CLICK, PER_IMPRESSION, Outcomes, groups
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.experiment.finds import AD, AGES, ARM, SLOTS, judge
from adbandit.evaluation.report.figures import Finds

_MOST_ADS = 4096
_OPENING = 1000  # requests, whose ads are taken to have been there before the test


class NewAds:
    """The new ads whose hash is under a limit, which halves when there are too many."""

    def __init__(self) -> None:
        self._limit = 2**64
        self._places: dict[int, int] = {}
        self._lives: Floats = np.zeros((0, 2))
        """When any arm first ranked each ad, and when one last chose it."""
        self._ads: dict[str, Array] = {}
        self._arms: dict[str, Array] = {}
        """By arm: an `AD` for each of those ads, and an `ARM` for all its traffic."""

    def add(self, rows: Outcomes, new: Array) -> None:
        """Rows of all arms. `new` marks those whose ad had seldom been ranked."""
        hashed = ~rows.named  # the others are traffic that only one arm could have had
        requests = rows.ranked * (rows.slot == 0) * hashed
        before = sum(arm["requests"][0] for arm in self._arms.values())
        places = self._admit(rows, new, opening=before + requests.cumsum() <= _OPENING)
        units = rows.unit == PER_CLICK, rows.unit == PER_IMPRESSION
        charges = np.select(units, [rows.clicks, rows.shown], rows.conversions)
        value, slots = rows.bid * charges, np.minimum(rows.slot, SLOTS - 1)
        for name, own in groups(rows.arm):
            own = own[hashed[own]]
            arm = self._arms.setdefault(name, np.zeros(1, ARM))
            arm["requests"] += requests[own].sum()
            arm["shown"] += np.bincount(slots[own], rows.shown[own], SLOTS)
            arm["value"] += np.bincount(slots[own], value[own], SLOTS)

            own, ads = own[places[own] >= 0], self._ads.setdefault(name, self._blank())
            np.add.at(ads["value"], places[own], value[own])
            np.add.at(ads["charges"], places[own], charges[own])
            np.add.at(ads["shown"], (places[own], slots[own]), rows.shown[own])

            own = own[(rows.ranked[own] != 0) & ~rows.randomized[own]]
            ages = (rows.time[own] - self._lives[places[own], 0]).clip(0)
            bins = AGES.searchsorted(ages, "right") - 1
            np.add.at(ads["chosen"], (places[own], bins), rows.ranked[own])
            np.maximum.at(self._lives[:, 1], places[own], rows.time[own])

    def finds(self) -> dict[str, Finds]:
        first, last = self._lives.T
        arms = {name: arm[0] for name, arm in self._arms.items() if arm["requests"][0] > 0}
        return judge(arms, self._ads, last - first)

    def state(self) -> State:
        return {
            "limit": self._limit,
            "keys": np.fromiter(self._places, np.uint64),
            "lives": self._lives,
            "ads": {name: ads.view(np.float64) for name, ads in self._ads.items()},
            "arms": {name: arm.view(np.float64) for name, arm in self._arms.items()},
        }

    def restore(self, state: State) -> None:
        self._limit, self._lives = state["limit"], state["lives"].copy()
        self._places = {key: place for place, key in enumerate(state["keys"].tolist())}
        self._ads = {name: ads.view(AD).copy() for name, ads in state["ads"].items()}
        self._arms = {name: arm.view(ARM).copy() for name, arm in state["arms"].items()}

    def _blank(self) -> Array:
        return np.zeros(len(self._places), AD)

    def _admit(self, rows: Outcomes, new: Array, opening: Array) -> Ints:
        """Each row's place, or -1."""
        keys = rows.ad_key
        firsts = {keys.item(row): row for row in np.flatnonzero(new)[::-1].tolist()}
        fresh = [key for key in firsts if key < self._limit and key not in self._places]
        if fresh:
            at = [firsts[key] for key in fresh]
            times = np.c_[np.where(opening[at], -np.inf, rows.time[at]), rows.time[at]]
            known = [*self._places, *fresh]
            while sum(key < self._limit for key in known) > _MOST_ADS:
                self._limit //= 2
            kept = [place for place, key in enumerate(known) if key < self._limit]
            self._places = {known[place]: i for i, place in enumerate(kept)}
            self._lives = np.r_[self._lives, times][kept]
            for name, ads in self._ads.items():
                self._ads[name] = np.append(ads, np.zeros(len(fresh), AD))[kept]
        distinct, owners = np.unique(keys, return_inverse=True)
        return np.array([self._places.get(key, -1) for key in distinct.tolist()], int)[owners]
