import socket
import time

import httpx
import pytest

from tests.support.processes import CANDIDATES, SMALL_ARMS, eventually


@pytest.mark.slow
def test_serve_learns_from_its_traffic_and_then_publishes_nothing(system):
    system.configure(trainer={"publish_every": "200ms"})
    serve = system.start("serve", "--workers", 2)
    serve.play("a", 50)
    version = serve.wait_trained(50, 10)
    for _ in range(30):  # a new connection each, which either worker may take
        body = {"candidates": CANDIDATES, "shadow": True}
        httpx.post(f"{serve.url}/rank", json=body, verify=False, trust_env=False, timeout=60)
    time.sleep(1)
    assert serve.rank("b", shadow=True)["model_version"] == version
    eventually(lambda: serve.metric("adbandit_http_requests_total", path="/rank") == 81)
    assert serve.metric("adbandit_trainer_events_total") == 60
    assert serve.stop() == 0
    assert "ranker: ready to answer" in serve.output


@pytest.mark.slow
def test_a_trainer_takes_only_its_arm_and_saves_on_sigterm(system):
    arms = {"other": SMALL_ARMS["default"]}
    system.configure(arms=arms, trainer={"publish_every": "1h"}, api_key="key")
    ranker, trainer = system.start("ranker"), system.start("trainer", "--arm", "other")
    assert trainer.http.get("/metrics").status_code == 401
    for process in (ranker, trainer):
        process.http.headers["authorization"] = "Bearer key"
    ranker.play("a", 10, arm="default")
    ranker.play("b", 10, arm="other")
    ranker.wait_trained(10, 2, arm="other")  # long before publish_every
    ranker.play("c", 5, arm="other")
    eventually(lambda: trainer.metric("adbandit_trainer_events_total") == 30)
    assert trainer.stop() == 0
    ranker.wait_trained(15, 3, arm="other")
    assert ranker.arm("default")["model_version"] == 0


@pytest.mark.slow
def test_serve_stops_with_the_reason_when_the_trainer_cannot_start(system):
    serve = system.start("serve")
    serve.play("a", 5)
    serve.wait_trained(5, 1)
    serve.stop()
    serve = system.start("serve", arms={"default": {"hidden": [9]}})
    assert serve.popen.wait(90) == 1
    assert "arms.default.hidden is [9], but the arm has been trained with [8]" in serve.output


def refusal(process):
    assert process.popen.wait(60) == 1
    (line,) = process.output.splitlines()
    return line


def test_a_port_in_use_is_one_clear_line(system):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal(system.start("serve", "--port", port))
    assert line == f"adbandit: cannot listen on 127.0.0.1:{port}: Address already in use"


def test_an_unknown_arm_is_one_clear_line(system):
    line = refusal(system.start("trainer", "--arm", "nope"))
    assert line == "adbandit: there is no arm nope; the arms are default"
