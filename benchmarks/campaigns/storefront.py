"""What a million products and 100,000 campaigns cost a ranker, and how soon a change is live."""

import asyncio
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.store.database import Database
from adbandit.core.config import ArmSettings, make_settings
from benchmarks.campaigns.catalogue import Catalogue, Shoppers
from benchmarks.speed import models
from benchmarks.speed.load import Sender
from benchmarks.speed.servers import Server, environment, peak_megabytes, running, serving
from benchmarks.table import Line

_PRODUCTS, _TURNS, _REQUESTS, _CHANGES = 1_000_000, 25, 400, 10
_KINDS, _AUCTIONS = ("category", "search"), b"/v2/auctions"


def measure() -> Iterator[Line]:
    catalogue, snapshot = Catalogue(_PRODUCTS), models.train(Shoppers, config=make_settings({}))
    with tempfile.TemporaryDirectory() as name:
        folders = Path(name, "plain"), Path(name, "shop")
        for folder in folders:
            models.publish(snapshot, make_settings({"data_dir": folder}))
        catalogue.write(folders[1])
        yield from _served(catalogue, *folders)


def _served(catalogue: Catalogue, plain: Path, shop: Path) -> Iterator[Line]:
    """Two rankers take turns. The plain one has no database, and ranks 100 of 3,000 known ads."""
    command, ads = (
        ["adbandit_services", "ranker", "--port"],
        list(map(catalogue.candidate, range(3000))),
    )
    requests = [
        {"k": 3, "user_id": i, "context": catalogue.context()}
        | {"candidates": [ads[pick] for pick in catalogue.rng.permutation(len(ads))[:100]]}
        for i in range(_REQUESTS)
    ]
    with (
        serving(command, _environment(plain)) as without,
        serving(command, _environment(shop)) as ours,
        running(["adbandit_services", "biller", "--no-listen"], _environment(shop)),
    ):
        yield Line("A ranker's start, with a million products", ours.ready_seconds, " s")
        while not asyncio.run(_winners(ours, catalogue.auction("category"))):
            time.sleep(0.5)  # until the first plan
        _cpu(without, b"/rank", requests)
        ratios: dict[str, list[float]] = {kind: [] for kind in _KINDS}
        billed, of_campaigns = [], [_with_campaigns(one) for one in requests]
        for _ in range(_TURNS):
            usual = _cpu(without, b"/rank", requests)
            billed.append(_cpu(ours, b"/rank", of_campaigns) / usual)
            for kind in _KINDS:
                bodies = [{"auctions": [catalogue.auction(kind)]} for _ in range(_REQUESTS)]
                ratios[kind].append(_cpu(ours, _AUCTIONS, bodies) / usual)
        for kind, own in ratios.items():
            yield Line(f"CPU of an auction by {kind}, over a /rank of 100", median(own), most=2)
            yield Line("the same in a ranker's first 400", own[0])
        yield Line("That /rank with campaigns, on the shop's ranker", median(billed))
        delays, waits = zip(*(_change(catalogue, ours, shop) for _ in range(_CHANGES)), strict=True)
        yield Line("A changed product is live after, at most", max(delays), " s", most=5)
        yield Line("The slowest auction meanwhile", 1000 * max(waits), " ms")
        yield Line("The ranker's peak memory", peak_megabytes(ours.process.pid), " MB", most=1000)


def _with_campaigns(request: dict[str, Any]) -> dict[str, Any]:
    """It leaves the features to the catalogue."""
    ids = [ad["id"] for ad in request["candidates"]]
    candidates = [{"id": id, "campaign": f"c-{id.partition('-')[2]}"} for id in ids]
    return request | {"candidates": candidates}


def _environment(folder: Path) -> dict[str, str]:
    return environment(folder, arms__default__hidden=ArmSettings().hidden)


def _cpu(server: Server, path: bytes, bodies: list[dict[str, Any]]) -> float:
    async def send(texts: list[bytes]) -> None:
        with closing(Sender(server.port)) as sender:
            for text in texts:
                await sender.post(text, path)

    texts, before = [json.dumps(body).encode() for body in bodies], server.cpu_seconds()
    asyncio.run(send(texts))
    return server.cpu_seconds() - before


def _change(catalogue: Catalogue, server: Server, folder: Path) -> tuple[float, float]:
    """Another process moves a winner to a new category. Returns the delay, and the longest wait."""
    (winner, *_) = asyncio.run(_winners(server, catalogue.auction("category")))
    product, config = (
        catalogue.product(int(winner.partition("-")[2])),
        make_settings({"data_dir": folder}),
    )
    asked = {"type": "listings", "slots": 1, "category": {"id": winner}}
    with closing(Database.open(config)) as database:
        Accounts(database, config).put_products([product | {"categories": [winner]}])
    start, longest, found = time.perf_counter(), 0.0, False
    while not found and (sent := time.perf_counter()) < start + 60:
        found = asyncio.run(_winners(server, asked)) == [winner]
        longest = max(longest, time.perf_counter() - sent)
    return time.perf_counter() - start, longest


async def _winners(server: Server, auction: dict[str, Any]) -> list[str]:
    with closing(Sender(server.port)) as sender:
        answer = await sender.post(json.dumps({"auctions": [auction]}).encode(), _AUCTIONS)
    return [winner["id"] for winner in json.loads(answer)["results"][0]["winners"]]
