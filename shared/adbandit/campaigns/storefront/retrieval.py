"""Choosing an auction's candidates from the catalogue (docs/storefronts.md, "Which compete").

Each product that matches is given its best campaign, and a rough value: that campaign's bid times
the rate at which the product was last scored. Of too many, the most valuable are scored, and a few
that have waited longest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adbandit.campaigns.campaign import ADVERTISER, CAPPED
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
_POOL, _WAITING, _MOST_POOLS = 120, 48, 10_000
_MANY = 400  # products: so many may be looked at for each auction, on average
_LEAST_AUCTIONS, _LEAST_SECONDS, _MOST_SECONDS = 12, 2.0, 300.0  # of a pool
_SETTLING_SECONDS = 10.0  # after a change, until the bidder surely has its campaign and allowance


class Query(NamedTuple):
    """In terms. All of it must hold."""

    categories: tuple[tuple[int, ...], ...]
    """A product has one from each."""
    words: tuple[int, ...]
    arm: str
    """Each has its own budgets, and so its own pools."""


class Listings(NamedTuple):
    rows: Ints
    campaigns: Ints
    values: Floats
    """Negative for one that cannot win now. It may still take part, so that it learns why."""
    places: Ints
    """Among the products that were looked at."""

    def take(self, chosen: Ints) -> "Listings":
        return Listings._make(column[chosen] for column in self)

    def advertisers(self, market: Market) -> Floats:
        return np.asarray(market.table[self.campaigns, ADVERTISER])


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
        found = self._from_pool(query, market, slots)
        if not found:
            rows = self._possible(query)
            if len(rows) > _MANY and 2 * slots <= SCORED:
                rows = self._new_pool(query, market, rows)
            found = self._listings(rows, query, market)
        return self._best(found, market, slots)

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
        if not pool or pool.auctions <= 0 or 2 * slots > SCORED:
            return None
        if (age := abs(market.now - pool.made)) > _MOST_SECONDS:
            return None
        changed = self.catalogue.changed_in(age + _SETTLING_SECONDS)
        rows = (
            pool.rows if changed is None else np.concatenate([pool.rows, changed], dtype=np.int32)
        )
        found = self._listings(sifted := self._sifted(rows, query, ()), query, market)
        pool.auctions -= max(len(sifted) / _MANY, 1)
        doubtful = changed is None or np.count_nonzero(found.values >= 0) <= slots
        return None if doubtful and age >= _LEAST_SECONDS else found

    def _new_pool(self, query: Query, market: Market, rows: Ints) -> Ints:
        """It serves all visitors, so this one's frequency caps have no say in it."""
        market = market._replace(anonymous=False, capped=market.capped[:0])
        values, found, auctions = self.catalogue.values, None, len(rows) / _MANY
        if not self._pools.pop(query, None) and len(rows) > 2 * _MANY:
            # Most searches never come again, so at first it trusts the values that others found.
            likely = (known := values[rows]) == 0
            likely[_top(known, _MANY)] = True
            found = self._listings(rows[likely], query, market)
            live = found.take(np.flatnonzero(found.values >= 0))
            if len(live.rows) < SCORED or _dominant(live.advertisers(market)) is not None:
                found = None
            elif not likely.all():
                auctions = 0
        found = found or self._listings(rows, query, market)
        values[found.rows] = found.values
        advertisers = found.advertisers(market)
        kept = [_spread(found.values, advertisers, _POOL), self._waiting(found, _WAITING)]
        if (capped := market.table[found.campaigns, CAPPED] > 0)[kept[0]].any():
            kept.append(_spread(np.where(capped, -1, found.values), advertisers, _POOL))
        if len(self._pools) >= _MOST_POOLS:
            del self._pools[next(iter(self._pools))]
        rows = found.rows.take(np.unique(np.concatenate(kept)))
        auctions = max(auctions, _LEAST_AUCTIONS)
        self._pools[query] = _Pool(rows.astype(np.int32), market.now, auctions)
        return rows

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

    def _best(self, found: Listings, market: Market, slots: int) -> Listings:
        if len(found.rows) <= (size := max(SCORED, 2 * slots)):
            return found
        cached, advertisers = self._are_cached(found.rows), found.advertisers(market)

        def best_of(places: Ints, count: int) -> Ints:
            return np.asarray(places[_spread(found.values[places], advertisers[places], count)])

        new = best_of(np.flatnonzero(~cached), max(_NEWCOMERS, 2 * slots))
        chosen = np.zeros(len(cached), bool)
        chosen[best_of(np.append(np.flatnonzero(cached), new), size - _GUESTS)] = True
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


def _spread(values: Floats, advertisers: Floats, count: int) -> Ints:
    """As `_top`, but no advertiser gets over half of the places that others could take.

    Its own products set no price for it, and a frequency cap may let only one of them be shown.
    """
    best = _top(values, count)
    if count < 2 or len(values) <= count or (large := _dominant(advertisers[best])) is None:
        return best
    others = np.flatnonzero((advertisers != large) & (values >= 0))
    own = best[advertisers[best] == large]
    own = own[_top(values[own], max(count // 2, count - len(others)))]
    return np.append(own, others[_spread(values[others], advertisers[others], count - len(own))])


def _dominant(advertisers: Floats) -> float | None:
    """The one that has over a quarter of these, if any has."""
    ordered, quarter = np.sort(advertisers), len(advertisers) // 4
    found = ordered[quarter:][ordered[quarter:] == ordered[: len(ordered) - quarter]]
    return found.item(0) if len(found) else None
