"""What each candidate is worth, whatever its bid buys, and what it pays (docs/money.md).

Prices use calibrated rates, so that nobody pays for a rival's exploration bonus.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.events import LoggedCandidate
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION, PER_IMPRESSION, UNITS
from adbandit.core.second_price import best_rivals, group_numbers
from adbandit.core.wire.request import RawCandidate
from adbandit.model.snapshot import START_LOGIT
from adbandit.ranking.exploration import IN_TIME, reach
from adbandit.ranking.groups import GroupLimit, earlier_of_group
from adbandit.ranking.scores import Scores

Bidder: TypeAlias = RawCandidate | LoggedCandidate
_TERMS = attrgetter("bid_per", "boost", "group")
_USUAL = ("click", 1.0, None), (None, None, None)  # in a request, and in the log
_UNITS = {name: number for number, name in enumerate(UNITS)} | {"click": PER_CLICK}
_FIRST_CVR = 1 / (1 + math.exp(-START_LOGIT))  # until there has been a conversion
_CERTAIN = 40.0  # a logit
_NO_NUMBERS, _NO_GROUPS = np.zeros(0), np.zeros(0, np.int64)


class Terms:
    """Of each candidate's bid. In the `plain` case, that all are per click, these are empty."""

    def __init__(self, candidates: Sequence[Bidder]) -> None:
        terms = list(map(_TERMS, candidates))
        self.plain = terms[0] in _USUAL and terms.count(terms[0]) == len(terms)
        columns: Iterable[Sequence[Any]] = ((),) * 3 if self.plain else zip(*terms, strict=True)
        self.units, self.boosts, self.groups = columns
        self.bids: Floats = np.fromiter([one.bid for one in candidates], float, len(terms))
        self.conversions = "conversion" in self.units


class Entrants(NamedTuple):
    """All of an auction's candidates, eligible or not. A column that says nothing is empty."""

    bids: Floats
    rates: Floats
    """Of what the bid buys."""
    scores: Floats
    """What the policy took in their place; nothing, if it did not go by worth."""
    boosts: Floats
    floors: Floats
    """The reserve, in each bid's unit."""
    units: Ints
    per_click: Floats
    """What restates each bid per click, at this request's mean rates."""
    groups: Ints
    most: int


class Auction:
    """Its arrays have an entry for each candidate that is `eligible`."""

    clicks: Scores
    rates: Scores
    """Of what the bid buys."""

    def __init__(
        self,
        terms: Terms,
        clicks: Scores,
        sales: Scores | None = None,
        ahead: Floats | None = None,
        reserve: float = 0.0,
        max_per_group: int | None = None,
    ) -> None:
        """If the policy looks `ahead`, that has each candidate's future auctions."""
        self._plain, self.bids, self._most = terms.plain, terms.bids, max_per_group
        self._terms, self._sales, self._ahead, self._reach = terms, sales, ahead, None
        if ahead is not None:
            self._reach = reach(clicks, ahead)[:, None]
        self._reserve = reserve
        mixed = terms.conversions or "impression" in terms.units
        self._units = np.array(list(map(_UNITS.get, terms.units))) if mixed else None
        self.eligible: Sequence[int] = range(len(self.bids))
        self._kept: Ints | None = None
        self.revise(clicks)
        if reserve and (low := self.bids < self._floors(reserve)).any():
            self._kept = kept = np.flatnonzero(~low)
            self.eligible, self.bids = kept.tolist(), self.bids[kept]
            self.clicks, self.rates = self.clicks.take(kept), self.rates.take(kept)
        boosts, groups = terms.boosts, terms.groups
        self.weights, self.limit = self.bids, None
        """An ad's worth is its weight x its rate."""
        if not self._plain and len(self.bids):
            if self._kept is not None:
                boosts, groups = ([column[i] for i in self.eligible] for column in (boosts, groups))
            self._boosts = np.array([boost or 1.0 for boost in boosts])
            self._groups = group_numbers(groups)
            self.weights = self.bids * self._boosts
            if max_per_group and max(self._groups) + 1 < len(self.bids):
                self.limit = GroupLimit(np.array(self._groups), max_per_group)

    def revise(self, clicks: Scores) -> None:
        """Take these scores of all candidates. Which are eligible stays as it is."""
        if self._reach is not None:
            clicks = Scores(*clicks[:-1], clicks.deviations * self._reach)
        self.clicks = self.rates = clicks
        if self._units is not None:
            self._convert(self._units, self._sales)
        self._of_all = self.clicks.ctr, self.rates.ctr
        if self._kept is not None:
            self.clicks, self.rates = self.clicks.take(self._kept), self.rates.take(self._kept)

    def rows(self, ads: Ints) -> Ints:
        """Their places among all candidates."""
        return ads if self._kept is None else self._kept.take(ads)

    def leaders(self, expected_values: Floats, count: int, k: int, strict: bool = False) -> Ints:
        """The worthiest, of whom no group has more than could matter in a slate of `k`.

        If `strict`, no more than could be in it.
        """
        order = (-expected_values).argsort()
        if not self._plain and (self.limit or not strict):
            most = (self._most or k) if strict else max(count // 2, k)
            order = order[earlier_of_group(np.array(self._groups).take(order)) < most]
        return order[:count]

    def cvr(self, ad: int) -> float:
        """Of an ad that bids per conversion."""
        return float(self._cvr[self.eligible[ad]])

    def second_prices(self, slate: Ints, reserve: float) -> list[float]:
        if self._plain:
            return second_prices(slate, self.bids, self.clicks.ctr, reserve)
        expected_values = (self.weights * self.rates.ctr).tolist()
        rivals = best_rivals(slate.tolist(), expected_values, self._groups, self._most)
        units = (self.rates.ctr[slate] * self._boosts[slate]).clip(min=1e-270)
        prices = np.maximum(np.array(rivals) / units, self._floors(reserve)[slate])
        return list(np.minimum(prices, self.bids[slate]).tolist())

    def price_in(self, position: int, ad: int, reserve: float) -> float:
        """What it would pay there, with the worthiest of the others above it."""
        expected_values, rng = self.weights * self.rates.ctr, np.random.default_rng(0)
        expected_values[ad] = np.inf  # so that its group keeps a place for it
        order = (
            self.limit.fill(expected_values, position + 1, rng)
            if self.limit
            else np.argsort(-expected_values)
        )
        return self.second_prices(np.append(order[1 : position + 1], ad), reserve)[-1]

    def entrants(self, scores: Floats | None) -> Entrants:
        """`scores` is of those that are eligible."""
        terms, (ctr, rates), units = self._terms, self._of_all, self._units
        boosts, per_click, groups = _NO_NUMBERS, _NO_NUMBERS, _NO_GROUPS
        if scores is not None and self._kept is not None:
            eligible, scores = scores, rates.copy()
            scores[self._kept] = eligible
        if not self._plain:
            whole = self._kept is None
            boosts = self._boosts if whole else np.array(terms.boosts, float)
            if self._most:
                groups = np.array(self._groups if whole else group_numbers(terms.groups), np.int64)
        if units is not None:
            means = np.bincount(units, rates) / np.bincount(units, ctr).clip(min=1e-270)
            per_click = means[units]
        return Entrants(
            terms.bids,
            rates,
            _NO_NUMBERS if scores is None else np.asarray(scores, float),
            boosts,
            self._reserve * (ctr / rates) if self._reserve else _NO_NUMBERS,
            _NO_GROUPS if units is None else units,
            per_click,
            groups,
            min(self._most or 0, len(groups)),
        )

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
            if self._ahead is not None:
                slopes *= reach(sales, IN_TIME * self._ahead * clicks.ctr)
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
    rival = values.item(values.argmax())
    prices = []
    for ad, value in zip(reversed(slate.tolist()), reversed(placed), strict=True):
        prices.append(min(max(rival / ctr.item(ad), reserve), bids.item(ad)))
        rival = max(rival, value)
    return prices[::-1]
