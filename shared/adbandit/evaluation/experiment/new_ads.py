"""Each arm's traffic and outcomes on new ads, in bounded memory."""

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled
from adbandit.core.hashing import Keys, distinct
from adbandit.core.outcomes import PER_CLICK, PER_IMPRESSION, Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.experiment.finds import AD, AGES, ARM, SLOTS, judge
from adbandit.evaluation.report.figures import Finds

_MOST_ADS = 4096
_OPENING = 1000  # requests, whose ads are taken to have been there before the test


class NewAds:
    """The new ads whose hash is under a limit, which halves when there are too many."""

    def __init__(self) -> None:
        self._limit = 2**64
        self._places = Keys()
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
        counts = np.array([requests, rows.shown, value, charges, rows.ranked * ~rows.randomized])
        for name, own in rows.arm.groups():
            arm = self._arms.setdefault(name, np.zeros(1, ARM))
            sums = arm, self._ads.setdefault(name, self._blank()), self._lives
            _add(own[hashed[own]], places, slots.astype(int), rows.time.copy(), counts, *sums)

    def finds(self) -> dict[str, Finds]:
        first, last = self._lives.T
        arms = {name: arm[0] for name, arm in self._arms.items() if arm["requests"][0] > 0}
        return judge(arms, self._ads, last - first)

    def state(self) -> State:
        return {
            "limit": self._limit,
            "keys": self._places.all,
            "lives": self._lives,
            "ads": {name: ads.view(np.float64) for name, ads in self._ads.items()},
            "arms": {name: arm.view(np.float64) for name, arm in self._arms.items()},
        }

    def restore(self, state: State) -> None:
        self._limit, self._lives = state["limit"], state["lives"].copy()
        self._places.admit(state["keys"])
        self._ads = {name: ads.view(AD).copy() for name, ads in state["ads"].items()}
        self._arms = {name: arm.view(ARM).copy() for name, arm in state["arms"].items()}

    def _blank(self) -> Array:
        return np.zeros(len(self._places), AD)

    def _admit(self, rows: Outcomes, new: Array, opening: Array) -> Ints:
        """Each row's place, or -1."""
        keys, at = rows.ad_key, np.flatnonzero(new)
        at = at[(keys[at] <= self._limit - 1) & (self._places.find(keys[at]) < 0)]
        if len(at := at[distinct(keys[at])[0]]):
            times = np.c_[np.where(opening[at], -np.inf, rows.time[at]), rows.time[at]]
            known = np.append(self._places.all, keys[at])
            while np.count_nonzero(known <= self._limit - 1) > _MOST_ADS:
                self._limit //= 2
            kept, self._places = known <= self._limit - 1, Keys()
            self._places.admit(known[kept])
            self._lives = np.r_[self._lives, times][kept]
            for name, ads in self._ads.items():
                self._ads[name] = np.append(ads, np.zeros(len(at), AD))[kept]
        return self._places.find(keys)


@compiled
def _add(
    rows: Ints,
    places: Ints,
    slots: Ints,
    times: Floats,
    counts: Floats,
    arms: Array,
    ads: Array,
    lives: Floats,
) -> None:
    requests, shown, value, charges, chosen = counts
    for i in rows:
        arm, slot = arms[0], slots[i]
        arm["requests"] += requests[i]
        arm["shown"][slot] += shown[i]
        arm["value"][slot] += value[i]
        if places[i] < 0:
            continue
        ad = ads[places[i]]
        ad["value"] += value[i]
        ad["charges"] += charges[i]
        ad["shown"][slot] += shown[i]
        if chosen[i]:
            age = max(times[i] - lives[places[i], 0], 0)
            ad["chosen"][np.searchsorted(AGES, age, "right") - 1] += chosen[i]
            lives[places[i], 1] = max(lives[places[i], 1], times[i])
