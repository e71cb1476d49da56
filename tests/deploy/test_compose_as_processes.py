"""The compose file's commands, variables and config files, run without containers.

Only addresses and paths are changed: each host becomes loopback, and each port a free one.
Each gets a proxy that does not answer, as Docker would hand on the host's.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
import redis
import yaml
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from tests.support.daemons import (
    ROOT,
    Kafka,
    Postgres,
    Prometheus,
    Redis,
    free_port,
    postgres_program,
)
from tests.support.processes import Process, eventually
from tests.support.servers import need_servers, query

pytestmark = [pytest.mark.slow, pytest.mark.servers]
ARMS = {
    "control": ("wide-deep", "greedy"),
    "hybrid": ("hybrid", "ucb"),
    "default": ("hybrid-bayes", "ucb"),
}


class FlaggedPrometheus(Prometheus):
    flags = ()

    def command(self):
        return [*super().command(), *self.flags]


class Stack(ExitStack):
    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        ports = ("19092", "19093", "9092", "6379", "5432", "8000", "8001", "8002")
        self.ports = {port: free_port() for port in ports}
        proxy = f"http://127.0.0.1:{free_port()}"
        self.proxy = {"http_proxy": proxy, "HTTP_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}

    def local(self, text):
        hosts = "|".join([*self.services, "localhost"])
        text = re.sub(rf"\b({hosts})(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda m: str(self.ports[m[0]]), text)

    def words(self, words):
        programs = {"python": sys.executable, "pg_isready": postgres_program("pg_isready")}
        return [programs.get(word) or self.local(word) for word in words]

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

    def postgres(self):
        service = self.services["postgres"]
        login = {
            key: service["environment"][f"POSTGRES_{key.upper()}"] for key in ("user", "password")
        }
        options = self.words(service["command"][1:])
        self.enter_context(Postgres(self.folder / "postgres", *options, **login))

    def prometheus(self):
        folder = ROOT / "deploy/prometheus"
        config = yaml.safe_load(self.local((folder / "prometheus.yml").read_text()))
        config["rule_files"] = [str(folder / name) for name in config.get("rule_files", [])]
        server = FlaggedPrometheus(self.folder / "prometheus", config)
        server.flags = [flag for flag in self.services["prometheus"]["command"] if "=/" not in flag]
        return self.enter_context(server)

    def adbandit(self, name):
        service, image = self.services[name], (ROOT / "Dockerfile").read_text()
        env = dict(re.findall(r"(ADBANDIT_\w+)=(\S+)", image)) | service.get("environment", {})
        mounts = {"/data": str(self.folder / name)}
        mounts |= {v["target"]: v["source"] for v in service.get("volumes", []) if "bind" in v}
        env = {key: mounts.get(value) or self.local(value) for key, value in env.items()}
        (program,) = json.loads(re.search(r"ENTRYPOINT (.+)", image)[1])
        command = [Path(sys.executable).with_name(program), *self.words(service["command"])]
        process = Process(command, self.proxy | env, self.folder / f"{name}.log", cwd=self.folder)
        self.callback(lambda: print(process.output[-3000:]))
        self.callback(process.kill)
        return process

    def healthy(self, name):
        check = self.words(self.services[name]["healthcheck"]["test"][1:])
        env = os.environ | self.proxy | self.services[name].get("environment", {})
        return subprocess.run(check, env=env, capture_output=True).returncode == 0


def check_kafkas_bound(stack):
    """The topics that adbandit created take the broker's limits."""
    with closing(KafkaAdminClient(bootstrap_servers=stack.local("kafka:9092"))) as admin:
        topics = admin.describe_topics(["adbandit.events", "adbandit.feedback"])
        asked = [ConfigResource("TOPIC", topic["name"]) for topic in topics]
        configs = admin.describe_configs(asked, config_filter="all")["topic"]
    most = 0
    for topic in topics:
        config = configs[topic["name"]]
        kept, segment = (int(config[f"{name}.bytes"]["value"]) for name in ("retention", "segment"))
        assert kept > 0
        most += len(topic["partitions"]) * (kept + segment)
    assert most < 1.7 * 2**30


def check_redis_is_bounded_and_keeps_its_data(stack):
    with redis.Redis("127.0.0.1", stack.ports["6379"], decode_responses=True) as server:
        config, memory = server.config_get("*"), server.info("memory")
    assert (config["save"], config["appendonly"]) == ("", "yes")
    assert (memory["maxmemory"], memory["maxmemory_policy"]) == (2**30, "noeviction")


def check_a_campaign_is_billed(ranker, prometheus):
    fields = {"advertiser": "acme", "bid": 0.5, "bid_per": "impression", "daily_budget": 100}
    ranker.http.put("/campaigns/c", json=fields).raise_for_status()
    request = {"candidates": [{"id": "ad", "campaign": "c"}, {"id": "rival", "bid": 0.01}]}
    eventually(lambda: ranker.http.post("/rank", json=request).json()["ads"][0]["id"] == "ad")
    eventually(lambda: query(prometheus.url, "adbandit_biller_charged_total > 0"))


def check_prometheus_retention(prometheus):
    found = httpx.get(f"{prometheus.url}/api/v1/status/runtimeinfo", timeout=60).json()
    assert found["data"]["storageRetention"] == "2d or 256MiB"


def test_the_stack_plays_the_demo_and_prometheus_sees_every_arm_learn(services, tmp_path):
    need_servers()
    with Stack(services, tmp_path) as stack:
        stack.kafka()
        stack.redis()
        stack.postgres()
        prometheus = stack.prometheus()
        names = ("ranker", "trainer", "biller", "simulator")
        processes = {name: stack.adbandit(name) for name in names}
        for name in ("redis", "postgres", "ranker", "trainer", "biller"):
            eventually(lambda name=name: stack.healthy(name))

        ranker = processes["ranker"]
        eventually(lambda: all(ranker.arm(arm)["trained"]["clicks"] for arm in ARMS), timeout=180)
        assert {a: (ranker.arm(a)["model"], ranker.arm(a)["policy"]) for a in ARMS} == ARMS
        for series in ("adbandit_model_version", "adbandit_trainer_published_models_total"):
            eventually(lambda series=series: len(query(prometheus.url, f"{series} > 0")) == 3)
        eventually(lambda: len(query(prometheus.url, "up == 1")) == 3)
        check_a_campaign_is_billed(ranker, prometheus)
        check_kafkas_bound(stack)
        check_redis_is_bounded_and_keeps_its_data(stack)
        check_prometheus_retention(prometheus)
        for name in reversed(names):
            assert processes[name].stop() == 0
            assert "Traceback" not in processes[name].output
