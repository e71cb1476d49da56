"""The model under test. `python -m benchmarks.speed.models` republishes it every second."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from adbandit.core.config import Settings, load_settings
from adbandit.model.snapshot import Snapshot
from adbandit.storage import Publisher
from benchmarks.speed.workload import Workload, settings


def train(
    workload: type[Workload] = Workload, count: int = 20_000, config: Settings | None = None
) -> Snapshot:
    from adbandit.model.features import outcomes_of
    from adbandit.training.learner import Learner

    learner, rows = Learner("default", config or settings()), list(workload(1).examples(count))
    learner.survey(outcomes := outcomes_of(rows))
    learner.warm_start(lambda: [outcomes], len(rows))
    snapshot = learner.snapshot(1, time.time())
    assert snapshot.deep is not None
    if snapshot.deep.is_silent():  # the ranker would skip the network, and look too quick
        snapshot.deep.weights[-1][:] = np.float32(0.01)
    return snapshot


def publish(snapshot: Snapshot, config: Settings, times: int = 1) -> None:
    with Publisher(config, "default") as publisher:
        for i in range(times):
            time.sleep(min(i, 1))
            publisher.save(b"", replace(snapshot, version=publisher.next_version()))


if __name__ == "__main__":
    config = load_settings()
    publish(Snapshot.from_bytes(Path(config.data_dir, "model").read_bytes()), config, times=600)
