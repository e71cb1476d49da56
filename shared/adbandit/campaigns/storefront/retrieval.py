"""Choosing an auction's candidates from the catalogue (docs/storefronts.md, "Which compete").

Each product that matches is given its best campaign, and a rough value: that campaign's bid times
the rate at which the product was last scored. Of too many, the most valuable are scored, and a few
that have waited longest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adbandit.campaigns.storefront import matching
from adbandit.campaigns.storefront.catalogue import (
    BUCKETS,
    CLICKS,
    SALES,
    Catalogue,
    signature,
)
from adbandit.campaigns.storefront.matching import Market
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.ranking.ad_cache import CAPACITY
from adbandit.ranking.bidding import Estimates

SCORED = 100
_GUESTS = 4  # of those are there only because it is their turn
_NEWCOMERS = 12  # at most so many others are new to the scorer's cache, and so cost ten times more
_POOL, _MOST_POOLS = 120, 10_000
_MANY = 400  # products: so many may be looked at for each auction, on average
_LEAST_AUCTIONS, _LEAST_SECONDS, _MOST_SECONDS = 12, 2.0, 300.0  # of a pool
_SETTLING_SECONDS = 10.0  # after a change, until the bidder surely has its campaign and allowance


class Query(NamedTuple):
    """In terms. All of it must hold."""

    categories: tuple[tuple[int, ...], ...]
    """A product has one from each."""
    words: tuple[int, ...]


class Listings(NamedTuple):
    rows: Ints
    campaigns: Ints
    values: Floats
    """Negative for one that cannot win now. It may still take part, so that it learns why."""
    places: Ints
    """Among the products that were looked at."""

    def take(self, chosen: Ints) -> "Listings":
        return Listings._make(column[chosen] for column in self)


@dataclass(slots=True)
class _Pool:
    """The best of a query's many products, and those that have waited longest."""

    rows: Ints
    made: float
    auctions: float
    """How many more it may serve."""


class Retrieval:
    """Call it with the catalogue's lock."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._clock = CAPACITY
        """Counts the products that have entered the scorer's cache."""
        self._usual: Floats = np.array([0.03, 0.03])
        """The recent click rate and conversion rate. A product's are kept relative to them."""
        self._pools: dict[Query, _Pool] = {}

    def named(self, ids: list[str], query: Query, market: Market) -> Listings:
        """The caller has chosen them, so the search's words concern only campaigns' keywords."""
        distinct, places = np.unique(rows := self.catalogue.find(ids), return_index=True)
        places = np.sort(places[distinct >= 0])  # `passthrough` keeps the caller's order
        found = self._listings(rows[places], query, market, by_title=False)
        return found._replace(places=places[found.places])

    def searched(self, query: Query, market: Market, slots: int) -> Listings:
        """Of many, it looks at all only now and then, and in between at a pool of them."""
        if 2 * slots > SCORED:
            found = self._listings(self._possible(query), query, market)
            return self._best(found, 2 * slots, slots)
        found = self._from_pool(query, market, slots) or self._pooled(query, market)
        return self._best(found, SCORED, slots)

    def learn(self, rows: Ints, estimates: Estimates) -> None:
        """From the auction of these products."""
        catalogue = self.catalogue
        self._clock += max(int(np.count_nonzero(~self._are_cached(rows))), 1)
        catalogue.scored[rows] = self._clock
        for i, rates in enumerate((estimates.clicks, estimates.sales)):
            if rates is not None and len(rates):
                # Relative to this auction's, since the page moves all rates alike.
                mean = max(rates.sum() / len(rates), 1e-9)
                catalogue.facts[rows[estimates.rows], (CLICKS, SALES)[i]] = rates / mean
                self._usual[i] += 0.1 * (mean - self._usual[i])

    def _from_pool(self, query: Query, market: Market, slots: int) -> Listings | None:
        """None if it is time to look at all products again."""
        pool = self._pools.get(query)
        if not pool or pool.auctions <= 0 or (age := abs(market.now - pool.made)) > _MOST_SECONDS:
            return None
        changed = self.catalogue.changed_in(age + _SETTLING_SECONDS)
        rows = (
            pool.rows if changed is None else np.concatenate([pool.rows, changed], dtype=np.int32)
        )
        found = self._listings(sifted := self._sifted(rows, query, ()), query, market)
        pool.auctions -= max(len(sifted) / _MANY, 1)
        doubtful = changed is None or np.count_nonzero(found.values >= 0) <= slots
        return None if doubtful and age >= _LEAST_SECONDS else found

    def _pooled(self, query: Query, market: Market) -> Listings:
        """Looks at all that may match, and makes a new pool if those are many."""
        rows, values, found = self._possible(query), self.catalogue.values, None
        auctions = max(len(rows) / _MANY, _LEAST_AUCTIONS)
        if not self._pools.pop(query, None) and len(rows) > 2 * _MANY:
            # Most searches never come again, so at first it trusts the values that others found.
            likely = (known := values[rows]) == 0
            likely[_top(known, _MANY)] = True
            found = self._listings(rows[likely], query, market)
            auctions = auctions if likely.all() else _LEAST_AUCTIONS
        if not found or np.count_nonzero(found.values >= 0) < SCORED:
            found = self._listings(rows, query, market)
        values[found.rows] = found.values
        if len(rows) > _MANY:
            if len(self._pools) >= _MOST_POOLS:
                del self._pools[next(iter(self._pools))]
            waiting = self._waiting(found, _GUESTS * _LEAST_AUCTIONS)
            found = found.take(np.union1d(_top(found.values, _POOL), waiting))
            self._pools[query] = _Pool(found.rows.astype(np.int32), market.now, auctions)
        return found

    def _possible(self, query: Query) -> Ints:
        """Each product that may match, once."""
        catalogue = self.catalogue
        needs = [*query.categories, *([word] for word in query.words)]
        buckets = [np.array(terms) % BUCKETS for terms in needs]
        rarest = min(range(len(needs)), key=lambda i: catalogue.with_term.sizes(buckets[i]).sum())
        rows = catalogue.with_term.joined(buckets[rarest])
        if not query.words or rarest < len(query.categories):
            return self._sifted(rows, query, ())
        # A keyword's products need not have the search's words.
        index, keywords = catalogue.with_keyword.view, catalogue.keywords.view
        campaigns = matching.with_keyword(index, keywords, np.array(query.words))
        both = self._sifted(rows, query, query.words), catalogue.promoted.joined(campaigns)
        return self._sifted(np.concatenate(both, dtype=np.int32), query, ())

    def _sifted(self, rows: Ints, query: Query, words: tuple[int, ...]) -> Ints:
        """Each once, without those whose signatures lack these words or the query's categories."""
        needed = np.array(
            [*words, *(own[0] for own in query.categories if len(own) == 1)], np.int64
        )
        return matching.sifted(
            rows, self.catalogue.signatures, np.bitwise_or.reduce(signature(needed))
        )

    def _listings(
        self, rows: Ints, query: Query, market: Market, by_title: bool = True
    ) -> Listings:
        catalogue, words = self.catalogue, np.array(query.words, np.int64)
        categories = np.array([term for own in query.categories for term in (*own, 0)], np.int64)
        lists = catalogue.terms.view, catalogue.campaigns.view, catalogue.keywords.view
        asked = categories, words, by_title
        return Listings(
            *matching.listings(rows, catalogue.facts, lists, asked, self._usual, market)
        )

    def _best(self, found: Listings, size: int, slots: int) -> Listings:
        if len(found.rows) <= size:
            return found
        cached = self._are_cached(found.rows)
        known, new = np.flatnonzero(cached), np.flatnonzero(~cached)
        new = new[_top(found.values[new], max(_NEWCOMERS, 2 * slots))]
        ready = np.concatenate([known, new])
        chosen = np.zeros(len(cached), bool)
        chosen[ready[_top(found.values[ready], size - _GUESTS)]] = True
        others = np.flatnonzero(~chosen)
        chosen[others[self._waiting(found.take(others), _GUESTS)]] = True
        return found.take(np.flatnonzero(chosen))

    def _waiting(self, found: Listings, count: int) -> Ints:
        """Those that were scored longest ago; of those that never were, the newest."""
        scored = self.catalogue.scored[found.rows]
        return _top(
            np.where(found.values < 0, -(2**62), np.where(scored, -scored, found.rows)), count
        )

    def _are_cached(self, rows: Ints) -> Array:
        return self.catalogue.scored[rows] > self._clock - 3 * CAPACITY // 4


def _top(values: Floats | Ints, count: int) -> Ints:
    if len(values) <= count:
        return np.arange(len(values))
    return values.argpartition(-count)[-count:]
