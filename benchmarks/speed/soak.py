"""Whether both services' memory levels off under steady load."""

import asyncio
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.load import Sender
from benchmarks.speed.servers import Server, environment, serving
from benchmarks.speed.workload import Workload
from benchmarks.table import Line

_RATE = 50


def measure(folder: Path, minutes: float) -> Iterator[Line]:
    """One request in twenty has only unseen ads, so every cache and table fills up."""
    env = environment(folder, trainer__publish_every="20s", trainer__click_window="5m")
    with serving(["adbandit_services", "serve", "--port"], env) as server:
        samples = asyncio.run(_load(server, minutes * 60))
    for name, sizes in samples.items():
        third = len(sizes) // 3
        middle, last = statistics.median(sizes[third:-third]), statistics.median(sizes[-third:])
        yield Line(f"{name}'s memory in the last third of {minutes:g} minutes", last, " MB")
        yield Line(f"{name}: that over the middle third", last / middle, most=1.05)


async def _load(server: Server, seconds: float) -> dict[str, list[float]]:
    sender, workload, start = Sender(server.port), Workload(4), time.monotonic()
    samples: dict[str, list[float]] = {"ranker": [], "trainer": []}
    for i in range(int(seconds * _RATE)):
        await asyncio.sleep(start + i / _RATE - time.monotonic())
        request = workload.request(unseen=i % 20 == 0)
        slate = json.loads(await sender.post(json.dumps(request).encode()))
        features = {candidate["id"]: candidate["features"] for candidate in request["candidates"]}
        for ad in slate["ads"]:
            if workload.clicked(request["context"], features[ad["id"]]):
                click = {"request_id": slate["request_id"], "ad_id": ad["id"], "event": "click"}
                await sender.post(json.dumps(click).encode(), b"/feedback")
        if i % (5 * _RATE) == 0:
            for name, sizes in samples.items():
                own = [p for p in server.family()[1:] if name in " ".join(p.cmdline())]
                sizes.append(max(process.memory_info().rss for process in own) / 1e6)
    sender.close()
    return samples
