import re
import subprocess
from pathlib import Path
from urllib.request import proxy_bypass_environment

import pytest
import yaml

from adbandit.core.config import load_settings
from adbandit_services.cli import demo
from tests.support.daemons import ROOT
from tests.support.servers import need_servers

DOCKERFILE = (ROOT / "Dockerfile").read_text()


@pytest.mark.servers
def test_compose_binds_to_localhost_and_checks_and_keeps_what_it_runs(services):
    kept = {"kafka", "redis", "postgres", "ranker", "trainer", "prometheus", "grafana"}
    assert services.keys() == kept | {"biller", "simulator"}
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", [])} == {"127.0.0.1"}
    for name in kept:
        volumes = services[name]["volumes"]
        assert services[name]["healthcheck"]["test"]
        assert any(volume["type"] == "volume" for volume in volumes)
        assert all(Path(v["source"]).exists() for v in volumes if v["type"] == "bind")


@pytest.mark.servers
def test_compose_bounds_its_logs_and_its_traffic(services):
    for service in services.values():
        assert service["logging"]["options"] == {"max-size": "10m", "max-file": "2"}
    simulator = services["simulator"]
    assert (simulator["command"][-2:], simulator["restart"]) == (["--duration", "1h"], "on-failure")
    settings = load_settings(ROOT / "deploy/adbandit.toml", {})
    assert settings.trainer.publish_every >= 60
    assert settings.storage.outbox_bytes <= 256 * 2**20


@pytest.mark.servers
def test_calls_between_containers_and_wgets_checks_pass_by_a_proxy(services):
    for caller, host in [("simulator", "ranker:8000"), ("grafana", "prometheus:9090")]:
        for name in ("no_proxy", "NO_PROXY"):  # Docker sets both, unless the file does
            assert proxy_bypass_environment(host, {"no": services[caller]["environment"][name]})
    for name in ("prometheus", "grafana"):
        assert services[name]["healthcheck"]["test"][1:4] == ["wget", "-Y", "off"]


@pytest.mark.servers
def test_grafana_asks_the_prometheus_of_compose(services):
    file = ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml"
    (source,) = yaml.safe_load(file.read_text())["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


@pytest.mark.servers
def test_prometheus_accepts_its_configuration():
    need_servers()
    command = ["promtool", "check", "config", ROOT / "deploy/prometheus/prometheus.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_compose_runs_the_demos_arms():
    arms = load_settings(ROOT / "deploy/adbandit.toml", {}).arms
    wanted = {name: (model, policy) for name, (model, policy, _) in demo.ARMS.items()}
    assert {name: (arm.model, arm.policy) for name, arm in arms.items()} == wanted


def test_the_image_is_given_the_files_it_copies_and_does_not_run_as_root():
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for name in ("pyproject.toml", "constraints.txt", "README.md", "shared", "services"):
        assert name in allowed
        assert (ROOT / name).exists()
    _, build, final = DOCKERFILE.split("FROM ")
    assert "pip install" in build
    assert re.search(r"^USER [1-9]\d*$", final, re.MULTILINE)
