"""An experiment whose traffic a test writes event by event."""

from tests.support.experiment import Experiment

DAY = 86400.0


class Sales(Experiment):
    def show(self, ad="a", user=None, **terms):
        """Returns the impression's ids."""
        self.sent += 1
        self.clock.now += 0.1
        self.rank({"request_id": self.sent, "user_id": user, "candidates": [{"id": ad} | terms]})
        return {"request_id": self.sent, "ad_id": ad}

    def tell(self, ids, *events, **more):
        for event in events:
            self.feedback(ids | {"event": event} | more)

    def skip(self, seconds):
        """Time moves only as several events show it."""
        self.read()
        self.clock.now += seconds
        for _ in range(5):
            self.tell({"request_id": "none", "ad_id": "none"}, "dismiss")
        self.read()

    def counts(self):
        """Impressions, clicks and conversions, on which the report and the model must agree."""
        self.read()
        arm, trained = self.report().arms["default"], self.pipelines["default"].learner.trained
        found = arm.impressions, arm.clicks, arm.conversions
        assert found == (trained.impressions, trained.clicks, trained.conversions)
        return found

    def revenue(self):
        self.read()
        arm = self.report().arms["default"]
        return round((arm.revenue_per_thousand or 0) * arm.requests / 1000, 6)

    def cvr(self, ad="a"):
        self.read()
        self.ranker.load("default", self.snapshot())
        body = {"candidates": [{"id": ad, "bid_per": "conversion"}], "shadow": True}
        return self.rank(body).ads[0].cvr

    def restart(self):
        self.read()
        self.pipelines["default"] = self.restored()
