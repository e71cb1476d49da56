"""Small loops around Bandit, Ranker and Pipeline."""

import heapq
from functools import cache

import numpy as np

from adbandit import Bandit
from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.events import Batch, Record
from adbandit.model.features import Example, outcomes_of
from adbandit.model.features.tokens import TOKEN, Tokens, starts_of
from adbandit.ranking import Ranker
from adbandit.training.learner import Learner
from adbandit.training.rows import RowEncoder

MODELS = ["hybrid-bayes", "hybrid", "wide-deep", "blr"]


class Clock:
    def __init__(self):
        self.now = 1_700_000_000.0

    def __call__(self):
        return self.now


def arm_settings(top=None, **arm):
    if arm.get("model") == "wide-deep":
        arm.setdefault("policy", "greedy")
    return make_settings({"random_share": 0, "arms": {"default": arm}} | (top or {}))


def ads(*ids):
    return {"candidates": [{"id": one} for one in ids]}


def click(request_id, ad_id, **more):
    return {"request_id": request_id, "ad_id": ad_id, "event": "click"} | more


class Log:
    """A ranker that writes to lists of records."""

    def __init__(self, settings):
        self.clock = Clock()
        self.ranker = Ranker(settings, self.clock, seed=0)
        self.records = []
        self._ends = {}
        self._read = 0

    def append(self, value, partition="0"):
        offset = self._ends.get(partition, 0)
        self._ends[partition] = offset + 1
        self.records.append(Record(partition, offset, value, self.clock.now))

    def rank(self, body, partition="0"):
        response, message = self.ranker.rank(body)
        if message:
            self.append(message.value, partition)
        return response

    def log_offers(self):
        for event in self.ranker.offers.take():
            self.append(events.encode(event).value)

    def feedback(self, body, partition="0"):
        for message in self.ranker.feedback(body):
            self.append(message.value, partition)

    def rewind(self):
        """The next batch is the whole log."""
        self._read = 0

    def batch(self, *behind):
        """The records since the last call."""
        records, self._read = self.records[self._read :], len(self.records)
        return Batch(records, frozenset(behind))


class Market:
    """Plays requests against a Bandit, with clicks that may come late."""

    def __init__(self, seed=0, **settings):
        self.clock, self.rng = Clock(), np.random.default_rng(seed)
        self.bandit = Bandit(seed=seed, clock=self.clock, **{"random_share": 0} | settings)
        self._pending = []

    def play(self, count, request, rate, delay=lambda: 0, every=250, step=1.0):
        """`request()` makes a body; `rate(body, ad)` is the truth. Returns the ads shown."""
        shown = []
        for i in range(count):
            self.clock.now += step
            body = request()
            response = self.bandit.rank(body)
            shown += response.ads
            for ad in response.ads:
                if self.rng.random() < rate(body, ad):
                    due = self.clock.now + delay()
                    heapq.heappush(self._pending, (due, response.request_id, ad.id))
            while self._pending and self._pending[0][0] <= self.clock.now:
                self.bandit.feedback(click(*heapq.heappop(self._pending)[1:]))
            if (i + 1) % every == 0:
                self.bandit.update()
        return shown

    def look(self, ad_id, **context):
        return self.bandit.rank(ads(ad_id) | {"context": context, "shadow": True}).ads[0]


def examples(count, seed=0):
    """Every kind of feature, and a truth that needs the deep part."""
    rng, made = np.random.default_rng(seed), []
    for _ in range(count):
        left, right, ad = (int(x) for x in rng.integers([2, 2, 12]))
        context = {
            "left": f"l{left}",
            "right": bool(right),
            "age": float(rng.normal(40, 10)),
            "tags": [f"t{tag}" for tag in rng.integers(6, size=rng.integers(3))],
            "missing": None,
        }
        rate = (0.5 if left == right else 0.05) * (0.4 + ad / 12)
        features = {"topic": f"c{ad % 3}", "price": ad * 1.5}
        made.append(Example(context, f"ad{ad}", features, bool(rng.random() < rate)))
    return made


def teach(learner, rows, **options):
    learner.survey(outcomes := outcomes_of(rows))
    learner.warm_start(lambda: [outcomes], len(rows), **options)


def encoded(encoder, rows):
    return RowEncoder(encoder).encode(outcomes_of(rows), np.ones(len(rows)))[0]


def trained(settings, count=4000):
    learner, rows = Learner("default", settings), examples(count)
    teach(learner, rows)
    return learner


@cache
def batches():
    """Two partitions, late clicks, and several windows' worth of time."""
    log, due, made = Log(arm_settings()), {}, []
    for i, row in enumerate(examples(2400)):
        log.clock.now += 1
        candidate = {"id": row.ad_id, "features": row.ad}
        log.rank({"request_id": i, "context": row.context, "candidates": [candidate]}, str(i % 2))
        if row.click:
            due.setdefault(i + 150 * (i % 3), []).append(click(i, row.ad_id))
        log.feedback(due.pop(i, []), "feedback")
        if i % 300 == 299:
            made.append(log.batch())
    return made


def reader(records):
    """What `Join.rebuild` takes."""

    def read(start, end):
        held = [
            r for r in records if start.get(r.partition, 0) <= r.offset < end.get(r.partition, 0)
        ]
        return [Batch(held)]

    return read


def random_tokens(rng, count, most):
    starts = starts_of(rng.integers(1, most, count))
    items = np.zeros(size := starts[-1], TOKEN)
    items["key"], items["field"] = rng.integers(2**32, size=size), rng.integers(3, 20, size)
    items["crossed"], items["value"] = rng.random(size) < 0.7, rng.normal(size=size)
    return Tokens(items, starts)
