"""Choosing an auction's candidates from the catalogue (docs/storefronts.md, "Which compete").

Each product that matches is given its best campaign, and a rough value: that campaign's bid times
the rate at which the product was last scored. Of too many, the most valuable are scored, and a few
that have waited longest.
"""

import math
from typing import NamedTuple

import numpy as np

from adbandit.campaigns.campaign import CAPPED, UNIT
from adbandit.campaigns.serving.entry import terms_of
from adbandit.campaigns.serving.losses import NOT_RUNNING
from adbandit.campaigns.storefront.catalogue import (
    BUCKETS,
    CLICKS,
    PRICE,
    SALES,
    STOCKED,
    Catalogue,
)
from adbandit.campaigns.storefront.lists import View, members
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_short
from adbandit.core.outcomes import PER_CLICK, PER_IMPRESSION
from adbandit.ranking.ad_cache import CAPACITY
from adbandit.ranking.bidding import Estimates

SCORED = 100
_NEWCOMERS = 16  # at most so many of those are new to the scorer's cache, where each costs more
_MANY, _POOL, _POOL_SECONDS, _MOST_POOLS = 2000, 250, 2.0, 2000
_NONE: Ints = np.zeros(0, np.int64)


class Query(NamedTuple):
    """In terms. All of it must hold."""

    categories: tuple[tuple[int, ...], ...]
    """A product has one from each."""
    words: tuple[int, ...]


class Market(NamedTuple):
    """What decides the campaigns' bids in one auction."""

    table: Floats
    plan: Floats
    allowed: bool
    now: float
    reserve: float
    anonymous: bool
    capped: Ints
    """The campaigns whose cap this user has reached."""


class Listings(NamedTuple):
    rows: Ints
    campaigns: Ints
    values: Floats
    """Negative for one that cannot win now. It may still take part, so that it learns why."""
    places: Ints
    """Among the products that were looked at."""

    def take(self, chosen: Ints) -> "Listings":
        return Listings._make(column[chosen] for column in self)


class Retrieval:
    """Call it with the catalogue's lock."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._clock = CAPACITY
        """Counts the products that have entered the scorer's cache."""
        self._usual: Floats = np.array([0.03, 0.03])
        """The recent click rate and conversion rate. A product's are kept relative to them."""
        self._pools: dict[Query, tuple[float, Ints]] = {}

    def named(self, ids: list[str], query: Query, market: Market) -> Listings:
        """The caller has chosen them, so the search's words concern only campaigns' keywords."""
        found = self._listings(self.catalogue.rows.find(ids), query, market, by_title=False)
        return found.take(np.sort(np.unique(found.rows, return_index=True)[1]))

    def matching(self, query: Query, market: Market, slots: int) -> Listings:
        """Of very many, it looks at all only every few seconds, and in between at the best."""
        size, pooled = max(SCORED, 2 * slots), 2 * slots <= SCORED
        made, rows = self._pools.get(query, (-math.inf, _NONE))
        if pooled and 0 <= market.now - made < _POOL_SECONDS:
            found = self._listings(rows, query, market)
            if np.count_nonzero(found.values >= 0) >= min(len(rows), size):
                return self._best(found, size, slots)
        found = self._listings(rows := self._possible(query), query, market)
        if pooled and len(rows) > _MANY:
            if len(self._pools) >= _MOST_POOLS:
                self._pools.clear()
            kept = np.union1d(_top(found.values, _POOL), self._waiting(found, _POOL))
            self._pools[query] = market.now, found.rows[kept[found.values[kept] >= 0]]
        return self._best(found, size, slots)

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

    def _possible(self, query: Query) -> Ints:
        """Each product that may match, once."""
        catalogue = self.catalogue
        needs = [*query.categories, *([word] for word in query.words)]
        buckets = [np.array(terms) % BUCKETS for terms in needs]
        rarest = min(range(len(needs)), key=lambda i: catalogue.with_term.sizes(buckets[i]).sum())
        rows = catalogue.with_term.joined(buckets[rarest])
        if rarest >= len(query.categories):  # a keyword's products need not have the word
            campaigns = _with_keyword(
                catalogue.with_keyword.view, catalogue.keywords.view, np.array(query.words)
            )
            if len(campaigns):
                rows = np.concatenate([rows, catalogue.promoted.joined(np.unique(campaigns))])
        return _distinct(rows, len(catalogue.facts))

    def _listings(
        self, rows: Ints, query: Query, market: Market, by_title: bool = True
    ) -> Listings:
        catalogue, words = self.catalogue, np.array(query.words, np.int64)
        categories = np.array([term for own in query.categories for term in (*own, 0)], np.int64)
        lists = catalogue.terms.view, catalogue.campaigns.view, catalogue.keywords.view
        asked = categories, words, by_title
        return Listings(*_listings(rows, catalogue.facts, lists, asked, self._usual, market))

    def _best(self, found: Listings, size: int, slots: int) -> Listings:
        if len(found.rows) <= size:
            return found
        cached, guests = self._are_cached(found.rows), _NEWCOMERS // 2
        known, new = np.flatnonzero(cached), np.flatnonzero(~cached)
        new = new[_top(found.values[new], max(_NEWCOMERS - guests, 2 * slots))]
        ready = np.concatenate([known, new])
        chosen = np.zeros(len(cached), bool)
        chosen[ready[_top(found.values[ready], size - guests)]] = True
        others = np.flatnonzero(~chosen)
        chosen[others[self._waiting(found.take(others), guests)]] = True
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


@compiled_short
def _distinct(rows: Ints, count: int) -> Ints:
    seen, found, size = np.zeros(count // 64 + 1, np.int64), np.empty(len(rows), np.int64), 0
    for row in rows:
        bit = 1 << (row & 63)
        found[size] = row
        size += not seen[row >> 6] & bit
        seen[row >> 6] |= bit
    return found[:size]


@compiled_short
def _has(terms: Ints, wanted: int) -> bool:
    for term in terms:  # noqa: SIM110  (Numba compiles no generator)
        if term == wanted:
            return True
    return False


@compiled_short
def _in_categories(terms: Ints, categories: Ints) -> bool:
    """Whether it has one of each run of `categories`, which 0 ends."""
    met = False
    for term in categories:
        if not term and not met:
            return False
        met = term != 0 and (met or _has(terms, term))
    return True


@compiled_short
def _some_keyword_in(keywords: Ints, words: Ints) -> bool:
    whole = True
    for term in keywords:
        if not term and whole:
            return True
        whole = term == 0 or (whole and _has(words, term))
    return False


@compiled_short
def _with_keyword(index: View, keywords: View, words: Ints) -> Ints:
    """The campaigns that have a keyword for this search; some of them twice."""
    size = 0
    for word in words:
        size += len(members(index, word % BUCKETS))
    found, size = np.empty(size, np.int64), 0
    for word in words:
        for campaign in members(index, word % BUCKETS):
            found[size] = campaign
            size += _some_keyword_in(members(keywords, campaign), words)
    return found[:size]


@compiled_short
def _listings(
    rows: Ints,
    facts: Floats,
    lists: tuple[View, View, View],
    asked: tuple[Ints, Ints, bool],
    usual: Floats,
    market: Market,
) -> tuple[Ints, Ints, Floats, Ints]:
    """As `Listings`, for those of the products that match and that a running campaign promotes."""
    (terms, campaigns, keywords), (categories, words, by_title) = lists, asked
    table, plan, allowed, now, reserve, anonymous, capped = market
    found, values, size = np.empty((3, len(rows)), np.int64), np.empty(len(rows)), 0
    for place, row in enumerate(rows):
        if row < 0 or not facts[row, STOCKED] or not len(members(campaigns, row)):
            continue
        own = members(terms, row)
        if not _in_categories(own, categories):
            continue
        titled = True
        for word in words:
            titled = titled and (not by_title or _has(own, word))
        ctr, cvr = usual[0] * (facts[row, CLICKS] or 1), usual[1] * (facts[row, SALES] or 1)
        price = facts[row, PRICE] if facts[row, PRICE] >= 0 else np.nan
        best, most = -1, -np.inf
        for campaign in members(campaigns, row):
            if campaign >= len(table):  # the bidder has not heard of it yet
                continue
            wanted = members(keywords, campaign)
            if len(words) and not (_some_keyword_in(wanted, words) if len(wanted) else titled):
                continue
            _, _, bid, barred = terms_of(table, plan, allowed, now, campaign, np.inf, cvr, price)
            if barred == NOT_RUNNING:
                continue
            unit = table[campaign, UNIT]
            value = bid * (1 if unit == PER_IMPRESSION else ctr if unit == PER_CLICK else ctr * cvr)
            full = table[campaign, CAPPED] and (anonymous or _has(capped, campaign))
            if barred or full or bid == np.inf or (unit == PER_CLICK and bid < reserve):
                value = -1.0
            if value > most:
                best, most = campaign, value
        if best >= 0:
            found[0, size], found[1, size], found[2, size], values[size] = row, best, place, most
            size += 1
    return found[0, :size], found[1, :size], values[:size], found[2, :size]
