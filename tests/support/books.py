"""A database with campaigns and a biller, fed with events by hand on the test's clock."""

from sqlalchemy import func, select

from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.biller import Biller
from adbandit.campaigns.store.database import Database
from adbandit.core.events import DecisionEvent, FeedbackEvent, ServedAd
from tests.support.loop import Clock
from tests.support.shop import HOUR, MONDAY

SUMS = ("impressions", "clicks", "conversions", "charged", "credited")


class Books:
    def __init__(self, settings):
        self.settings, self.database, self.clock = settings, Database.open(settings), Clock()
        self.clock.now = MONDAY + 12 * HOUR
        self.accounts = Accounts(self.database, settings, self.clock)
        self.biller = None

    def put(self, id="c", **fields):
        return self.accounts.put(id, {"advertiser": "acme", "bid": 1} | fields)

    def start(self, **how):
        self.biller = Biller(self.database, self.settings, self.clock, **how)
        return self.biller

    def decision(self, request_id, campaign="c", price=0.5, bid_per=None, **fields):
        ad = ServedAd("ad", 0, 1, 0.1, 0, 0.1, 1, price, bid_per=bid_per, campaign=campaign)
        usual = {"time": self.clock.now, "arm": "default", "model_version": 0, "ads": [ad]}
        return DecisionEvent(request_id=request_id, **usual | fields)

    def feedback(self, decision, event="click", token=True, **fields):
        if token:
            tokens = self.biller.tokens
            fields["token"] = tokens.seal(
                decision.request_id, tokens.win(decision, decision.ads[0])
            )
        ids = {"request_id": decision.request_id, "ad_id": "ad"}
        return FeedbackEvent(event=event, **ids | {"time": self.clock.now} | fields)

    def clicked(self, request_id, **fields):
        return [decision := self.decision(request_id, **fields), self.feedback(decision)]

    def bill(self, events, **how):
        return self.biller.bill(events, self.clock.now, **how)

    def sums(self, **query):
        rows = self.accounts.statement(**query)
        return tuple(round(sum(getattr(row, name) for row in rows), 6) for name in SUMS)

    def count(self, table):
        with self.database.transaction() as db:
            return db.scalar(select(func.count()).select_from(table))

    def close(self):
        self.database.close()
