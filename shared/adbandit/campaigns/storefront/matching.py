"""The loops that test products against a query, and give each its best campaign."""

from typing import NamedTuple

import numpy as np

from adbandit.campaigns.campaign import CAPPED, UNIT
from adbandit.campaigns.serving.entry import terms_of
from adbandit.campaigns.serving.losses import NOT_RUNNING
from adbandit.campaigns.storefront.catalogue import BUCKETS, CLICKS, PRICE, SALES, STOCKED
from adbandit.campaigns.storefront.lists import SIZE, START, View, places
from adbandit.core.arrays import Floats, Ints
from adbandit.core.caches import prefetch
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.core.outcomes import PER_CLICK, PER_IMPRESSION

_AHEAD = 8  # products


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


@compiled_short
def sifted(rows: Ints, signatures: Ints, needed: int) -> Ints:
    """Those that have all the `needed` bits, each once."""
    seen = np.zeros(len(signatures) // 64 + 1, np.int64)
    found, size = np.empty(len(rows), np.int64), 0
    for row in rows:
        bit, found[size] = 1 << (row & 63), row
        size += (not seen[row >> 6] & bit) & (not needed or signatures[row] & needed == needed)
        seen[row >> 6] |= bit
    return found[:size]


@compiled_short
def with_keyword(index: View, keywords: View, words: Ints) -> Ints:
    """The campaigns that have a keyword for this search; some of them twice."""
    (buckets, campaigns), (spans, terms), size = index, keywords, 0
    for word in words:
        size += len(places(buckets, word % BUCKETS))
    found, size = np.empty(size, np.int64), 0
    for word in words:
        for place in places(buckets, word % BUCKETS):
            prefetch(spans, campaigns, place + _AHEAD)
            found[size] = campaign = campaigns[place]
            size += _some_keyword_in(terms, places(spans, campaign), words)
    return found[:size]


@compiled_short
def listings(
    rows: Ints,
    facts: Floats,
    lists: tuple[View, View, View],
    asked: tuple[Ints, Ints, bool],
    usual: Floats,
    market: Market,
) -> tuple[Ints, Ints, Floats, Ints]:
    """As `Listings`, for the products that match and that a running campaign promotes."""
    (of_terms, terms), (of_campaigns, campaigns), (of_keywords, keywords) = lists
    categories, words, by_title = asked
    table, plan, allowed, now, reserve, anonymous, capped = market
    found, values, size = np.empty((3, len(rows)), np.int64), np.empty(len(rows)), 0
    # Products and campaigns lie all over memory, so it asks ahead for those of later rows.
    starts, firsts = np.empty(len(rows), np.int64), np.zeros(len(rows), np.int64)
    for index, row in enumerate(rows):
        starts[index] = of_terms[row, START]
        if of_campaigns[row, SIZE]:
            firsts[index] = campaigns[of_campaigns[row, START]]
    for index, row in enumerate(rows):
        ahead = index + _AHEAD
        prefetch(facts, rows, ahead)
        prefetch(terms, starts, ahead)
        prefetch(table, firsts, ahead)
        prefetch(plan, firsts, ahead)
        prefetch(of_keywords, firsts, ahead)
        if not facts[row, STOCKED]:
            continue
        own = places(of_terms, row)
        if not _in_categories(terms, own, categories):
            continue
        titled = True
        for word in words:
            titled = titled and (not by_title or _has(terms, own, np.int32(word)))
        ctr, cvr = usual[0] * (facts[row, CLICKS] or 1), usual[1] * (facts[row, SALES] or 1)
        price = facts[row, PRICE] if facts[row, PRICE] >= 0 else np.nan
        best, most = -1, -np.inf
        for place in places(of_campaigns, row):
            campaign = int(campaigns[place])
            if campaign >= len(table):  # the bidder has not heard of it yet
                continue
            if len(words):
                wanted = places(of_keywords, campaign)
                if not (_some_keyword_in(keywords, wanted, words) if len(wanted) else titled):
                    continue
            _, _, bid, barred = terms_of(table, plan, allowed, now, campaign, np.inf, cvr, price)
            if barred == NOT_RUNNING:
                continue
            unit = table[campaign, UNIT]
            value = bid * (1 if unit == PER_IMPRESSION else ctr if unit == PER_CLICK else ctr * cvr)
            if table[campaign, CAPPED]:
                barred |= anonymous or _has(capped, range(len(capped)), campaign)
            if barred or bid == np.inf or (unit == PER_CLICK and bid < reserve):
                value = -1.0
            if value > most:
                best, most = campaign, value
        if best >= 0:
            found[0, size], found[1, size], found[2, size], values[size] = row, best, index, most
            size += 1
    return found[0, :size], found[1, :size], values[:size], found[2, :size]


@compiled_part
def _has(pool: Ints, own: range, wanted: int | np.int32) -> bool:
    found = False
    for place in own:
        found |= pool[place] == wanted
    return found


@compiled_part
def _in_categories(terms: Ints, own: range, categories: Ints) -> bool:
    """Whether it has one of each run of `categories`, which 0 ends."""
    met, whole = False, True
    for term in categories:
        whole &= met or term != 0
        met = term != 0 and (met or _has(terms, own, np.int32(term)))
    return whole


@compiled_part
def _some_keyword_in(keywords: Ints, own: range, words: Ints) -> bool:
    whole, found = True, False
    for place in own:
        found |= whole and not keywords[place]
        whole = not keywords[place] or (whole and _has(words, range(len(words)), keywords[place]))
    return found
