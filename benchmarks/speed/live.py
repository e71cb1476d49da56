"""The trainer's CPU time on traffic that comes at a steady pace, with clicks that come later."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import median

import numpy as np

from adbandit.core.events import Message
from benchmarks.speed.servers import environment
from benchmarks.speed.trainer import Traffic, Watched, make_traffic, vowpal_rate, watched
from benchmarks.table import Line

_COPIES = 10
_TICK, _REQUESTS_A_TICK = 0.05, 250  # seconds; as often as a ranker writes
_CLICK_DELAY = 5.0  # seconds on average, so the trainer must read a click's request back
_TIME = re.compile(rb'"time":[\d.]+')


def measure(folder: Path) -> Iterator[Line]:
    traffic, unit = make_traffic(), " impressions a CPU second"
    count, ticks = _COPIES * len(traffic.lines), _ticks(traffic)
    peers, rates, losses = [], {}, {}
    for workers in (1, 2, 4):
        peers.append(vowpal_rate(folder, traffic.lines))
        with watched(environment(folder / "live"), traffic, workers) as trainer:
            before = trainer.wait_for(0)
            _send(trainer, ticks)
            rates[workers] = count / np.subtract(trainer.wait_for(count), before).max()
            losses[workers] = trainer.log_loss()
        shutil.rmtree(folder / "live")
    yield Line(f"trainer, at {_REQUESTS_A_TICK / _TICK:,.0f} requests a second", rates[1], unit)
    yield Line("that over Vowpal Wabbit's", rates[1] / median(peers), least=0.6)
    yield Line("its log loss on fresh requests", losses[1])
    for workers, least in ((2, 1.7), (4, 3.3)):
        name = f"one worker's CPU time over that of the busiest of {workers}"
        yield Line(name, rates[workers] / rates[1], least=least)
        yield Line(f"log loss of {workers} over one's", losses[workers] / losses[1], most=1.003)


def _ticks(traffic: Traffic) -> list[list[Message]]:
    ticks, requests, rng = defaultdict(list), -1, Random(0)
    for number in range(_COPIES):
        for message in traffic.copy(number):
            requests += (decision := message.value.startswith(b'{"type":"decision"'))
            delay = 0 if decision else int(rng.expovariate(_TICK / _CLICK_DELAY))
            ticks[requests // _REQUESTS_A_TICK + delay].append(message)
    # It ends with the last request, when some clicks have yet to come.
    return [ticks[tick] for tick in range(requests // _REQUESTS_A_TICK + 1)]


def _send(trainer: Watched, ticks: list[list[Message]]) -> None:
    began = time.monotonic()
    for tick, messages in enumerate(ticks):
        time.sleep(max(began + tick * _TICK - time.monotonic(), 0))
        now = b'"time":%f' % time.time()
        trainer.log.append([Message(key, _TIME.sub(now, value, 1)) for key, value in messages])
