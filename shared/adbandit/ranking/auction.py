"""Each candidate's expected value, whatever its bid buys, and what it pays (docs/money.md).

Prices use calibrated rates, so that nobody pays for a rival's exploration bonus.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_short
from adbandit.core.events import LoggedCandidate
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION, PER_IMPRESSION, UNITS
from adbandit.core.second_price import group_numbers
from adbandit.core.wire.request import RawCandidate
from adbandit.model.snapshot import START_LOGIT
from adbandit.ranking.exploration import IN_TIME, reach
from adbandit.ranking.groups import GroupLimit, earlier_of_group
from adbandit.ranking.scores import Scores

Candidate: TypeAlias = RawCandidate | LoggedCandidate
_TERMS = attrgetter("bid_per", "boost", "group")
_USUAL = ("click", 1.0, None), (None, None, None)  # in a request, and in the log
_UNITS = {name: number for number, name in enumerate(UNITS)} | {"click": PER_CLICK}
_FIRST_CVR = 1 / (1 + math.exp(-START_LOGIT))  # until there has been a conversion
_CERTAIN = 40.0  # a logit
_NO_NUMBERS: Floats = np.zeros(0)
_NO_GROUPS: Ints = np.zeros(0, np.int64)


@dataclass(slots=True)
class Terms:
    """Of each candidate's bid. A column is None where all have its default."""

    bids: Floats
    units: Ints | None = None
    boosts: Floats | None = None
    groups: Ints | None = None
    """Any numbers; ads with the same one are of one group."""
    barred: Ints | None = None
    """Not 0 where an ad may not enter, whatever it bids."""
    conversions: bool = False
    """Whether their conversion rates are needed."""

    @classmethod
    def of(cls, candidates: Sequence[Candidate]) -> "Terms":
        """For ads that bid for themselves."""
        terms, count = list(map(_TERMS, candidates)), len(candidates)
        made = cls(np.fromiter([one.bid for one in candidates], float, count))
        if terms[0] in _USUAL and terms.count(terms[0]) == count:
            return made
        units, boosts, groups = zip(*terms, strict=True)
        made.conversions = "conversion" in units
        if made.conversions or "impression" in units:
            made.units = np.fromiter(map(_UNITS.__getitem__, units), np.int64, count)
        made.boosts = np.array([boost or 1.0 for boost in boosts])
        made.groups = np.array(group_numbers(groups), np.int64)
        return made

    @property
    def per_impression(self) -> bool:
        return self.units is not None and PER_IMPRESSION in self.units


def conversion_rates(sales: Scores | None, count: int) -> Floats:
    return sales.ctr if sales else np.full(count, _FIRST_CVR)


class Entrants(NamedTuple):
    """All of an auction's candidates, eligible or not. A column that says nothing is empty."""

    bids: Floats
    rates: Floats
    """Of what the bid buys."""
    scores: Floats
    """What the policy took in their place; nothing, if it did not go by value."""
    boosts: Floats
    floors: Floats
    """The reserve, in each bid's unit."""
    units: Ints
    per_click: Floats
    """What restates each bid per click, at this request's mean rates."""
    groups: Ints
    most: int
    barred: Ints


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
        self.bids, self._most, self._units = terms.bids, max_per_group, terms.units
        self._terms, self._sales, self._ahead, self._reach = terms, sales, ahead, None
        if ahead is not None:
            self._reach = reach(clicks, ahead)[:, None]
        self.reserve = reserve
        self.eligible: Sequence[int] = range(len(self.bids))
        self._kept: Ints | None = None
        self.revise(clicks)
        out = self.bids < self._floors(reserve) if reserve else None
        if terms.barred is not None:
            out = terms.barred > 0 if out is None else out | (terms.barred > 0)
        boosts, groups = terms.boosts, terms.groups
        if out is not None and np.count_nonzero(out):
            self._kept = kept = (~out).nonzero()[0]
            self.eligible, self.bids = kept.tolist(), self.bids[kept]
            self.clicks, self.rates = self.clicks.take(kept), self.rates.take(kept)
            boosts = None if boosts is None else boosts[kept]
            groups = None if groups is None else groups[kept]
        self._boosts, self._groups, self.limit = boosts, groups, None
        self.weights = self.bids if boosts is None else self.bids * boosts
        """An ad's expected value is its weight x its rate."""
        if max_per_group and groups is not None:
            self._groups, distinct = _from_zero(groups)
            if distinct < len(groups):
                self.limit = GroupLimit(self._groups, max_per_group)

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
        """The most valuable, of whom no group has more than could matter in a slate of `k`.

        If `strict`, no more than could be in it.
        """
        order = (-expected_values).argsort()
        if self._groups is not None and (self.limit or not strict):
            most = (self._most or k) if strict else max(count // 2, k)
            order = order[earlier_of_group(self._groups.take(order)) < most]
        return order[:count]

    def unit(self, ad: int) -> Any:
        """What its bid buys, as the log has it."""
        return None if self._units is None else UNITS[self._units.item(self.eligible[ad])]

    def cvr(self, ad: int) -> float:
        """Of an ad that bids per conversion."""
        return float(self._cvr[self.eligible[ad]])

    def second_prices(self, slate: Ints, reserve: float) -> list[float]:
        if self._groups is None:
            return second_prices(slate, self.bids, self.clicks.ctr, reserve)
        values, rates = self.weights * self.rates.ctr, self.rates.ctr
        order, most = values.argsort()[::-1].copy(), min(self._most or 0, len(values))
        rivals = _best_rivals(slate.astype(np.int64), values, order, self._groups, most)
        prices = []
        for ad, rival in zip(slate.tolist(), rivals.tolist(), strict=True):
            rate, boost = rates.item(ad), 1.0 if self._boosts is None else self._boosts.item(ad)
            floor = reserve * (self.clicks.ctr.item(ad) / rate)
            prices.append(min(max(rival / max(rate * boost, 1e-270), floor), self.bids.item(ad)))
        return prices

    def price_in(self, position: int, ad: int, reserve: float) -> float:
        """What it would pay there, with the best of the others above it."""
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
        per_click, groups = _NO_NUMBERS, _NO_GROUPS
        if scores is not None and self._kept is not None:
            eligible, scores = scores, rates.copy()
            scores[self._kept] = eligible
        if self._most and terms.groups is not None:
            groups = _from_zero(terms.groups)[0]
        if units is not None:
            means = np.bincount(units, rates) / np.bincount(units, ctr).clip(min=1e-270)
            per_click = means[units]
        return Entrants(
            terms.bids,
            rates,
            _NO_NUMBERS if scores is None else np.asarray(scores, float),
            _NO_NUMBERS if terms.boosts is None else terms.boosts,
            self.reserve * (ctr / rates) if self.reserve else _NO_NUMBERS,
            _NO_GROUPS if units is None else units,
            per_click,
            groups,
            min(self._most or 0, len(groups)),
            _NO_GROUPS if terms.barred is None else terms.barred,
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


@compiled_short
def _best_rivals(slate: Ints, values: Floats, order: Ints, groups: Ints, most: int) -> Floats:
    """As `best_rivals`. `order` is by falling value. With `most`, groups count from 0."""
    placed, filled = np.zeros(len(values), np.bool_), np.zeros(len(values), np.int64)
    rivals, first = np.zeros(len(slate)), 0
    for position, ad in enumerate(slate):
        for rank in range(first, len(order)):
            other = order[rank]
            if placed[other] or (most and filled[groups[other]] >= most):
                first += rank == first  # it is no rival further down either
            elif groups[other] != groups[ad]:
                rivals[position] = values[other]
                break
        placed[ad] = True
        if most:
            filled[groups[ad]] += 1
    return rivals


@compiled_short
def _from_zero(groups: Ints) -> tuple[Ints, int]:
    """The same groups, numbered from 0, and how many they are."""
    numbers, count = np.empty(len(groups), np.int64), 0
    order = np.argsort(groups)
    for i, ad in enumerate(order):
        count += i == 0 or groups[ad] != groups[order[i - 1]]
        numbers[ad] = count - 1
    return numbers, count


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
