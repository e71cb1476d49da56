"""Running `adbandit` commands as real processes, and talking to them as an ad server would."""

import itertools
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from adbandit.core import events
from adbandit.core.config import load_settings
from adbandit.storage import open_log, open_registry, replay

CANDIDATES = [{"id": f"ad-{i}", "features": {"topic": f"topic-{i % 2}"}} for i in range(4)]
SMALL_ARMS = {"default": {"hash_bits": 12, "hidden": [8], "replay_rows": 500}}
START_SECONDS = 300  # a first start compiles, and shares the cores with other tests' processes


def eventually(check, timeout=180):
    """The first true result of `check`. The timeout is far beyond need: it tests no speed."""
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still not so after {timeout} s"
        time.sleep(min(0.005 + waited / 10, 0.25))  # asking takes CPU from what is awaited
    return result


def variables(values, prefix="ADBANDIT_"):
    """Nested settings as environment variables."""
    flat = {}
    for key, value in values.items():
        name = f"{prefix}{key.upper()}"
        flat |= variables(value, f"{name}__") if isinstance(value, dict) else {name: str(value)}
    return flat


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """One command. If it listens, it has an `http` client for its port."""

    def __init__(self, command, env, output, cwd=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ADBANDIT_")}
        self._output, self._http = output, None
        with output.open("a") as file:
            self.popen = psutil.Popen(
                command, env=inherited | env, stdout=file, stderr=subprocess.STDOUT, cwd=cwd
            )

    @property
    def output(self):
        return self._output.read_text()

    def says(self, pattern):
        """Wait for it in the output."""

        def found():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, f"it ended without saying {pattern!r}:\n{self.output}"
            return match

        return eventually(found)

    @cached_property
    def url(self):
        """A ranker's comes once it answers, so that no test's own timeout meets its start."""
        ranker, url = self.says(r"(serve: |ranker: )?listening on (\S+:\d+)\n").groups()
        if ranker:
            with suppress(httpx.NetworkError):  # it has ended, as the test will find
                httpx.get(f"{url}/healthz", timeout=START_SECONDS, verify=False, trust_env=False)
        return url

    @property
    def http(self):
        self._http = self._http or httpx.Client(base_url=self.url, timeout=60)
        return self._http

    def rank(self, request_id, **fields):
        body = {"request_id": request_id, "candidates": CANDIDATES, **fields}
        return self.http.post("/rank", json=body).raise_for_status().json()

    def click(self, slate):
        body = {"request_id": slate["request_id"], "ad_id": slate["ads"][0]["id"]}
        return self.http.post("/feedback", json={**body, "event": "click"})

    def play(self, name, count, **fields):
        """`count` requests, with a click on every fifth."""
        for i in range(count):
            slate = self.rank(f"{name}-{i}", **fields)
            if i % 5 == 0:
                assert self.click(slate).status_code == 202

    def arm(self, name="default"):
        return self.http.get("/status").json()["arms"][name]

    def wait_trained(self, impressions, clicks, arm="default", conversions=0):
        """Wait until the serving model has learnt exactly this much. Returns its version."""
        wanted = {"impressions": impressions, "clicks": clicks, "conversions": conversions}
        with suppress(AssertionError):
            eventually(lambda: self.arm(arm)["trained"] == wanted)
        status = self.arm(arm)
        assert status["trained"] == wanted, f"{status} has not learnt {wanted}"
        return status["model_version"]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def children(self, command):
        return [c for c in self.popen.children() if alive(c) and command in c.cmdline()]

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return self.popen.wait(60)

    def freeze(self):
        """SIGSTOP, but not inside a write to the embedded registry, which would block it."""
        database = Path(self.popen.environ()["ADBANDIT_DATA_DIR"], "models.db")
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            self.popen.suspend()
            eventually(lambda: self.popen.status() == psutil.STATUS_STOPPED)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [*self.popen.children(recursive=True), self.popen][::-1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.popen.wait()
        if self._http:
            self._http.close()


class System:
    """Processes that share settings. Closing it kills them, and prints what they said."""

    def __init__(self, folder, **values):
        self.folder = folder
        self.env = variables({"data_dir": folder / "data", "port": 0, "random_share": 0})
        self.configure(trainer={"port": 0, "publish_every": "1s", "lease": "5s"})
        self.configure(limits={"queue_time": "1m"})  # a stall of the machine is no overload
        self.configure(**values)
        self.processes = []
        self.quiet = False
        self._numbers = itertools.count()

    def configure(self, **values):
        """For the processes that start from now on."""
        self.env |= variables(values)

    @property
    def settings(self):
        return load_settings(environ=self.env)

    def start(self, *args, module="adbandit_services", prefix=(), **values):
        output = self.folder / f"{next(self._numbers)}.log"
        command = [*prefix, sys.executable, "-m", module, *map(str, args)]
        self.processes.append(Process(command, self.env | variables(values), output))
        return self.processes[-1]

    def log(self):
        return closing(open_log(self.settings))

    def registry(self):
        return closing(open_registry(self.settings))

    def logged(self):
        """The request ids of the log's decisions, and those of its feedback."""
        with self.log() as log:
            found = [events.decode(record) for page in replay(log) for record in page.records]
        return tuple(
            {event.request_id for event in found if isinstance(event, kind)}
            for kind in (events.DecisionEvent, events.FeedbackEvent)
        )

    def close(self):
        for process in self.processes:
            process.kill()
            if not self.quiet:
                print(f"--- {' '.join(process.popen.args[2:])}\n{process.output[-4000:]}")
