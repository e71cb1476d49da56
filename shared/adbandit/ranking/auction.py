"""What each candidate is worth, whatever its bid buys, and what it pays (docs/money.md).

Prices use calibrated rates, so that nobody pays for a rival's exploration bonus.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.events import LoggedCandidate
from adbandit.ranking.groups import GroupLimit
from adbandit.ranking.scorer import Scores
from adbandit.request import RawCandidate
from adbandit.rivals import best_rivals, group_numbers

Bidder: TypeAlias = RawCandidate | LoggedCandidate
_CERTAIN = 40.0  # a logit
_IN_TIME = 0.25  # what a conversion teaches comes days late, and is worth so much of a click's


class Auction:
    """Its arrays have an entry for each candidate that is `eligible`."""

    def __init__(
        self,
        candidates: Sequence[Bidder],
        clicks: Scores,
        conversions: Callable[[list[int]], Scores],
        reserve: float = 0.0,
        max_per_group: int | None = None,
        ahead: Floats | None = None,
    ) -> None:
        """`conversions` scores the candidates at some places. `ahead` has their future auctions."""
        self._ahead, clicks = ahead, clicks if ahead is None else clicks.worth_knowing(ahead)
        self.bids: Floats = np.array([one.bid for one in candidates])
        self.clicks = self.rates = clicks
        """`rates` are of what the bid buys."""
        self.eligible: Sequence[int] = range(len(candidates))
        self._most = max_per_group
        self._cvr: dict[int, float] = {}
        usual = {(one.bid_per, one.boost, one.group) for one in candidates}
        self._plain = usual <= {("click", 1.0, None), (None, None, None)}
        if not self._plain:
            self._convert(candidates, conversions)
        if reserve and (low := self.bids < self._floors(reserve)).any():
            kept = np.flatnonzero(~low)
            self.eligible, self.bids = kept.tolist(), self.bids[kept]
            self.clicks, self.rates = self.clicks.take(kept), self.rates.take(kept)
        self.weights, self.limit = self.bids, None
        """An ad's worth is its weight x its rate."""
        if not self._plain and len(self.bids):
            self._boosts = np.array([candidates[i].boost or 1.0 for i in self.eligible])
            self._groups = group_numbers([candidates[i].group for i in self.eligible])
            self.weights = self.bids * self._boosts
            if max_per_group and max(self._groups) + 1 < len(self.bids):
                self.limit = GroupLimit(np.array(self._groups), max_per_group)

    def cvr(self, ad: int) -> float | None:
        return self._cvr.get(self.eligible[ad])

    def second_prices(self, slate: Ints, reserve: float) -> list[float]:
        if self._plain:
            return second_prices(slate, self.bids, self.clicks.ctr, reserve)
        worths = (self.weights * self.rates.ctr).tolist()
        rivals = best_rivals(slate.tolist(), worths, self._groups, self._most)
        units = (self.rates.ctr[slate] * self._boosts[slate]).clip(min=1e-270)
        prices = np.maximum(np.array(rivals) / units, self._floors(reserve)[slate])
        return list(np.minimum(prices, self.bids[slate]).tolist())

    def price_in(self, position: int, ad: int, reserve: float) -> float:
        """What it would pay there, with the worthiest of the others above it."""
        worths, rng = self.weights * self.rates.ctr, np.random.default_rng(0)
        worths[ad] = np.inf  # so that its group keeps a place for it
        order = self.limit.fill(worths, position + 1, rng) if self.limit else np.argsort(-worths)
        return self.second_prices(np.append(order[1 : position + 1], ad), reserve)[-1]

    def _floors(self, reserve: float) -> Floats:
        """The reserve is per click."""
        return reserve * (self.clicks.ctr / self.rates.ctr)

    def _convert(
        self, candidates: Sequence[Bidder], conversions: Callable[[list[int]], Scores]
    ) -> None:
        shown, sold = (
            [i for i, one in enumerate(candidates) if one.bid_per == unit]
            for unit in ("impression", "conversion")
        )
        if not shown and not sold:
            return
        self.rates = rates = Scores._make(column.copy() for column in self.clicks)
        if shown:
            rates.ctr[shown], rates.logit[shown], rates.deviations[shown] = 1, _CERTAIN, 0
        if sold:
            given, rows = conversions(sold), np.array(sold)
            if self._ahead is not None:
                given = given.worth_knowing(_IN_TIME * self._ahead[rows] * rates.ctr[rows])
            ctr, self._cvr = rates.ctr[rows], dict(zip(sold, given.ctr.tolist(), strict=True))
            rates.ctr[rows] = rate = ctr * given.ctr
            rates.logit[rows] = np.log(rate / (1 - rate))
            # Equation 14: how far the logit of the product moves with that of each factor.
            slopes = (np.array([1 - ctr, 1 - given.ctr]) / (1 - rate)).astype(np.float32)[..., None]
            rates.deviations[rows] = (
                slopes[0] * rates.deviations[rows] + slopes[1] * given.deviations
            )
            rates.own_variance[rows] += given.own_variance


def second_prices(slate: Ints, bids: Floats, ctr: Floats, reserve: float) -> list[float]:
    """The usual case, made quick: all bid per click, with no boost or group."""
    values = bids * ctr
    placed = values[slate].tolist()
    values[slate] = 0.0
    rival = float(values.max())
    prices = []
    for ad, value in zip(reversed(slate.tolist()), reversed(placed), strict=True):
        prices.append(min(max(rival / ctr.item(ad), reserve), bids.item(ad)))
        rival = max(rival, value)
    return prices[::-1]
