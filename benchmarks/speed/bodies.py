"""What the largest bodies cost a ranker and a trainer. Peak memory is read from Linux's /proc."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import httpx

from adbandit.core.config import Settings
from adbandit.storage import open_log
from benchmarks.speed import models
from benchmarks.speed.servers import Server, environment, peak_megabytes, serving
from benchmarks.speed.shapes import SHAPES, Shape
from benchmarks.speed.workload import settings
from benchmarks.table import Line

# The trained arm is a third one, so that the ranker keeps the model that it was given.
_ARMS = {
    "arms__thompson__policy": "thompson",
    "arms__thompson__share": 0,
    "arms__trained__learn_from": '["default", "thompson"]',
    "arms__trained__share": 0,
}
_COMMANDS = {"ranker": ["ranker"], "trainer": ["trainer", "--arm", "trained"]}


def measure(folder: Path) -> Iterator[Line]:
    model, config = models.train(), settings(data_dir=folder)
    for shape in SHAPES:
        # New processes each time: one that has grown would hide the next body's needs.
        folder.mkdir()
        models.publish(model, config)
        yield from _costs(shape, config)
        shutil.rmtree(folder)


def _costs(shape: Shape, config: Settings) -> Iterator[Line]:
    body, env = shape.build(config.limits.body_bytes), environment(config.data_dir, **_ARMS)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(
                serving(["adbandit_services", *command, "--port"], env, probe)
            )
            for (name, command), probe in zip(_COMMANDS.items(), ("readyz", "healthz"), strict=True)
            if shape.valid or name == "ranker"
        }
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=120))
        address = f"http://127.0.0.1:{servers['ranker'].port}"

        def post(path: str, content: bytes) -> int:
            status = http.post(address + path, content=content).status_code
            http.post(f"{address}/feedback", content=b"[]")  # answered once all before is stored
            if "trainer" in servers:
                _await_trainer(http, servers["trainer"], config)
            return status

        post("/rank", b'{"candidates":[{"id":"first"}]}')
        before = {name: _start_watching(server) for name, server in servers.items()}
        title = f"`{shape.path}`, {shape.name} ({post(shape.path, body)})"
        for name, (seconds, peak) in before.items():
            server = servers[name]
            yield Line(f"{title}: {name}'s CPU", server.cpu_seconds() - seconds, " s")
            yield Line(
                f"{title}: {name}'s growth", peak_megabytes(server.process.pid) - peak, " MB"
            )


def _await_trainer(http: httpx.Client, trainer: Server, config: Settings) -> None:
    """Until it has read the whole log, and is idle again."""
    with closing(open_log(config)) as log:
        count = sum(map(len, log.bounds().values()))
    read = f'adbandit_trainer_events_total{{arm="trained"}} {float(count)}'
    for _ in range(240):
        seconds = trainer.cpu_seconds()
        time.sleep(0.5)
        idle = trainer.cpu_seconds() - seconds < 0.05
        if idle and read in http.get(f"http://127.0.0.1:{trainer.port}/metrics").text:
            return
    raise SystemExit("the trainer did not finish in two minutes")


def _start_watching(server: Server) -> tuple[float, float]:
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    return server.cpu_seconds(), peak_megabytes(server.process.pid)
