"""Starting the servers under test on loopback, and stopping them again."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.speed.workload import HIDDEN


class Server(NamedTuple):
    port: int
    process: psutil.Process
    ready_seconds: float

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """From Linux's clock of each process. `cpu_times` counts in steps of 10 ms."""
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self.family())


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024 / 1e6


def environment(data_dir: Path, **settings: object) -> dict[str, str]:
    values = {"data_dir": data_dir, "arms__default__hidden": HIDDEN, "trainer__port": 0} | settings
    inherited = {key: value for key, value in os.environ.items() if "ADBANDIT_" not in key}
    return inherited | {f"ADBANDIT_{key.upper()}": str(value) for key, value in values.items()}


@contextmanager
def running(arguments: list[str], env: Mapping[str, str] | None = None) -> Iterator[psutil.Popen]:
    process = psutil.Popen([sys.executable, "-m", *arguments], env=env, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def serving(
    arguments: list[str], env: Mapping[str, str] | None = None, route: str = "readyz"
) -> Iterator[Server]:
    """The port is added as the last argument."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start = time.perf_counter()
    with running([*arguments, str(port)], env) as process:
        while not _ready(port, route):
            if process.poll() is not None or time.perf_counter() - start > 120:
                raise SystemExit(f"python -m {' '.join(arguments)} {port} did not start")
            time.sleep(0.02)
        yield Server(port, process, time.perf_counter() - start)


def _ready(port: int, route: str) -> bool:
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
            connection.sendall(f"GET /{route} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
            return connection.recv(64).startswith(b"HTTP/1.1 200")
    except OSError:
        return False
