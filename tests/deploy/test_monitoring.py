"""The Grafana dashboard and the alert rules, against Prometheus itself."""

import json
import math
import re
import shutil
import subprocess
from contextlib import closing

import pytest
import yaml

from tests.support.daemons import ROOT, Prometheus
from tests.support.processes import System, eventually
from tests.support.servers import query

pytestmark = [
    pytest.mark.servers,
    pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed"),
]
RULES = ROOT / "deploy/prometheus"
ALERTS = yaml.safe_load((RULES / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/grafana/provisioning/dashboards/adbandit.json").read_text())[
    "panels"
]


def promtool(*args, text=None):
    done = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_every_alert_has_a_runbook_and_fires_only_on_its_fault():
    tests = yaml.safe_load((RULES / "alerts.test.yml").read_text())["tests"]
    assert [test["name"] for test in tests] == [alert["alert"] for alert in ALERTS]
    assert all(alert["annotations"]["runbook"] for alert in ALERTS)
    promtool("test", "rules", RULES / "alerts.test.yml")


@pytest.mark.slow
def test_every_panel_has_data_and_every_alert_reads_real_series(tmp_path):
    small = {"model": "blr", "hash_bits": 12}
    arms = {"control": small | {"policy": "greedy"}, "new": small}
    with closing(System(tmp_path, arms=arms, random_share=0.2)) as system:
        system.configure(trainer={"click_window": "5s"})
        processes = {job: system.start(job) for job in ("ranker", "trainer")}
        processes["biller"] = system.start("biller", "--port=0")
        keys = ["rate=100", "ctr=0.1", "cvr=0.4", "sale_delay=1s", "ads=100", "dismiss_rate=0.02"]
        world = ["--world=marketplace", *(f"--set={key}" for key in keys)]
        traffic = system.start("traffic", "--url", processes["ranker"].url, *world)
        jobs = [
            {"job_name": job, "static_configs": [{"targets": [one.url.removeprefix("http://")]}]}
            for job, one in processes.items()
        ]
        config = {"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}
        with Prometheus(tmp_path / "prometheus", config) as prometheus:

            def has_data(expression):
                found = query(prometheus.url, expression.replace("$__rate_interval", "5m"))
                return any(math.isfinite(float(series["value"][1])) for series in found)

            wanted = [target["expr"] for panel in PANELS for target in panel.get("targets", [])]
            wanted += re.findall(r"adbandit_\w+(?:\{.*?\})?", " ".join(a["expr"] for a in ALERTS))
            for expression in wanted:
                print(expression)
                eventually(lambda e=expression: has_data(e.replace('"5.."', '"2.."')), timeout=180)
        traffic.kill()
        for process in processes.values():
            promtool("check", "metrics", text=process.http.get("/metrics").text)
    rows = [panel["title"] for panel in PANELS if panel["type"] == "row"]
    assert rows == ["Service", "Learning", "Experiment", "Campaigns"]
