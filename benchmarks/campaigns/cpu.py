"""What campaigns cost a ranker: 100 candidates of 100,000 campaigns, over the same with none."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

from adbandit import Client
from adbandit.campaigns.days import Calendar
from adbandit.campaigns.schema import CampaignFields
from adbandit.campaigns.store.changes import write_campaign
from adbandit.campaigns.store.database import Database
from benchmarks.speed import models
from benchmarks.speed.load import closed_loop
from benchmarks.speed.servers import Server, environment, running, serving
from benchmarks.speed.workload import Workload, settings
from benchmarks.table import Line

_CAMPAIGNS, _TURNS, _REQUESTS = 100_000, 21, 400


def measure() -> Iterator[Line]:
    """Two rankers take turns. Each one's CPU includes its reports, and its reading of plans."""
    snapshot, plain = models.train(), Workload(2).bodies(_REQUESTS)
    with tempfile.TemporaryDirectory() as name:
        folders = Path(name, "plain"), Path(name, "campaigns")
        for folder in folders:
            models.publish(snapshot, settings(data_dir=folder))
        _write_campaigns(folders[1])
        command = ["adbandit_services", "ranker", "--port"]
        with (
            serving(command, environment(folders[0])) as without,
            serving(command, environment(folders[1])) as ours,
            running(["adbandit_services", "biller", "--no-listen"], environment(folders[1])),
            Client(f"http://127.0.0.1:{ours.port}", timeout=60) as client,
        ):
            while not client.rank({"candidates": [{"id": "a", "campaign": "c-1"}]}).ads:
                time.sleep(0.5)
            turns = [
                _cpu(ours, _with_campaigns(plain, turn)) / _cpu(without, plain)
                for turn in range(_TURNS + 2)
            ]
    label = "CPU a request with 100 candidates of 100,000 campaigns, over none"
    yield Line(label, median(turns[2:]), most=1.15)


def _write_campaigns(folder: Path) -> None:
    calendar, bids = Calendar("UTC"), np.random.default_rng(0).uniform(0.2, 2, _CAMPAIGNS).round(3)
    database = Database.open(settings(data_dir=folder))
    with closing(database), database.transaction(write=True) as db:
        for i, bid in enumerate(bids.tolist()):
            fields = CampaignFields(advertiser=f"seller-{i // 2}", bid=bid, daily_budget=500)
            write_campaign(db, f"c-{i}", fields, calendar, time.time(), 0)


def _with_campaigns(bodies: list[bytes], seed: int) -> list[bytes]:
    rng, requests = np.random.default_rng(seed), list(map(json.loads, bodies))
    for request in requests:
        request["request_id"] += f"-{seed}"
        for ad, number in zip(
            request["candidates"], rng.integers(_CAMPAIGNS, size=100), strict=True
        ):
            del ad["bid"]
            ad["campaign"] = f"c-{number}"
    return [json.dumps(request).encode() for request in requests]


def _cpu(server: Server, bodies: list[bytes]) -> float:
    before = server.cpu_seconds()
    closed_loop(server.port, bodies)
    return server.cpu_seconds() - before
