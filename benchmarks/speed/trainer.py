"""How fast the trainer process turns a waiting log into a published model."""

import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from adbandit.config import load_settings
from adbandit.events import Message
from adbandit.ranking import Ranker
from adbandit.stores import open_log, open_registry
from benchmarks.speed.servers import environment, running
from benchmarks.speed.workload import Workload, settings
from benchmarks.table import Line

_REQUESTS = 70_000


def measure(folder: Path, kafka: str | None, redis: str | None) -> Iterator[Line]:
    messages = list(_traffic())
    back_ends: dict[str, dict[str, object]] = {"embedded": {}}
    if kafka:
        prefix = f"bench-{uuid.uuid4().hex[:8]}"
        back_ends["Kafka"] = {"log": kafka, "registry": redis or "", "kafka__topic_prefix": prefix}
    for name, values in back_ends.items():
        env = environment(folder / name, **values)
        yield Line(f"trainer, {name}", _rate(env, messages), " impressions/s", least=6400)


def _traffic() -> Iterator[Message]:
    """Three impressions a request, at the pace of the paper's stream."""
    workload, now = Workload(3), [time.time() - 60]
    ranker = Ranker(settings("random", random_share=0), lambda: now[0], seed=0)
    for _ in range(_REQUESTS):
        now[0] += 3 / 6400
        request = workload.request(3)
        response, message = ranker.rank(request)
        assert message is not None
        yield message
        for candidate in request["candidates"]:
            if workload.clicked(request["context"], candidate["features"]):
                click = {
                    "request_id": response.request_id,
                    "ad_id": candidate["id"],
                    "event": "click",
                }
                yield from ranker.feedback(click)


def _rate(env: dict[str, str], messages: list[Message]) -> float:
    """From the first version, which leaves out the start-up, to the one that has learnt all."""
    config = load_settings(environ=env)
    with closing(open_log(config)) as log:
        for start in range(0, len(messages), 2000):
            log.append(messages[start : start + 2000])
    deadline = time.monotonic() + 300
    with closing(open_registry(config)) as registry, running(["adbandit_services", "trainer"], env):
        first = None
        while time.monotonic() < deadline:
            time.sleep(0.1)
            if versions := registry.catalog("default").versions:
                first = first or (time.monotonic(), versions[-1].trained.impressions)
                if versions[-1].trained.impressions == 3 * _REQUESTS:
                    return (3 * _REQUESTS - first[1]) / (time.monotonic() - first[0])
    raise SystemExit("the trainer did not finish within five minutes")
