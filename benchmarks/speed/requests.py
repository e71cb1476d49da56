"""The ranker's CPU time and latency."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from benchmarks.speed import models
from benchmarks.speed.baselines import MODELS
from benchmarks.speed.load import closed_loop, open_loop
from benchmarks.speed.servers import Server, environment, running, serving
from benchmarks.speed.workload import HardWorkload, Workload, settings
from benchmarks.table import Line

_ROUNDS = 5
_TURNS, _TURN_SECONDS = 21, 0.4
_TAIL_SECONDS = 8


def measure(folder: Path) -> Iterator[Line]:
    snapshot, workload = models.train(HardWorkload, 60_000), Workload(2)
    bodies = workload.bodies(1000)
    yield from _shortlist(snapshot)
    with ExitStack() as stack:
        servers = {}
        cases = {policy: (policy, snapshot) for policy in ("ucb", "thompson", "greedy")}
        for name, (policy, model) in (cases | {"ucb, easy truth": ("ucb", models.train())}).items():
            models.publish(model, settings(data_dir=folder / name))
            env = environment(folder / name, arms__default__policy=policy)
            command = ["adbandit_services", "ranker", "--port"]
            servers[name] = stack.enter_context(serving(command, env))
        for name in MODELS:
            servers[name] = stack.enter_context(serving(["benchmarks.speed.baselines", name]))
        ours = servers["ucb"]
        yield from _against_baselines(servers, bodies)
        idle = stack.enter_context(serving(["benchmarks.speed.baselines", "nothing"]))
        yield from _tails(ours, idle, bodies, snapshot, folder / "ucb")
        yield from _sizes(ours, bodies, workload)
        worker = max(process.memory_info().rss for process in ours.family()) / 1e6
        yield Line("ranker worker's memory after all this", worker, " MB", most=400)
        yield Line("ranker ready", ours.ready_seconds, " s", most=3)
    command = [sys.executable, "-m", "adbandit_services", "--help"]
    seconds = _median_time(lambda: subprocess.run(command, check=True, capture_output=True), 5)
    yield Line("`adbandit --help`", seconds, " s", most=0.5)


def _cpu(server: Server, bodies: list[bytes]) -> float:
    """Milliseconds a request, over all of the server's processes and threads."""
    before = server.cpu_seconds()
    closed_loop(server.port, bodies)
    return (server.cpu_seconds() - before) / len(bodies) * 1000


def _against_baselines(servers: dict[str, Server], bodies: list[bytes]) -> Iterator[Line]:
    """Servers take short turns, so that a noisy moment falls on all alike."""
    counts = {
        name: int(_TURN_SECONDS * 300 / closed_loop(server.port, bodies[:300]))
        for name, server in servers.items()
    }

    def turn(name: str) -> float:
        some = list(islice(stream, 2 * counts[name]))
        closed_loop(servers[name].port, some[::2])  # the others have emptied the processor's caches
        return _cpu(servers[name], some[1::2])

    stream = cycle(bodies)
    rounds = [{name: turn(name) for name in servers} for _ in range(_TURNS)]
    for name in servers:
        yield Line(f"CPU a request: {name}", statistics.median(r[name] for r in rounds), " ms")
    for one, other, most in (
        ("ucb", "torch-hybrid", 1 / 6),
        ("ucb", "torch-greedy", 1 / 2),
        ("ucb", "vowpal", 0.42),
        ("ucb", "greedy", 1.1),
        ("thompson", "ucb", 1.1),
    ):
        ratio = statistics.median(r[one] / r[other] for r in rounds)
        yield Line(f"{one} over {other}", ratio, most=most)


def _shortlist(snapshot: Snapshot) -> Iterator[Line]:
    """What it costs that the network does not score every candidate, by the workload's truth."""
    workload, sums = HardWorkload(5), np.zeros((2, 3))
    ranker = Ranker(settings("greedy", random_share=0), seed=0)
    ranker.load("default", snapshot)
    for _ in range(2000):
        request = workload.request() | {"shadow": True}
        ads = {ad["id"]: ad for ad in request["candidates"]}
        rates = {name: workload.rate(request["context"], ads[name]["features"]) for name in ads}
        best = sum(sorted(rates[name] * ads[name]["bid"] for name in ads)[-request["k"] :])
        # With a slot for every candidate, the network scores them all.
        for own, k in zip(sums, (request["k"], len(ads)), strict=True):
            served = ranker.rank(request | {"k": k}).response.ads[: request["k"]]
            earned = sum(rates[ad.id] * ads[ad.id]["bid"] for ad in served)
            own += best - earned, sum(ad.ctr for ad in served), sum(rates[ad.id] for ad in served)
    regret, predicted, true = sums[0] / sums[1]
    yield Line("regret with a shortlist, over that without", regret, most=1.01)
    yield Line("the same for predicted over true clicks", predicted / true, least=0.99, most=1.01)


def _tails(
    server: Server, idle: Server, bodies: list[bytes], model: Snapshot, folder: Path
) -> Iterator[Line]:
    """In rounds, since one stall of the host is enough to set the p99 of a whole run."""

    def capacity() -> float:
        """Measured for each round: on a host that has slowed, half of an older figure is all."""
        return len(bodies) / closed_loop(server.port, bodies, connections=4)

    def tail_while_publishing(place: Path) -> float:
        with running(["benchmarks.speed.models"], environment(place)):
            time.sleep(1.5)
            return float(np.quantile(open_loop(server.port, arrivals, rate), 0.99))

    (elsewhere := folder.with_name("elsewhere")).mkdir()
    for place in (folder, elsewhere):
        (place / "model").write_bytes(model.to_bytes())
    closed_loop(server.port, bodies)
    psutil.cpu_times_percent()
    rounds = []
    for _ in range(_ROUNDS):
        rate = capacity() / 2
        arrivals = list(islice(cycle(bodies), int(rate * _TAIL_SECONDS)))
        median, tail = np.quantile(open_loop(server.port, arrivals, rate), [0.5, 0.99])
        beside, busy = map(tail_while_publishing, (elsewhere, folder))
        closed_loop(server.port, bodies[:300])  # until the last version is loaded and warm
        host = np.quantile(open_loop(idle.port, arrivals, rate), [0.5, 0.99]) * 1000
        rounds.append((2 * rate, median * 1000, tail / median, busy / tail, beside / tail, *host))
    capacities, medians, tails, slowdowns, unloaded, *host = zip(*rounds, strict=True)
    yield Line("capacity of one worker", statistics.median(capacities), " requests/s")
    yield Line("median latency at half of that", statistics.median(medians), " ms")
    yield Line("p99 over the median", statistics.median(tails), most=3)
    yield Line("the same, worst round", max(tails))
    for name, values in zip(("median", "p99"), host, strict=True):
        yield Line(f"{name} of a server that does nothing", statistics.median(values), " ms")
    name = "p99 with a publish every second, over p99 without"
    yield Line(name, statistics.median(slowdowns), most=1.2)
    yield Line("the same, worst round", max(slowdowns))
    yield Line(
        "the same, publishing to a registry that no ranker reads", statistics.median(unloaded)
    )
    stolen = getattr(psutil.cpu_times_percent(), "steal", 0.0)
    yield Line("CPU time that the host withheld in these rounds", stolen, "%")


def _sizes(server: Server, bodies: list[bytes], workload: Workload) -> Iterator[Line]:
    rounds = []
    for _ in range(_ROUNDS):
        closed_loop(server.port, bodies[:200])
        rounds.append(
            [_cpu(server, some) for some in (bodies[:400], workload.bodies(200, unseen=True))]
        )
    warm = statistics.median(warm for warm, _ in rounds)
    ratio = statistics.median(cold / warm for warm, cold in rounds)
    yield Line("every ad unseen, over warm", ratio, most=2)
    for size in (1000, 10_000):
        large = workload.bodies(5, size) * (20_000 // size)
        closed_loop(server.port, large[:10])
        each = _cpu(server, large) / size * 100
        yield Line(f"CPU a candidate at {size:,}, over that at 100", each / warm, most=1)
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(closed_loop, server.port, large * 3)
        small = open_loop(server.port, bodies[:150], 50)
        each = stream.result() / len(large * 3)
    yield Line("latency of 10,000 candidates", each * 1000, " ms")
    yield Line("p99 of small requests beside them", np.quantile(small, 0.99) * 1000, " ms")


def _median_time(work: Callable[[], object], times: int) -> float:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
