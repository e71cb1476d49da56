"""A shop's auctions and events in one process, on a clock that the test moves."""

import msgspec

from adbandit.campaigns.in_process import InProcess
from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.serving.cap_stores import MemoryCaps
from adbandit.campaigns.storefront.auctions import Auctioneer
from adbandit.campaigns.storefront.catalogue import Catalogue
from adbandit.campaigns.storefront.reports import shop_events
from adbandit.core import events
from adbandit.training.pipeline import Pipeline
from tests.support.loop import Log, arm_settings


class Storefront(Log):
    def __init__(self, policy="greedy", **top):
        self.settings = settings = arm_settings(top, model="blr", policy=policy, hash_bits=16)
        super().__init__(settings)
        self.bidder = self.ranker.bidder = Bidder(settings, MemoryCaps())
        self.campaigns = InProcess(settings, [self.bidder], self.clock)
        self.catalogue = self.ranker.catalogue = Catalogue(clock=self.clock)
        self.auctioneer = Auctioneer(settings, self.ranker, self.bidder, self.catalogue, self.clock)
        self.pipeline, self.versions = Pipeline("default", settings, clock=self.clock), 0

    def stock(self, *products):
        self.campaigns.put_products(products)
        self.campaigns.catalogue(self.catalogue)

    def delete(self, id):
        self.campaigns.accounts().delete_product(id)
        self.campaigns.catalogue(self.catalogue)

    def promote(self, id, products, bid=1, **fields):
        self.campaigns.put(id, {"advertiser": id, "bid": bid, "products": products} | fields)
        self.campaigns.catalogue(self.catalogue)

    def winners(self, slots=10, **auction):
        self.campaigns.catch_up()
        body = {"auctions": [{"type": "listings", "slots": slots} | auction]}
        answer = self.auctioneer.run(body, lambda ranked: self._log([ranked.message]))
        return msgspec.json.decode(answer)["results"][0]["winners"]

    def found(self, **auction):
        return {winner["id"] for winner in self.winners(**auction)}

    def event(self, winner, user="u"):
        when = {"id": "e", "occurredAt": self.clock.now, "opaqueUserId": user}
        return when | {"resolvedBidId": winner["resolvedBidId"]}

    def report(self, **lists):
        self._log(map(events.encode, shop_events(lists, self.bidder, self.clock.now)), True)

    def campaign(self, id):
        return self.campaigns.accounts().get(id)

    def learn(self):
        self.log_offers()
        self.pipeline.feed.consume(self.batch())
        self.pipeline.feed.pause(10)
        self.versions += 1
        self.ranker.load("default", self.pipeline.snapshot(self.versions, self.clock.now))

    def _log(self, messages, feedback=False):
        messages = list(filter(None, messages))
        self.campaigns.add(messages, feedback)
        for message in messages:
            self.append(message.value)
