"""A `Bandit` with campaigns, on a clock that the test moves."""

from datetime import UTC, datetime

from adbandit import Bandit
from tests.support.loop import Clock

MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 86400


class Shop:
    """Unless told otherwise, the campaign "c" bids 1 against a rival's 0.5, and so pays 0.5."""

    def __init__(self, **settings):
        self.clock = Clock()
        self.clock.now = MONDAY + 12 * HOUR
        usual = {"model": "blr", "policy": "greedy", "random_share": 0, "hash_bits": 12}
        self.bandit = Bandit(clock=self.clock, **usual | settings)

    def put(self, id="c", **fields):
        return self.bandit.put_campaign(id, {"advertiser": "acme", "bid": 1} | fields)

    def rank(self, *ads, rival=0.5, **request):
        ads = ads or [{"id": "ad", "campaign": "c"}]
        rivals = [{"id": "rival", "bid": rival}] if rival else []
        return self.bandit.rank({"candidates": [*ads, *rivals]} | request)

    def win(self, *ads, **request):
        ad = self.rank(*ads, **request).ads[0]
        assert ad.campaign
        return ad

    def send(self, ad, event="click", **fields):
        self.bandit.feedback({"token": ad.token, "event": event} | fields)

    def wait(self, seconds):
        self.clock.now += seconds

    def bill(self, **query):
        """The statement's sums."""
        rows = self.bandit.statement(**query)
        names = ("impressions", "clicks", "conversions", "charged", "credited")
        return tuple(round(sum(row[name] for row in rows), 6) for name in names)
