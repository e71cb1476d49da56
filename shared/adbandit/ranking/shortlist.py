"""A large network scores only the candidates that may reach the slate (docs/model.md, "Serving").

Which those are is a function of the request and the model, so propensities stay exact.
"""

import math

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.ranking.auction import Auction
from adbandit.ranking.deep import DeepPart
from adbandit.ranking.draft import Draft
from adbandit.ranking.scores import Scores, rates_of

_LARGE = 40_000  # weights; a smaller network costs less than choosing would
_FEWEST, _EACH_SLOT, _SHARE = 10, 2, 0.1  # candidates that are scored at first
_ERRORS = 2.0  # by so many of its standard errors the tangent may underrate a candidate
_UPPER = 1.7  # spreads, about the fifth of 100 heads


def first_size(draft: Draft, k: int) -> int | None:
    """None if the network may as well score all."""
    count, network = len(draft.wide.logit), draft.network
    size = -(-max(_FEWEST + _EACH_SLOT * k, int(_SHARE * count)) // 8) * 8
    return size if network and network.scorer.size > _LARGE and 2 * size < count else None


class Shortlist:
    def __init__(self, draft: Draft, size: int) -> None:
        assert draft.network is not None
        self._draft, self._network, self._size = draft, draft.network, size
        scorer, context, embedded = draft.network
        self._tangent = scorer.tangent(context, embedded)
        shapes = len(embedded), draft.wide.deviations.shape
        self._deep = DeepPart(self._tangent.copy(), *[np.zeros(s, np.float32) for s in shapes])
        self._exact = np.zeros(len(embedded), bool)

    def scores(self) -> Scores:
        return self._draft.clicks(self._deep)

    def narrow(self, auction: Auction, k: int) -> None:
        """Score the most hopeful, and then whichever the tangent's error leaves a chance."""
        rows = auction.rows(auction.leaders(self._hopes(auction), self._size, k))
        found = self._network.exact(self._draft.heads, rows)
        errors = (found.logit - self._tangent.take(rows)).tolist()
        shared = sum(errors) / len(errors)  # an error that all share changes no order
        error = math.dist(errors, [shared] * len(errors)) / math.sqrt(len(errors))
        self._deep.logit[:] += shared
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
        rates, heads = auction.rates, self._draft.heads
        if not heads:
            return rates.ctr * auction.weights
        upper = rates.deviations.max(axis=1) if heads is True else _UPPER * rates.deviations[:, 0]
        return auction.weights * rates_of(rates.logit + upper)

    def _take(self, auction: Auction, rows: Ints, found: DeepPart) -> None:
        self._deep.logit[rows], self._deep.variance[rows] = found.logit, found.variance
        if self._draft.heads:
            self._deep.deviations[rows] = found.deviations
        self._exact[rows] = True
        auction.revise(self.scores())
