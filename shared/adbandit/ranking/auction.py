"""Each candidate's expected value, whatever its bid buys, and what it pays (docs/money.md).

Prices use calibrated rates, so that nobody pays for a rival's exploration bonus.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_short
from adbandit.core.events import LoggedCandidate
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION, PER_IMPRESSION, UNITS
from adbandit.core.wire.request import RawCandidate
from adbandit.model.snapshot import START_LOGIT
from adbandit.ranking.exploration import IN_TIME, reach, reach_of
from adbandit.ranking.groups import GroupLimit, group_numbers, tally
from adbandit.ranking.leaders import NO_GROUPS, leaders
from adbandit.ranking.scores import Scores

Candidate: TypeAlias = RawCandidate | LoggedCandidate
_UNITS: dict[str | None, int] = {"click": PER_CLICK} | {name: i for i, name in enumerate(UNITS)}
_CLICKS = frozenset({"click", None})  # in a request, and in the log
_FIRST_CVR = 1 / (1 + math.exp(-START_LOGIT))  # until there has been a conversion
_CERTAIN = 40.0  # a logit
_NO_NUMBERS: Floats = np.zeros(0)
_NO_FACTORS: Floats = np.zeros(0, np.float32)
_NO_HEADS: Floats = np.zeros((0, 0), np.float32)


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
        count = len(candidates)
        made = cls(np.fromiter([one.bid for one in candidates], float, count))
        units = [one.bid_per for one in candidates]
        if units != ["click"] * count and not _CLICKS.issuperset(units):
            made.units = np.fromiter(map(_UNITS.__getitem__, units), np.int64, count)
            made.conversions = "conversion" in units
        if (boosts := [one.boost or 1.0 for one in candidates]) != [1.0] * count:
            made.boosts = np.array(boosts)
        if (groups := [one.group for one in candidates]) != [None] * count:
            made.groups = group_numbers(groups)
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
    reserve: float
    """Per click."""
    units: Ints
    ctr: Floats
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
        self._terms, self._sales, self._ahead = terms, sales, ahead
        self._reach = _NO_FACTORS if ahead is None else reach(clicks, ahead)
        self.reserve = reserve
        self.eligible: Sequence[int] = range(len(self.bids))
        self._kept: Ints | None = None
        self._converted_into: tuple[Floats, ...] = ()  # each revision overwrites the last
        self.revise(clicks)
        out = self.bids < reserve * (self.clicks.ctr / self.rates.ctr) if reserve else None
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
            self._groups, earlier = tally(groups)
            if np.count_nonzero(earlier):
                self.limit = GroupLimit(self._groups, max_per_group)

    def revise(self, clicks: Scores) -> None:
        """Take these scores of all candidates. Which are eligible stays as it is."""
        self.clicks = self.rates = clicks
        if self._units is not None:
            self.rates = self._converted(self._units)
        elif self._ahead is not None:
            self.rates = Scores(*clicks[:-1], self._reach)
        self._of_all = self.clicks.ctr, self.rates.ctr
        if self._kept is not None:
            self.clicks, self.rates = self.clicks.take(self._kept), self.rates.take(self._kept)

    def rows(self, ads: Ints) -> Ints:
        """Their places among all candidates."""
        return ads if self._kept is None else self._kept.take(ads)

    def group_rule(self, count: int, k: int, strict: bool = False) -> tuple[Ints, int]:
        """For so many `leaders`, of whom no group has more than could matter in a slate of `k`.

        If `strict`, no more than could be in it.
        """
        if self._groups is None or (strict and not self.limit):
            return NO_GROUPS, 0
        most = min(self._most or k, len(self._groups)) if strict else max(count // 2, k)
        return self._groups, most

    def unit(self, ad: int) -> Any:
        """What its bid buys, as the log has it."""
        return None if self._units is None else UNITS[self._units.item(self.eligible[ad])]

    def cvr(self, ad: int) -> float:
        """Of an ad that bids per conversion."""
        return self._sales.ctr.item(self.eligible[ad]) if self._sales else _FIRST_CVR

    def second_prices(self, slate: Ints, reserve: float) -> list[float]:
        groups = NO_GROUPS if self._groups is None else self._groups
        boosts = _NO_NUMBERS if self._boosts is None else self._boosts
        most = min(self._most or 0, len(groups))
        ads = self.weights, self.bids, boosts, self.rates.ctr, self.clicks.ctr, groups
        found = _prices(np.ascontiguousarray(slate), *ads, most, float(reserve))
        prices: list[float] = found.tolist()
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
        groups = NO_GROUPS
        if scores is not None and self._kept is not None:
            eligible, scores = scores, rates.copy()
            scores[self._kept] = eligible
        if self._most and terms.groups is not None:
            groups = tally(terms.groups)[0]
        return Entrants(
            terms.bids,
            rates,
            _NO_NUMBERS if scores is None else np.asarray(scores, float),
            _NO_NUMBERS if terms.boosts is None else terms.boosts,
            float(self.reserve),
            NO_GROUPS if units is None else units,
            ctr,
            groups,
            min(self._most or 0, len(groups)),
            NO_GROUPS if terms.barred is None else terms.barred,
        )

    def _converted(self, units: Ints) -> Scores:
        clicks, sales = self.clicks, self._sales
        if sales:
            of_sales = sales.ctr, sales.own_variance, sales.deviations
        else:
            of_sales = conversion_rates(None, len(units)), _NO_FACTORS, _NO_HEADS
        ahead = _NO_NUMBERS if self._ahead is None else self._ahead
        count, of_clicks = len(units), (clicks.ctr, clicks.own_variance, clicks.deviations)
        self._converted_into = rate, logit, own, deviations = self._converted_into or (
            np.empty(count),
            np.empty(count, np.float32),
            np.empty(count, np.float32),
            np.empty(clicks.deviations.shape, np.float32),
        )
        _products(units, *of_clicks, *of_sales, self._reach, ahead, rate, logit, own, deviations)
        return Scores(rate, logit, clicks.variance, own, clicks.id_keys, deviations)


@compiled_short
def _products(
    units: Ints,
    ctr: Floats,
    click_variances: Floats,
    of_clicks: Floats,
    cvr: Floats,
    sale_variances: Floats,
    of_sales: Floats,
    click_reach: Floats,
    ahead: Floats,
    rates: Floats,
    logits: Floats,
    own: Floats,
    deviations: Floats,
) -> None:
    """Fills the last four, which are of what the bids buy. What is not known is empty."""
    heads = deviations.shape[1]  # a single one is their standard deviation
    for ad, unit in enumerate(units):
        own[ad] = click_variances[ad]
        if unit == PER_IMPRESSION:
            rates[ad], logits[ad] = 1, _CERTAIN
            for head in range(heads):
                deviations[ad, head] = 0
            continue
        sold = cvr[ad] if unit == PER_CONVERSION else 1.0
        sale_reach = 1.0
        if unit == PER_CONVERSION and len(sale_variances):
            own[ad] += sale_variances[ad]
            if len(ahead):
                sale_reach = reach_of(IN_TIME * ahead[ad] * ctr[ad], sold, sale_variances[ad])
        rates[ad] = rate = ctr[ad] * sold
        steepness = 1 / (1 - rate)
        logits[ad] = math.log(np.float32(rate * steepness))
        # Equation 14: how far the logit of the product moves with that of each factor.
        click = (1 - ctr[ad]) * steepness * (click_reach[ad] if len(click_reach) else 1)
        sale = (1 - sold) * steepness * sale_reach
        for head in range(heads):
            one = np.float32(click) * of_clicks[ad, head]
            other = np.float32(sale) * of_sales[ad, head] if len(of_sales) else np.float32(0)
            deviations[ad, head] = (
                math.sqrt(one * one + other * other) if heads == 1 else one + other
            )


@compiled_short
def _prices(
    slate: Ints,
    weights: Floats,
    bids: Floats,
    boosts: Floats,
    rates: Floats,
    ctr: Floats,
    groups: Ints,
    most: int,
    reserve: float,
) -> Floats:
    """Each ad pays what it takes to match its rival, who is as in `best_rivals`.

    `boosts` and `groups` may be empty. With `most`, each group is the index of its first ad.
    """
    values, enough = np.empty(len(weights)), len(slate) + 1
    for ad in range(len(values)):
        values[ad] = weights[ad] * rates[ad]
    # Each of the slate can rule out one group, and a group's best loser is among its first few.
    order = leaders(values, enough * enough if len(groups) else enough, groups, enough)
    placed, filled = np.zeros(len(values), np.int64), np.zeros(len(values), np.int64)
    prices, best = np.empty(len(slate)), 0
    for position, ad in enumerate(slate):
        placed[ad], rival = True, 0.0
        for rank in range(best, len(order)):
            other = order[rank]
            if placed[other] or (most and filled[groups[other]] >= most):
                best += rank == best  # it is no rival further down either
            elif not len(groups) or groups[other] != groups[ad]:
                rival = values[other]
                break
        if most:
            filled[groups[ad]] += 1
        matching = rival / max(rates[ad] * (boosts[ad] if len(boosts) else 1), 1e-270)
        floor = reserve if rates[ad] == ctr[ad] else reserve * (ctr[ad] / rates[ad])
        prices[position] = min(max(matching, floor), bids[ad])
    return prices


def second_prices(slate: Ints, bids: Floats, ctr: Floats, reserve: float) -> Floats:
    """Where all bid per click, with no boost or group."""
    ads = bids, bids, _NO_NUMBERS, ctr, ctr, NO_GROUPS
    return _prices(np.ascontiguousarray(slate), *ads, 0, float(reserve))
