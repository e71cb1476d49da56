"""How fast the trainer process turns a waiting log into a published model, beside Vowpal Wabbit."""

import math
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from statistics import mean, median
from typing import Any, NamedTuple

import numpy as np
import psutil

from adbandit.core.config import load_settings
from adbandit.core.events import Message
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import EventLog, ModelRegistry, open_log, open_registry
from benchmarks.speed.servers import environment, peak_megabytes, running
from benchmarks.speed.workload import Workload, settings
from benchmarks.table import Line

_REQUESTS, _ROUNDS = 70_000, 5
_FIRST = 30  # requests, which the trainer has learnt before its clock starts


class Traffic(NamedTuple):
    events: list[tuple[Message, float]]
    """Each with its chance: decisions, and a click for every impression."""
    lines: list[str]
    """The impressions of the first copy, already joined, in Vowpal Wabbit's format."""

    def copy(self, number: int) -> list[Message]:
        """Each copy has clicks of its own, or a model would learn them by heart."""
        rng = Random(number)
        return [
            _renamed(message, str(number))
            for message, chance in self.events
            if chance == 1 or rng.random() < chance
        ]


class Run(NamedTuple):
    rates: list[float]
    """For each backlog: impressions a CPU second of the busiest worker, up to their version."""
    wall_rates: list[float]
    """The same by the clock on the wall."""
    megabytes: float
    log_loss: float


def measure(folder: Path, kafka: str | None, redis: str | None) -> Iterator[Line]:
    traffic, unit = make_traffic(), " impressions a CPU second"
    peers, runs = [], []
    for turn in range(_ROUNDS):  # in turns, as the host's speed varies
        peers.append(vowpal_rate(folder, traffic.lines))
        runs.append(run_trainer(environment(folder / f"embedded-{turn}"), traffic, 1))
    peer, rate = median(peers), median(run.rates[0] for run in runs)
    yield Line("Vowpal Wabbit, on joined rows", peer, unit)
    yield Line("trainer, embedded", rate, unit)
    yield Line("that over Vowpal Wabbit's", rate / peer, least=0.6)
    yield Line("its log loss on fresh requests", mean(run.log_loss for run in runs))
    longer = run_trainer(environment(folder / "longer"), traffic, 10)
    shutil.rmtree(folder / "longer")
    yield Line("trainer, ten times the impressions in the window", longer.rates[0], unit)
    yield Line("that over Vowpal Wabbit's", longer.rates[0] / peer, least=0.6)
    yield Line("that over the rate on a tenth of them", longer.rates[0] / rate, least=0.8)
    yield Line("the trainer's peak memory then", longer.megabytes, " MB", most=1500)
    name = "CPU with a second arm that has no traffic, over that without"
    yield Line(name, median(_second_arm(folder / "arms", traffic) for _ in range(3)))
    if kafka:
        prefix = f"bench-{uuid.uuid4().hex[:8]}"
        env = environment(
            folder / "kafka", log=kafka, registry=redis or "", kafka__topic_prefix=prefix
        )
        yield Line("trainer, Kafka", run_trainer(env, traffic, 1).rates[0], unit)


def _second_arm(folder: Path, traffic: Traffic) -> float:
    rates = []
    for more in ({}, {"arms__other__share": 0}):
        rates.append(run_trainer(environment(folder, **more), traffic, 5).rates[0])
        shutil.rmtree(folder)
    return rates[0] / rates[1]


def make_traffic() -> Traffic:
    """Three impressions a request, all within the last minute."""
    workload, now, traffic = Workload(3), [time.time() - 60], Traffic([], [])
    ranker, first = Ranker(settings("random", random_share=0), lambda: now[0], seed=0), Random(0)
    for _ in range(_REQUESTS):
        now[0] += 3 / 6400
        request = workload.request(3)
        response, message = ranker.rank(request)
        assert message is not None
        traffic.events.append((message, 1))
        for ad in request["candidates"]:
            rate = workload.rate(request["context"], ad["features"])
            click = {"request_id": response.request_id, "ad_id": ad["id"], "event": "click"}
            traffic.events.append((ranker.feedback(click)[0], rate))
            sides = f"|U {_text(request['context'])} |A {ad['id']} {_text(ad['features'])}"
            traffic.lines.append(f"{1 if first.random() < rate else -1} {sides}\n")
    return traffic


def _text(features: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value}" if isinstance(value, str) else f"{name}:{math.log1p(value):.3f}"
        for name, value in features.items()
    )


def vowpal_rate(folder: Path, lines: list[str]) -> float:
    """One pass with context x ad crosses. Start-up is left out, as it is for the trainer."""

    def seconds(count: int) -> float:
        (path := folder / "rows.vw").write_text("".join(lines[:count]))
        options = ["-q", "UA", "-b", "21", "--loss_function", "logistic", "--quiet"]
        child = subprocess.Popen([sys.executable, "-m", "vowpalwabbit", "-d", path, *options])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit("Vowpal Wabbit failed")
        return usage.ru_utime + usage.ru_stime

    return len(lines) / (seconds(len(lines)) - seconds(1))


class Watched(NamedTuple):
    """A trainer that has been given its first few requests."""

    process: psutil.Popen
    log: EventLog
    registry: ModelRegistry

    def wait_for(self, impressions: int) -> list[float]:
        """Until a version has so many more. Returns each worker's CPU time so far."""
        process = self.process
        for _ in range(6000):
            versions = self.registry.catalog("default").versions
            if versions and versions[-1].trained.impressions >= 3 * _FIRST + impressions:
                return [sum(one.cpu_times()[:2]) for one in process.children() or [process]]
            if process.poll() is not None:
                raise SystemExit(f"the trainer ended with status {process.returncode}")
            time.sleep(0.1)
        raise SystemExit("the trainer did not finish within ten minutes")

    def log_loss(self) -> float:
        newest = self.registry.catalog("default").versions[-1].version
        return _log_loss(Snapshot.from_bytes(self.registry.snapshot("default", newest)))


@contextmanager
def watched(env: dict[str, str], traffic: Traffic, workers: int) -> Iterator[Watched]:
    config = load_settings(environ=env)
    with (
        closing(open_log(config)) as log,
        closing(open_registry(config)) as registry,
        running(["adbandit_services", "trainer", f"--workers={workers}"], env) as process,
    ):
        first = [message for message, chance in traffic.events if chance == 1][:_FIRST]
        log.append([_renamed(message, "first") for message in first])
        yield Watched(process, log, registry)


def run_trainer(
    env: dict[str, str], traffic: Traffic, copies: int, workers: int = 1, backlogs: int = 1
) -> Run:
    """Each backlog has so many `copies`. Memory and loss are taken after the first."""
    with watched(env, traffic, workers) as trainer:

        def catch_up(number: int) -> tuple[list[float], float]:
            """The CPU times so far, and the seconds that this backlog took."""
            family = [trainer.process, *trainer.process.children(recursive=True)]
            for one in family:
                one.suspend()
            try:
                for messages in map(traffic.copy, range(number * copies, (number + 1) * copies)):
                    for start in range(0, len(messages), 2000):
                        trainer.log.append(messages[start : start + 2000])
            finally:
                for one in family:
                    one.resume()
            resumed = time.monotonic()
            return trainer.wait_for((number + 1) * count), time.monotonic() - resumed

        times, count = [trainer.wait_for(0)], 3 * _REQUESTS * copies
        ends, peak, loss = [catch_up(0)], peak_megabytes(trainer.process.pid), trainer.log_loss()
        ends += map(catch_up, range(1, backlogs))
        busiest = np.diff(times + [cpu for cpu, _ in ends], axis=0).max(axis=1)
        return Run((count / busiest).tolist(), [count / wall for _, wall in ends], peak, loss)


def _log_loss(snapshot: Snapshot) -> float:
    """Expected, on fresh requests."""
    workload, ranker, losses = Workload(4), Ranker(settings("greedy", random_share=0)), []
    ranker.load("default", snapshot)
    for _ in range(3000):
        request = workload.request(3) | {"shadow": True}
        features = {ad["id"]: ad["features"] for ad in request["candidates"]}
        for ad in ranker.rank(request).response.ads:
            rate = workload.rate(request["context"], features[ad.id])
            losses.append(-rate * math.log(ad.ctr) - (1 - rate) * math.log1p(-ad.ctr))
    return mean(losses)


def _renamed(message: Message, prefix: str) -> Message:
    """The same event of another request."""
    value = message.value.replace(b'"request_id":"', f'"request_id":"{prefix}-'.encode(), 1)
    return Message(f"{prefix}-{message.key}", value)
