"""The compose file's commands, variables and config files, run without containers.

Only addresses and paths are changed: each host becomes loopback, and each port a free one.
"""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.support.daemons import ROOT, Kafka, Prometheus, Redis, free_port
from tests.support.processes import Process, eventually
from tests.support.servers import need_servers, query

pytestmark = [pytest.mark.slow, pytest.mark.servers]
ARMS = {
    "control": ("wide-deep", "greedy"),
    "hybrid": ("hybrid", "ucb"),
    "default": ("hybrid-bayes", "ucb"),
}


class Stack(ExitStack):
    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        self.ports = {p: free_port() for p in ("19092", "19093", "9092", "6379", "8000", "8001")}

    def local(self, text):
        hosts = "|".join([*self.services, "localhost"])
        text = re.sub(rf"\b({hosts})(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda m: str(self.ports[m[0]]), text)

    def words(self, words):
        return [sys.executable if word == "python" else self.local(word) for word in words]

    def kafka(self):
        broker = Kafka(self.folder / "kafka")
        # The image turns KAFKA_A_B into the property a.b.
        broker.properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): self.local(value)
            for name, value in self.services["kafka"]["environment"].items()
        } | {"log.dirs": broker.folder / "data"}
        self.enter_context(broker)

    def redis(self):
        options = self.words(self.services["redis"]["command"][1:])
        self.enter_context(Redis(self.folder / "redis", *options))

    def prometheus(self):
        folder = ROOT / "deploy/prometheus"
        config = yaml.safe_load(self.local((folder / "prometheus.yml").read_text()))
        config["rule_files"] = [str(folder / name) for name in config.get("rule_files", [])]
        return self.enter_context(Prometheus(self.folder / "prometheus", config))

    def adbandit(self, name):
        service, image = self.services[name], (ROOT / "Dockerfile").read_text()
        env = dict(re.findall(r"(ADBANDIT_\w+)=(\S+)", image)) | service.get("environment", {})
        mounts = {"/data": str(self.folder / name)}
        mounts |= {v["target"]: v["source"] for v in service.get("volumes", []) if "bind" in v}
        env = {key: mounts.get(value) or self.local(value) for key, value in env.items()}
        (program,) = json.loads(re.search(r"ENTRYPOINT (.+)", image)[1])
        command = [Path(sys.executable).with_name(program), *self.words(service["command"])]
        process = Process(command, env, self.folder / f"{name}.log", cwd=self.folder)
        self.callback(lambda: print(process.output[-3000:]))
        self.callback(process.kill)
        return process

    def healthy(self, name):
        check = self.words(self.services[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, capture_output=True).returncode == 0


def test_the_stack_plays_the_demo_and_prometheus_sees_every_arm_learn(services, tmp_path):
    need_servers()
    with Stack(services, tmp_path) as stack:
        stack.kafka()
        stack.redis()
        prometheus = stack.prometheus()
        processes = {name: stack.adbandit(name) for name in ("ranker", "trainer", "simulator")}
        for name in ("redis", "ranker", "trainer"):
            eventually(lambda name=name: stack.healthy(name))

        ranker = processes["ranker"]
        eventually(lambda: all(ranker.arm(arm)["trained"]["clicks"] for arm in ARMS), timeout=180)
        assert {a: (ranker.arm(a)["model"], ranker.arm(a)["policy"]) for a in ARMS} == ARMS
        for series in ("adbandit_model_version", "adbandit_trainer_published_models_total"):
            eventually(lambda series=series: len(query(prometheus.url, f"{series} > 0")) == 3)
        eventually(lambda: len(query(prometheus.url, "up == 1")) == 2)
        for name in ("simulator", "ranker", "trainer"):
            assert processes[name].stop() == 0
            assert "Traceback" not in processes[name].output
