"""A large network scores only the candidates that may reach the slate (docs/model.md, "Serving").

Which those are is a function of the request and the model, so propensities stay exact.
"""

import math

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_short
from adbandit.ranking.auction import Auction, Terms
from adbandit.ranking.draft import Draft
from adbandit.ranking.leaders import leaders
from adbandit.ranking.scores import HEADS, LOGIT, Scores, rate_of
from adbandit.ranking.views import highest

_LARGE = 40_000  # weights; a smaller network costs less than choosing would
_FEWEST, _EACH_SLOT, _SHARE = 10, 2, 0.1  # candidates that are scored at first
_ERRORS = 2.0  # by so many of its standard errors the tangent may underrate a candidate
_UPPER = 1.7  # spreads, about the fifth of 100 heads
_NO_HEADS = np.zeros((0, 0), np.float32)


def first_size(draft: Draft, k: int) -> int | None:
    """None if the network may as well score all."""
    count, network = len(draft.wide), draft.network
    size = -(-max(_FEWEST + _EACH_SLOT * k, int(_SHARE * count)) // 8) * 8
    return size if network and network.scorer.size > _LARGE and 2 * size < count else None


def rehearse(draft: Draft) -> None:
    """Have the loops compiled that a shortlist with this network needs, if there can be one."""
    if draft.network and draft.network.scorer.size > _LARGE:
        shortlist = Shortlist(draft, 1)
        shortlist.narrow(Auction(Terms(np.ones(len(draft.wide))), shortlist.scores()), 1)


class Shortlist:
    def __init__(self, draft: Draft, size: int) -> None:
        assert draft.network is not None
        self._draft, self._network, self._size = draft, draft.network, size
        scorer, context, embedded = draft.network
        self._deep = scorer.tangent(context, embedded)
        self._deviations = draft.wide_deviations()
        self._exact = np.zeros(len(embedded), bool)

    def scores(self) -> Scores:
        return self._draft.clicks_with(self._deep, self._deviations)

    def narrow(self, auction: Auction, k: int) -> None:
        """Score the most hopeful, and then whichever the tangent's error leaves a chance."""
        ads = leaders(self._hopes(auction), self._size, *auction.group_rule(self._size, k))
        found = self._network.exact(self._draft.heads, rows := auction.rows(ads))
        error = _recentre(self._deep, rows, found)
        self._take(auction, rows, found)
        hopes, rule = self._hopes(auction), auction.group_rule(k, k, strict=True)
        if _mark_outsiders(hopes, ads, k, *rule, math.exp(-_ERRORS * error)):
            self.include(auction, hopes.nonzero()[0])

    def include(self, auction: Auction, ads: Ints) -> None:
        """These ads of the auction need exact scores."""
        rows = auction.rows(ads)
        if not all((known := self._exact[rows]).tolist()):
            rows = rows[~known]
            self._take(auction, rows, self._network.exact(self._draft.heads, rows))

    def _hopes(self, auction: Auction) -> Floats:
        rates = auction.rates
        if not self._draft.heads:
            return auction.weights * rates.ctr
        return hopes_of(auction.weights, rates.logit, rates.deviations, rates.reach)

    def _take(self, auction: Auction, rows: Ints, found: Floats) -> None:
        deviations = _NO_HEADS if self._deviations is None else self._deviations
        _put(np.ascontiguousarray(rows), found, self._deep, deviations, self._exact)
        auction.revise(self.scores())


@compiled_short
def _put(rows: Ints, found: Floats, deep: Floats, deviations: Floats, exact: Array) -> None:
    for i, row in enumerate(rows):
        exact[row] = True
        for column in range(HEADS):
            deep[row, column] = found[i, column]
        for head in range(deviations.shape[1]):
            deviations[row, head] += found[i, np.uint32(HEADS + head)]


def hopes_of(weights: Floats, logits: Floats, deviations: Floats, reach: Floats) -> Floats:
    """Each ad's expected value under a high head."""
    hopes = np.empty(len(weights))
    _hopes(weights, logits, deviations, reach, hopes)
    return hopes


@compiled_short
def _hopes(
    weights: Floats, logits: Floats, deviations: Floats, reach: Floats, hopes: Floats
) -> None:
    single = deviations.shape[1] == 1
    for ad in range(len(hopes)):
        upper = _UPPER * deviations[ad, 0] if single else highest(deviations, ad)
        hopes[ad] = weights[ad] * rate_of(logits[ad] + upper * (reach[ad] if len(reach) else 1))


@compiled_short
def _mark_outsiders(
    hopes: Floats, listed: Ints, k: int, groups: Ints, most: int, share: float
) -> bool:
    """Keeps only the hopes of others that exceed that share of the slate's last. Are there any?"""
    bar, left = share * hopes[leaders(hopes, k, groups, most)[-1]], False
    for ad in listed:
        hopes[ad] = 0
    for ad in range(len(hopes)):
        hopes[ad] *= hopes[ad] > bar
        left |= hopes[ad] > 0
    return left


@compiled_short
def _recentre(estimates: Floats, rows: Ints, exact: Floats) -> float:
    """Removes the error that all share, which changes no order. Returns the rest's deviation."""
    mean = square = 0.0
    for i, row in enumerate(rows):
        error = np.float64(exact[i, LOGIT] - estimates[row, LOGIT])
        mean, square = mean + error / len(rows), square + error * error / len(rows)
    for row in range(len(estimates)):
        estimates[row, LOGIT] += mean
    return math.sqrt(max(square - mean * mean, 0.0))
