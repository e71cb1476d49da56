"""The fault run's campaigns, and its own sum of what they owe."""

from collections import Counter

from tests.support.processes import CANDIDATES

CAMPAIGNS = {
    "c0": {"advertiser": "acme", "bid": 1.234567},
    "c1": {"advertiser": "acme", "bid": 1.3, "total_budget": 100_000},
    "c2": {"advertiser": "other", "bid": 1.1, "daily_budget": 100_000_000},
}
# The last has no campaign, so even a ranker that knows of none has an ad to give.
ADS = [ad | {"campaign": id} for ad, id in zip(CANDIDATES, CAMPAIGNS, strict=False)] + CANDIDATES[
    3:
]


class Bills:
    def __init__(self):
        self.ads, self.by_token, self.by_ids, self.retracted = {}, set(), set(), set()
        self.unanswered = []
        """Feedback that may or may not have been stored, to be sent again."""

    def note(self, request_id, body, acknowledged):
        if body["event"] == "click":
            (self.by_token if "token" in body else self.by_ids).add(request_id)
        elif body["event"] == "retract":
            self.retracted.add(request_id)
        if not acknowledged:
            self.unanswered.append(body)

    def owed(self, stored):
        """Millionths by campaign. `stored` has the requests whose decision is in the log."""
        sums = Counter()
        for request_id in (self.by_token | self.by_ids & stored) - self.retracted:
            if campaign := (ad := self.ads[request_id]).get("campaign"):
                sums[campaign] += round(ad["price"] * 10**6)
        return +sums


def billed(ranker):
    sums, answer = Counter(), ranker.http.get("/statement")
    for row in answer.json() if answer.is_success else ():
        sums[row["campaign"]] += round(row["charged"] * 10**6) - round(row["credited"] * 10**6)
    return +sums
