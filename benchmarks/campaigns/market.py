"""Rankers and a biller in one process, as a simulator's agent."""

from collections import Counter
from pathlib import Path

from adbandit.campaigns.in_process import InProcess
from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.serving.cap_stores import MemoryCaps
from adbandit.core.config import make_settings
from adbandit.ranking import Ranker
from adbandit.simulation.worlds import load_world
from adbandit.storage.memory_log import MemoryLog
from adbandit.training.pipeline import Pipeline

CURVES = Path(__file__).resolve().parents[3] / "shared/data/traffic"


def world_of(seed, **keys):
    return load_world("budgets", data=CURVES if CURVES.exists() else None, **keys).build(seed)


class Market:
    """With `every`, the biller takes a turn only that often, as the process does."""

    def __init__(self, world, rankers=1, every=None, learning=False, **settings):
        self.settings, self._world, self._every = make_settings(settings), world, every
        self.rankers = [Ranker(self.settings, world.clock, world.seed + i) for i in range(rankers)]
        caps = MemoryCaps()
        for ranker in self.rankers:
            ranker.bidder = Bidder(self.settings, caps)
        self.campaigns = InProcess(self.settings, [r.bidder for r in self.rankers], world.clock)
        self.put_campaign = self.campaigns.put
        arms = self.settings.arms if learning else ()
        self.pipelines = {a: Pipeline(a, self.settings, seed=0, clock=world.clock) for a in arms}
        self._log, self._counts, self._next_turn = MemoryLog(), Counter(), 0.0

    def rank(self, body):
        self._catch_up()
        self._counts["requests"] += 1
        response, message = self.rankers[self._counts["requests"] % len(self.rankers)].rank(body)
        self._append([message] if message else [])
        return response

    def feedback(self, body):
        self._catch_up()
        self._append(self.rankers[0].feedback(body), feedback=True)

    def update(self):
        offers = [event for ranker in self.rankers for event in ranker.offers.take()]
        if self._log.waiting:
            batch = self._log.take({})
            for pipeline in self.pipelines.values():
                for event in offers:
                    pipeline.add_offers(event)
                pipeline.feed.consume(batch)

    def publish(self):
        self._counts["versions"] += 1
        for arm, pipeline in self.pipelines.items():
            self.serve(arm, pipeline.snapshot(self._counts["versions"], self._world.now))

    def serve(self, arm, snapshot):
        for ranker in self.rankers:
            ranker.load(arm, snapshot)

    def _catch_up(self):
        if self._every is None:
            self.campaigns.catch_up()
        elif self._world.now >= self._next_turn:
            self._next_turn = self._world.now + self._every
            self.campaigns.turn()

    def _append(self, messages, feedback=False):
        self.campaigns.add(messages, feedback)
        self.log(messages)

    def log(self, messages):
        """For the trainer."""
        if self.pipelines:
            self._log.waiting += messages
