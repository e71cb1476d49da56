"""`/v2/auctions`: each auction becomes a request to the ranker, with the catalogue's candidates."""

import os
import time
from collections.abc import Callable
from functools import cache
from operator import add
from typing import Any

import msgspec
import numpy as np

from adbandit.campaigns.campaign import CAPPED
from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.serving.cap_stores import MemoryCaps
from adbandit.campaigns.storefront import topsort
from adbandit.campaigns.storefront.catalogue import Catalogue, Promotion
from adbandit.campaigns.storefront.matching import Market
from adbandit.campaigns.storefront.products import Product, stored
from adbandit.campaigns.storefront.retrieval import Listings, Query, Retrieval
from adbandit.campaigns.storefront.words import category_term, word_term, words
from adbandit.core.config import Settings, make_settings
from adbandit.core.wire.schema import MAX_LIST_LENGTH
from adbandit.core.wire.validation import limit
from adbandit.ranking import Ranker
from adbandit.ranking.ranker import Ranked
from adbandit.ranking.split import Split

_QUERY_FEATURES = 16  # words
_MOST_TRIES = 4  # to replace campaigns whose cap the user has reached


class Auctioneer:
    def __init__(
        self,
        settings: Settings,
        ranker: Ranker,
        bidder: Bidder,
        catalogue: Catalogue,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._settings, self._ranker, self._bidder, self._clock = settings, ranker, bidder, clock
        self.catalogue, self._retrieval = catalogue, Retrieval(catalogue)
        self._split = Split(settings)

    def run(self, body: object, log: Callable[[Ranked], None]) -> bytes:
        """None is held unless all are valid. `log` is given each decision as it is made."""
        auctions = topsort.parse(topsort.AUCTIONS, body).auctions
        for i, auction in enumerate(auctions):
            named, most = auction.products, self._settings.limits.candidates
            limit(len(named.ids) if named else 0, most, "candidates", ["auctions", i, "products"])
        results = [
            {"resultType": "listings", "winners": self._winners(one, log), "error": False}
            for one in auctions
        ]
        return msgspec.json.encode({"results": results})

    def _winners(
        self, auction: topsort.Auction, log: Callable[[Ranked], None]
    ) -> list[dict[str, object]]:
        searched = words(auction.search_query or "")
        request: dict[str, Any] = {"k": auction.slots, "context": _context(auction, searched)}
        if auction.opaque_user_id:
            request["user_id"] = auction.opaque_user_id
        elif len(self._settings.arms) > 1:  # its arm's budgets decide who can compete
            request["request_id"] = os.urandom(16).hex()
        arm = self._split.arm_of(request.get("user_id") or request.get("request_id", ""))
        if (found := self._listings(auction, searched, arm)) is None:
            return []
        with self.catalogue.lock:
            found = found.take(self.catalogue.ads.has(found.rows))  # one may just have been deleted
            ads = self.catalogue.ads.read(found.rows)
            endings = list(map(self.catalogue.endings.__getitem__, found.campaigns.tolist()))
        if auction.products and auction.products.quality_scores:
            boosts = map(auction.products.quality_scores.__getitem__, found.places.tolist())
            endings = [b',"boost":%r%b' % pair for pair in zip(boosts, endings, strict=True)]
        if not ads:
            return []
        request["candidates"] = msgspec.Raw(b"[%b]" % b",".join(map(add, ads, endings)))
        ranked, estimates = self._ranker.rank_listings(msgspec.json.encode(request))
        log(ranked)
        with self.catalogue.lock:
            self._retrieval.learn(found.rows, estimates)
        return [
            {"rank": ad.position + 1, "type": "product", "id": ad.id}
            | {"resolvedBidId": ad.token, "campaignId": ad.campaign}
            for ad in ranked.response.ads
        ]

    def _listings(self, auction: topsort.Auction, searched: list[str], arm: str) -> Listings | None:
        lists = auction.category.lists() if auction.category else []
        categories = tuple(tuple(map(category_term, one)) for one in lists)
        query = Query(categories, tuple(map(word_term, searched)), arm)
        if not (auction.products or categories or searched):
            return None
        bidder, now, user = self._bidder, self._clock(), auction.opaque_user_id
        directory, plan = bidder.directory, bidder.allowances.enter(arm, now, counted=False)
        table, reserve = directory.table[: len(directory)], self._settings.reserve_price
        market = Market(table, *plan, now, reserve, user is None, np.zeros(0, np.int64))
        caps = None
        for _ in range(_MOST_TRIES):
            with self.catalogue.lock:
                if auction.products:
                    found = self._retrieval.named(auction.products.ids, query, market)
                else:
                    found = self._retrieval.searched(query, market, auction.slots)
            capped = found.campaigns[(table[found.campaigns, CAPPED] > 0) & (found.values >= 0)]
            if not len(capped) or not bidder.tokens:
                break
            caps = caps or bidder.caps.of(bidder.tokens.user(user), 0, now)
            full = [
                one.number
                for one in map(directory.campaigns.__getitem__, set(capped.tolist()))
                if one.cap and not (caps and caps.room(one.id, one.cap) > 0)
            ]
            if not full:
                break
            market = market._replace(capped=np.append(market.capped, full))
        return found


@cache
def rehearse() -> None:
    """Have the catalogue's loops compiled now, so that no request waits for that."""
    settings, catalogue = make_settings({}), Catalogue()
    product = stored(Product(id="a", title="a"), settings.limits)
    catalogue.put_products([(product.id, *product[2:])])
    catalogue.put_promotions([Promotion(0, "a", ["a"], ["a"])])
    auctioneer = Auctioneer(settings, Ranker(settings), Bidder(settings, MemoryCaps()), catalogue)
    search = {"type": "listings", "slots": 1, "searchQuery": "a"}
    auctioneer.run({"auctions": [search]}, lambda _: None)


def _context(auction: topsort.Auction, searched: list[str]) -> dict[str, object]:
    lists = auction.category.lists() if auction.category else []
    context = {
        "query": searched[:_QUERY_FEATURES],
        "categories": [name for one in lists for name in one][:MAX_LIST_LENGTH],
        "page": auction.page and auction.page.type,
        "page_id": auction.page and auction.page.page_id,
        "placement": auction.placement_id,
        "location": auction.geo_targeting and auction.geo_targeting.location,
        "device": auction.device_type,
    }
    return {name: value for name, value in context.items() if value}
