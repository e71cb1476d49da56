"""Several workers against one, by the clock on the wall."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import criteo
from benchmarks.speed.files import default_settings, run_train
from benchmarks.speed.servers import environment
from benchmarks.speed.trainer import make_traffic, run_trainer
from benchmarks.table import Line

_COPIES, _FILE_ROWS, _WORKERS = 6, 3_000_000, (1, 2, 4, 8)


def measure(folder: Path) -> Iterator[Line]:
    traffic, runs = make_traffic(), {}
    for workers in _WORKERS:
        with _on_cores(min(workers, 2)):
            runs[workers] = run_trainer(environment(folder / "team"), traffic, _COPIES, workers)
        shutil.rmtree(folder / "team")
    yield Line("trainer, one worker on one core", runs[1].wall_rate, " impressions/s")
    yield Line(
        "two workers on two cores, over that", runs[2].wall_rate / runs[1].wall_rate, least=1.7
    )
    for workers, run in list(runs.items())[1:]:
        yield Line(f"impressions a CPU second of the leader of {workers}", run.rate)
        yield Line("log loss over one worker's", run.log_loss / runs[1].log_loss, most=1.003)

    criteo.write(path := folder / "criteo.txt", _FILE_ROWS)
    seconds, losses = {}, {}
    for workers in _WORKERS:
        with _on_cores(min(workers, 2)):
            began, args = time.monotonic(), [path, "--format=criteo", f"--workers={workers}"]
            losses[workers] = run_train(args, default_settings(folder)).log_loss
            seconds[workers] = time.monotonic() - began
    yield Line("train, one worker on one core", _FILE_ROWS / seconds[1], " rows/s")
    yield Line("two workers on two cores, over that", seconds[1] / seconds[2], least=1.7)
    for workers in _WORKERS[1:]:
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
