"""What the auction's new terms cost a ranker, against the first release on the same model."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.release import COMMIT, old_environment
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
    with ExitStack() as stack:
        folder, servers = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for name, more in (("old", old_environment(folder)), ("new", {})):
            models.publish(snapshot, settings(data_dir=folder / name))
            command = ["adbandit_services", "ranker", "--port"]
            servers.append(stack.enter_context(serving(command, environment(folder / name) | more)))
        old, new = servers
        cases = [(old, plain), (new, plain), *((new, _with_sales(plain, n)) for n in (2, 1))]
        turns = [[_cpu(*case) for case in cases] for _ in range(_TURNS)]
    none, half, every = (median(turn[i] / turn[0] for turn in turns) for i in (1, 2, 3))
    yield Line(f"CPU a request over that of {COMMIT}, with no new field", none, most=1.05)
    yield Line("the same with groups, and half of the bids per conversion", half, most=1.4)
    yield Line("the same with all of them", every, most=1.4)


def _with_sales(bodies: list[bytes], step: int) -> list[bytes]:
    requests = list(map(json.loads, bodies))
    for ad in (ad for request in requests for ad in request["candidates"]):
        ad["group"] = ad["features"]["a4"]
        if int(ad["id"].removeprefix("ad-")) % step == 0:
            ad |= {"bid_per": "conversion", "bid": 20 * ad["bid"]}
    return [json.dumps(request).encode() for request in requests]


def _cpu(server: Server, bodies: list[bytes]) -> float:
    closed_loop(server.port, bodies[::2])  # the other has emptied the processor's caches
    before = server.cpu_seconds()
    closed_loop(server.port, bodies[1::2])
    return server.cpu_seconds() - before
