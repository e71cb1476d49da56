"""Which good new ads an agent finds, and when. The manual's page on simulation defines both."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from adbandit.simulation.world import Visit

_TOP = 0.1
# In the oracle's impressions of an ad: the fewest that it is judged on, and found over.
_JUDGED, _KEPT = 200, 100


class GoodAd(NamedTuple):
    found: bool
    wait: float
    """Requests from its launch until it was found, or else until its last chance."""


class Discovery:
    """Follows a run. Which ads are good depends on the world alone, so all agents share them."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        # For each ad, over its offers: its true value, and that of the request's average ad.
        self._values: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        # For each new ad, whenever either shows it: its age, and whether agent and oracle do.
        self._shows: defaultdict[str, list[tuple[float, bool, bool]]] = defaultdict(list)

    def add(self, visit: Visit, shown: Collection[str]) -> None:
        if visit.ages is None:  # a world without turnover, or a bot
            return
        bids = [ad.get("bid", 1.0) for ad in visit.request["candidates"]]
        values = visit.truth * (bids if visit.sales is None else visit.sales.expected_values)
        average = float(values.sum()) / len(values)
        for ad, value in zip(visit.ids, values.tolist(), strict=True):
            sums = self._values[ad]
            sums[0] += value
            sums[1] += average
        best = np.argsort(-values, kind="stable")[: visit.request["k"]].tolist()
        for i in {*best, *map(visit.ids.index, shown)}:
            if math.isfinite(age := visit.ages[i]):
                self._shows[visit.ids[i]].append((age, visit.ids[i] in shown, i in best))

    def good_ads(self) -> dict[str, GoodAd]:
        standing = {ad: own / rivals for ad, (own, rivals) in self._values.items() if rivals}
        top = set(sorted(standing, key=lambda ad: -standing[ad])[: math.ceil(_TOP * len(standing))])
        judged = {}
        for ad in sorted(top & self._shows.keys()):
            ages, agent, oracle = np.array(self._shows[ad]).T
            if oracle.sum() >= _JUDGED:
                # From the lowest point of its lead over half the oracle's impressions, it never
                # falls behind again. So a trial that is given up does not count.
                start = int(np.r_[0, np.cumsum(agent - oracle / 2)].argmin())
                found = bool(oracle[start:].sum() >= _KEPT)
                judged[ad] = GoodAd(found, float(self._rate * ages[start if found else -1]))
        return judged
