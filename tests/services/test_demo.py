import re
import signal
import socket
from contextlib import closing

import httpx
import pytest

from tests.support.processes import START_SECONDS, System, alive, eventually


@pytest.fixture
def system(tmp_path):
    (tmp_path / "temp").mkdir()
    with closing(System(tmp_path)) as system, socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # it refuses every call, so the demo must not use it
        system.env |= {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}
        system.env["TMPDIR"] = str(tmp_path / "temp")
        yield system


def start(system, seconds):
    demo = system.start("demo", "--duration", seconds)
    url = demo.says(r"Watch at (\S+)/ ")[1]
    return demo, url, demo.popen.children(recursive=True)


def rows(output):
    found = re.findall(r"(\w+) +([\d,]+) +\S+% +(\S+)% +(\S+)% +(\S+)% +(\d+)", output)
    return {arm: [float(cell.replace(",", "")) for cell in cells] for arm, *cells in found}


@pytest.mark.slow
def test_ctrl_c_gives_the_result_so_far_and_leaves_nothing_behind(system):
    demo, url, children = start(system, "10m")

    def published():
        arms = httpx.get(f"{url}/status", timeout=START_SECONDS, trust_env=False).json()["arms"]
        return all(arm["model_version"] for arm in arms.values())

    eventually(published)
    assert demo.stop(signal.SIGINT) == 0
    assert set(rows(demo.output)) == {"control", "hybrid", "default"}
    assert len(children) == 2
    assert not any(map(alive, children))
    assert not list((system.folder / "temp").glob("adbandit-*"))
    assert not (system.folder / "data").exists()  # the user's own settings were left alone


@pytest.mark.slow
def test_it_ends_by_itself_with_the_default_arm_between_random_and_oracle(system):
    demo, _, children = start(system, 45)
    assert demo.popen.wait(START_SECONDS + 60) == 0
    _, expected, random, oracle, version = rows(demo.output)["default"]
    assert version > 0
    assert random < expected < oracle
    assert re.search(r"(?s)From the clicks alone.*What to try next", demo.output)
    assert "\x1b" not in demo.output
    assert not any(map(alive, children))


@pytest.mark.slow
def test_a_service_that_dies_ends_the_demo_with_a_reason(system):
    demo, _, children = start(system, "10m")
    eventually(lambda: demo.children("trainer"))[0].kill()
    assert demo.popen.wait(90) == 1
    assert "the trainer has stopped" in demo.output
    assert not any(map(alive, children))


@pytest.mark.slow
def test_with_campaigns_it_ends_with_bills_that_are_within_the_budgets(system):
    demo = system.start("demo", "--campaigns", "--duration", 20)
    assert demo.popen.wait(START_SECONDS + 60) == 0
    rows = re.findall(r"(simulated-\d+|all 40) +([\d,.]+) +([\d,.]+) +\d+%", demo.output)
    amounts = [[float(cell.replace(",", "")) for cell in cells] for _, *cells in rows]
    assert len(rows) == 11 and amounts[-1][1] > 0
    assert all(billed <= budget for budget, billed in amounts)
