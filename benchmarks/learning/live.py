"""`adbandit serve` with default settings, under a world's traffic at its own pace."""

import os
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from adbandit import Client
from adbandit.client.clients import FALLBACK_ARM
from adbandit.simulation.play import Game
from adbandit.simulation.worlds import load_world
from adbandit_services.simulator.live import LiveAgent
from benchmarks.learning.probe import REQUESTS, Probe
from benchmarks.speed.servers import serving

_MARKS = 12
_PACE = 1.05  # of the world's own, so that a stall of the machine does not take it below that


def measure(folder: Path, name: str, minutes: float) -> Iterator[str]:
    world = load_world(name).build(0)
    probe, visits = Probe(world.visits(), REQUESTS // 4), world.visits
    world.visits = lambda: islice(visits(), REQUESTS, None)
    stretch = round(minutes * 60 * _PACE * world.rate / _MARKS)
    env = {key: value for key, value in os.environ.items() if "ADBANDIT_" not in key}
    command = ["adbandit_services", "serve", f"--data-dir={folder}", "--port"]
    yield f"A constant's excess loss is {probe.constant:.5f}.\n"
    yield "| Minute | Version | Excess loss | Calibration | Coverage | Share of gain | Fallbacks |"
    yield "|---|---|---|---|---|---|---|"
    with serving(command, env) as server, Client(f"http://127.0.0.1:{server.port}", 10) as client:
        turns, began = (
            Game(world, LiveAgent(client, world, _PACE * world.rate)).turns(),
            time.monotonic(),
        )
        for _ in range(_MARKS):
            sums, fallbacks = np.zeros(3), 0
            for visit, response, shown in islice(turns, stretch):
                sums += sum(ad.chance for ad in shown), visit.oracle[0], visit.random[0]
                fallbacks += response.arm == FALLBACK_ARM
            minute = (time.monotonic() - began) / 60
            gain = (sums[0] - sums[2]) / (sums[1] - sums[2])
            figures = probe.ask(client.rank)
            cells = f"{minute:.0f}", response.model_version, figures, f"{gain:.2f}", fallbacks
            yield f"| {' | '.join(map(str, cells))} |"
