"""What the largest bodies cost a ranker. It reads peak memory from /proc, so it needs Linux."""

import re
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.speed import models
from benchmarks.speed.servers import Server, environment, serving
from benchmarks.speed.shapes import SHAPES, Shape
from benchmarks.speed.workload import settings
from benchmarks.table import Line

_ARMS = {"arms__thompson__policy": "thompson", "arms__thompson__share": 0}


def measure(folder: Path) -> Iterator[Line]:
    folder.mkdir()
    config = settings(data_dir=folder)
    models.publish(models.train(), config)
    for shape in SHAPES:
        # A new worker each time: one that has grown would hide the next body's needs.
        command = ["adbandit_services", "ranker", "--port"]
        with serving(command, environment(folder, **_ARMS)) as server:
            yield from _cost(server, shape, shape.build(config.limits.body_bytes))


def _cost(server: Server, shape: Shape, body: bytes) -> Iterator[Line]:
    with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as http:
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
        seconds, peak = server.cpu_seconds(), _peak_megabytes(server)
        status = http.post(shape.path, content=body, timeout=120).status_code
        # Feedback is answered only once all earlier events are stored.
        http.post("/feedback", content=b"[]", timeout=120)
    name = f"`{shape.path}`, {shape.name} ({status})"
    yield Line(f"{name}: CPU", server.cpu_seconds() - seconds, " s")
    yield Line(f"{name}: growth of peak memory", _peak_megabytes(server) - peak, " MB")


def _peak_megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024 / 1e6
