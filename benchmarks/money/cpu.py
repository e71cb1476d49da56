"""What groups and bids per conversion cost a ranker, over plain requests on the same model."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.speed import models
from benchmarks.speed.load import closed_loop
from benchmarks.speed.servers import Server, environment, serving
from benchmarks.speed.workload import Workload, settings
from benchmarks.table import Line

_TURNS, _REQUESTS = 21, 200


def measure() -> Iterator[Line]:
    """The conversion model is a copy of the wide part, so as large as it can be."""
    snapshot, plain = models.train(), Workload(2).bodies(2 * _REQUESTS)
    snapshot = replace(snapshot, conversion=snapshot.wide)
    cases = [plain, _with_sales(plain, 2), _with_sales(plain, 1)]
    with tempfile.TemporaryDirectory() as folder:
        models.publish(snapshot, settings(data_dir=Path(folder)))
        with serving(
            ["adbandit_services", "ranker", "--port"], environment(Path(folder))
        ) as server:
            turns = [[_cpu(server, bodies) for bodies in cases] for _ in range(_TURNS)]
    half, every = (median(turn[i] / turn[0] for turn in turns) for i in (1, 2))
    label = "CPU a request with groups and half of the bids per conversion, over a plain one's"
    yield Line(label, half, most=1.1)
    yield Line("the same with all of them", every, most=1.1)


def _with_sales(bodies: list[bytes], step: int) -> list[bytes]:
    requests = list(map(json.loads, bodies))
    for ad in (ad for request in requests for ad in request["candidates"]):
        ad["group"] = ad["features"]["a4"]
        if int(ad["id"].removeprefix("ad-")) % step == 0:
            ad |= {"bid_per": "conversion", "bid": 20 * ad["bid"]}
    return [json.dumps(request).encode() for request in requests]


def _cpu(server: Server, bodies: list[bytes]) -> float:
    closed_loop(server.port, bodies[::2])  # warms the processor's caches
    before = server.cpu_seconds()
    closed_loop(server.port, bodies[1::2])
    return server.cpu_seconds() - before
