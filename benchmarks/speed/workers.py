"""Several workers against one: by the clock on the wall, and by the busiest one's CPU time."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

from benchmarks import criteo
from benchmarks.speed.files import default_settings, run_train
from benchmarks.speed.servers import environment
from benchmarks.speed.trainer import make_traffic, run_trainer
from benchmarks.table import Line

_COPIES, _FILE_ROWS = 6, 3_000_000
_TURNS = (1, 2) * 2 + (4, 8)  # workers; in turns, as the host's speed varies


def measure(folder: Path) -> Iterator[Line]:
    yield from _of_the_trainer(folder / "trainer")
    criteo.write(path := folder / "criteo.txt", _FILE_ROWS)
    seconds, losses = defaultdict(list), {}
    for workers in _TURNS:
        with _on_cores(min(workers, 2)):
            began, args = time.monotonic(), [path, "--format=criteo", f"--workers={workers}"]
            losses[workers] = run_train(args, default_settings(folder)).log_loss
            seconds[workers].append(time.monotonic() - began)
    one, two = median(seconds[1]), median(seconds[2])
    yield Line("train, one worker on one core", _FILE_ROWS / one, " rows/s")
    yield Line("two workers on two cores, over that", one / two, least=1.7)
    for workers in (2, 4, 8):
        yield Line(f"log loss of {workers} over one's", losses[workers] / losses[1], most=1.003)


def _of_the_trainer(folder: Path) -> Iterator[Line]:
    traffic, runs = make_traffic(), defaultdict(list)
    for workers in _TURNS:
        with _on_cores(min(workers, 2)):
            run = run_trainer(environment(folder), traffic, _COPIES, workers, backlogs=2)
        runs[workers].append(run)
        shutil.rmtree(folder)
    for number, name in enumerate(("from nothing", "a second backlog")):
        one, two = (median(run.wall_rates[number] for run in runs[n]) for n in (1, 2))
        yield Line(f"trainer, {name}: one worker on one core", one, " impressions/s")
        yield Line("two workers on two cores, over that", two / one, least=1.7)
        rates = {n: median(run.rates[number] for run in own) for n, own in runs.items()}
        for workers, least in ((2, None), (4, 3.3), (8, 6)):
            name = f"one worker's CPU time over that of the busiest of {workers}"
            yield Line(name, rates[workers] / rates[1], least=least)
    losses = {workers: mean(run.log_loss for run in own) for workers, own in runs.items()}
    for workers in (2, 4, 8):
        yield Line(f"log loss of {workers} over one's", losses[workers] / losses[1], most=1.003)


@contextmanager
def _on_cores(count: int) -> Iterator[None]:
    """Children inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
