"""A large network scores only the candidates that may reach the slate (docs/model.md, "Serving").

Which those are is a function of the request and the model, so propensities stay exact.
"""

import math

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_short
from adbandit.ranking.auction import Auction, Terms
from adbandit.ranking.draft import Draft
from adbandit.ranking.scores import LOGIT, Scores, rate_of

_LARGE = 40_000  # weights; a smaller network costs less than choosing would
_FEWEST, _EACH_SLOT, _SHARE = 10, 2, 0.1  # candidates that are scored at first
_ERRORS = 2.0  # by so many of its standard errors the tangent may underrate a candidate
_UPPER = 1.7  # spreads, about the fifth of 100 heads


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
        self._deep = np.zeros(draft.wide.shape, np.float32)
        self._deep[:, LOGIT] = scorer.tangent(context, embedded)
        self._exact = np.zeros(len(embedded), bool)

    def scores(self) -> Scores:
        return self._draft.clicks(self._deep)

    def narrow(self, auction: Auction, k: int) -> None:
        """Score the most hopeful, and then whichever the tangent's error leaves a chance."""
        rows = auction.rows(auction.leaders(self._hopes(auction), self._size, k))
        found = self._network.exact(self._draft.heads, rows)
        error = _recentre(self._deep, rows, found)
        self._take(auction, rows, found)
        hopes = self._hopes(auction)
        bar = hopes.item(auction.leaders(hopes, k, k, strict=True).item(-1))
        self.include(auction, (hopes > bar * math.exp(-_ERRORS * error)).nonzero()[0])

    def include(self, auction: Auction, ads: Ints) -> None:
        """These ads of the auction need exact scores."""
        rows = auction.rows(ads)
        if not all((known := self._exact.take(rows)).tolist()):
            rows = rows[~known]
            self._take(auction, rows, self._network.exact(self._draft.heads, rows))

    def _hopes(self, auction: Auction) -> Floats:
        rates = auction.rates
        if not self._draft.heads:
            return auction.weights * rates.ctr
        return _hopes(auction.weights, rates.logit, rates.deviations)

    def _take(self, auction: Auction, rows: Ints, found: Floats) -> None:
        self._deep[rows], self._exact[rows] = found, True
        auction.revise(self.scores())


@compiled_short
def _hopes(weights: Floats, logits: Floats, deviations: Floats) -> Floats:
    """Each ad's expected value under a high head."""
    hopes = np.empty(len(weights))
    for ad in range(len(hopes)):
        upper = deviations[ad, 0]
        for head in range(1, deviations.shape[1]):
            upper = max(upper, deviations[ad, head])
        factor = _UPPER if deviations.shape[1] == 1 else 1.0
        hopes[ad] = weights[ad] * rate_of(logits[ad] + factor * upper)
    return hopes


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
