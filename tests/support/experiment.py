"""A ranker and pipelines in one process, for the A/B figures and the publish check."""

import heapq

import numpy as np

from adbandit.core.config import make_settings
from adbandit.evaluation.experiment.verdict import build_report
from adbandit.ranking import Ranker
from adbandit.storage import Catalog
from adbandit.training.pipeline import Pipeline
from tests.support.loop import Log, click, reader

SMALL = {"model": "blr", "hash_bits": 12, "replay_rows": 2000}
CANDIDATES = [{"id": name} for name in ("poor", "fair", "good")]
RATES = {"poor": 0.05, "fair": 0.15, "good": 0.4}


def settings_of(arms, **top):
    arms = {name: SMALL | arm for name, arm in arms.items()}
    return make_settings({"random_share": 0, "candidate_sample": 0, "arms": arms} | top)


class Experiment(Log):
    def __init__(self, arms=None, seed=0, **top):
        self.settings = settings_of(arms or {"default": {}}, **top)
        super().__init__(self.settings)
        self.rng = np.random.default_rng(seed)
        self.pipelines, self.sent, self.version, self._due = {}, 0, 0, []
        self._add_pipelines()

    def change(self, arms, **top):
        """Restart the ranker with other arms. A new arm reads the log from its start."""
        self.settings = settings_of(arms, **top)
        self.ranker = Ranker(self.settings, self.clock, seed=1)
        self._add_pipelines()

    def play(self, count, rates=RATES, send=None, delay=lambda: 0, read=True, **fields):
        """`send` takes each click instead of the ranker. Returns the responses."""
        responses = []
        for _ in range(count):
            self.sent += 1
            self.clock.now += 0.1
            body = {"request_id": self.sent, "candidates": CANDIDATES} | fields
            responses.append(response := self.rank(body))
            for ad in response.ads:
                if self.rng.random() < rates[ad.id]:
                    heapq.heappush(self._due, (self.clock.now + delay(), self.sent, ad.id))
            while self._due and self._due[0][0] <= self.clock.now:
                (send or self.feedback)(click(*heapq.heappop(self._due)[1:]))
            if self.sent % 100 == 0:
                self.read()
        if read:
            self.read()
        return responses

    def read(self):
        self.log_offers()
        batch = self.batch()
        for pipeline in self.pipelines.values():
            pipeline.feed.consume(batch)
            pipeline.feed.look_back(reader(self.records))

    def snapshot(self, arm="default"):
        self.version += 1
        return self.pipelines[arm].snapshot(self.version, self.clock.now)

    def publish(self, arm="default"):
        """Serve a new version unless a check fails. Returns the failed check."""
        self.version += 1
        snapshot, failed_check = self.pipelines[arm].propose(self.version, self.clock.now)
        if not failed_check:
            self.ranker.load(arm, snapshot)
            self.pipelines[arm].holdout.serve(snapshot)
        return failed_check

    def restored(self, arm="default"):
        """A copy of the arm's pipeline, by way of a checkpoint and the log."""
        heir = Pipeline.restore(self.pipelines[arm].checkpoint(), arm, self.settings)
        heir.feed.rebuild(reader(self.records))
        return heir

    def ctr(self, ad_id):
        return self.rank({"candidates": [{"id": ad_id}], "shadow": True}).ads[0].ctr

    def report(self):
        figures = {arm: self.pipelines[arm].figures() for arm in self.settings.arms}
        for arm, found in figures.items():
            found.quality = self.pipelines[arm].holdout.quality()
        catalogs = dict.fromkeys(figures, Catalog())
        return build_report(self.settings, figures, catalogs, self.clock.now)

    def _add_pipelines(self):
        for arm in self.settings.arms.keys() - self.pipelines.keys():
            self.pipelines[arm] = Pipeline(arm, self.settings, clock=self.clock)
            self.rewind()
