"""An agent that keeps the caller's order and notes all that it is told."""

from adbandit.core.wire.schema import RankedAd, RankResponse


class Listener:
    def __init__(self, world, order=lambda candidates: candidates):
        self.clock, self.order = world.clock, order
        self.requests, self.events, self.updates = [], [], []

    def rank(self, body):
        self.requests.append(body | {"time": self.clock()})
        same = {"ctr": 0.1, "uncertainty": 0.0, "score": 0.1, "propensity": 1.0, "price": 0.5}
        chosen = self.order(body["candidates"])[: body["k"]]
        ads = [
            RankedAd(id=candidate["id"], position=i, **same) for i, candidate in enumerate(chosen)
        ]
        return RankResponse(
            request_id=body["request_id"], arm="a", model_version=0, randomized=False, ads=ads
        )

    def feedback(self, events):
        self.events += [event | {"time": self.clock()} for event in events]

    def update(self):
        self.updates.append(sum(not request.get("shadow") for request in self.requests))
