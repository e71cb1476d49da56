"""What each candidate is worth, whatever its bid buys, and what it pays (docs/money.md).

Prices use calibrated rates, so that nobody pays for a rival's exploration bonus.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.events import LoggedCandidate
from adbandit.outcomes import PER_CLICK, PER_CONVERSION, PER_IMPRESSION, UNITS
from adbandit.ranking.groups import GroupLimit
from adbandit.ranking.scorer import Scores
from adbandit.request import RawCandidate
from adbandit.rivals import best_rivals, group_numbers
from adbandit.snapshot import START_LOGIT

Bidder: TypeAlias = RawCandidate | LoggedCandidate
_TERMS = attrgetter("bid_per", "boost", "group")
_USUAL = ("click", 1.0, None), (None, None, None)  # in a request, and in the log
_UNITS = {name: number for number, name in enumerate(UNITS)} | {"click": PER_CLICK}
_FIRST_CVR = 1 / (1 + math.exp(-START_LOGIT))  # until there has been a conversion
_CERTAIN = 40.0  # a logit
_IN_TIME = 0.25  # what a conversion teaches comes days late, and is worth so much of a click's


class Auction:
    """Its arrays have an entry for each candidate that is `eligible`."""

    def __init__(
        self,
        candidates: Sequence[Bidder],
        score: Callable[[bool], tuple[list[Scores], Floats | None]],
        reserve: float = 0.0,
        max_per_group: int | None = None,
    ) -> None:
        """`score` is told whether conversions are wanted. It gives `Scorer.score_all`, and if the
        policy looks ahead, each ad's future auctions.
        """
        terms = list(map(_TERMS, candidates))
        self._plain = terms[0] in _USUAL and terms.count(terms[0]) == len(terms)
        columns: Iterable[Sequence[Any]] = ((),) * 3 if self._plain else zip(*terms, strict=True)
        units, boosts, groups = columns
        (clicks, *sales), self.ahead = score("conversion" in units)
        if self.ahead is not None:
            np.multiply(clicks.deviations, clicks.reach(self.ahead)[:, None], out=clicks.deviations)
        self.bids: Floats = np.array([one.bid for one in candidates])
        self.clicks = self.rates = clicks
        """`rates` are of what the bid buys."""
        self.eligible: Sequence[int] = range(len(candidates))
        self._most = max_per_group
        if "conversion" in units or "impression" in units:
            self._convert(np.array(list(map(_UNITS.get, units))), *sales)
        if reserve and (low := self.bids < self._floors(reserve)).any():
            kept = np.flatnonzero(~low)
            self.eligible, self.bids = kept.tolist(), self.bids[kept]
            self.clicks, self.rates = self.clicks.take(kept), self.rates.take(kept)
        self.weights, self.limit = self.bids, None
        """An ad's worth is its weight x its rate."""
        if not self._plain and len(self.bids):
            if len(self.bids) < len(candidates):
                boosts, groups = ([column[i] for i in self.eligible] for column in (boosts, groups))
            self._boosts = np.array([boost or 1.0 for boost in boosts])
            self._groups = group_numbers(groups)
            self.weights = self.bids * self._boosts
            if max_per_group and max(self._groups) + 1 < len(self.bids):
                self.limit = GroupLimit(np.array(self._groups), max_per_group)

    def cvr(self, ad: int) -> float:
        """Of an ad that bids per conversion."""
        return float(self._cvr[self.eligible[ad]])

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

    def _convert(self, units: Ints, sales: Scores | None = None) -> None:
        clicks, sold, shown = self.clicks, units == PER_CONVERSION, units == PER_IMPRESSION
        self._cvr = np.where(sold, sales.ctr if sales else _FIRST_CVR, 1)
        rate, own = clicks.ctr * self._cvr, clicks.own_variance
        # Equation 14: how far the logit of the product moves with that of each factor.
        rest = 1 - rate
        deviations = (
            clicks.deviations * ((1 - clicks.ctr) / rest * ~shown).astype(np.float32)[:, None]
        )
        if sales:
            slopes = ((1 - self._cvr) / rest).astype(np.float32)
            if self.ahead is not None:
                slopes *= sales.reach(_IN_TIME * self.ahead * clicks.ctr)
            more = sales.deviations * slopes[:, None]
            deviations = np.hypot(deviations, more) if more.shape[1] == 1 else deviations + more
            own = own + sales.own_variance * sold
        logit = np.log(rate / rest).astype(np.float32)
        rate[shown], logit[shown] = 1, _CERTAIN
        self.rates = Scores(rate, logit, clicks.variance, own, clicks.id_keys, deviations)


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
