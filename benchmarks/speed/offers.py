"""What it costs to count every offer, with few ads and with a million."""

import json
import time
from collections.abc import Iterator
from typing import Any

import psutil

from adbandit import Bandit
from adbandit.core import events
from adbandit.evaluation.ads.offers import OfferStats
from adbandit.ranking import Ranker
from adbandit.ranking.offers import OfferCounter
from benchmarks.speed.workload import HIDDEN, HardWorkload, settings
from benchmarks.table import Line

_REQUESTS, _RATE = 10_000, 300


class _Timed(OfferCounter):
    seconds = 0.0

    def count(self, *args: Any) -> None:  # type: ignore[override]
        began = time.thread_time()
        super().count(*args)
        self.seconds += time.thread_time() - began


def measure() -> Iterator[Line]:
    """Ranking is timed without HTTP, so a served request has a smaller share."""
    workload, bandit, now = HardWorkload(), Bandit(hidden=HIDDEN), [time.time()]
    bandit._warm_start(list(workload.examples(20_000)))
    for name, unseen in (("3,000 ads", False), ("a million ads", True)):
        ranker, stats = Ranker(settings(), lambda: now[0]), OfferStats()
        ranker.offers = counter = _Timed()
        ranker.load("default", bandit._pipeline.holdout.serving)
        ranker.rank(workload.request())
        ranking = taking = adding = counter.seconds = size = 0.0
        sizes = []
        for number in range(_REQUESTS):
            now[0] += 1 / _RATE
            request = workload.request()
            for ad in request["candidates"] if unseen else ():
                ad["id"] += request["request_id"]
            body, began = json.dumps(request).encode(), time.thread_time()
            ranker.rank(body)
            ranked = time.thread_time()
            ranking += ranked - began
            if number % (_RATE // 20) == 0:  # as often as the service looks
                sums = ranker.offers.take(now[0])
                size += sum(len(events.encode(one).value) for one in sums)
                taking += (taken := time.thread_time()) - ranked
                for one in sums:
                    stats.add(one, now[0])
                adding += time.thread_time() - taken
                sizes.append(psutil.Process().memory_info().rss)
        cost = counter.seconds + taking
        yield Line(
            f"{name}: CPU of ranking with counts, over without",
            1 + cost / (ranking - counter.seconds),
            most=1.03,
        )
        yield Line(f"{name}: the ranker's CPU for them, a request", 1e6 * cost / _REQUESTS, " µs")
        yield Line(f"{name}: the trainer's", 1e6 * adding / _REQUESTS, " µs")
        yield Line(f"{name}: sums in the log, a request", size / _REQUESTS, " bytes")
        half = len(sizes) // 2
        yield Line(
            f"{name}: memory in the second half, over the first",
            max(sizes[half:]) / max(sizes[:half]),
        )
