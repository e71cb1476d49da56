import time
from contextlib import closing

import pytest

from adbandit.core.events import Message
from tests.support.browser import chromium
from tests.support.experiment import Experiment
from tests.support.processes import System, eventually

ARMS = {"control": {"policy": "passthrough"}, "new": {"policy": "random"}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def system(tmp_path_factory):
    """`adbandit serve`, which has read a log in which the arm `new` is clearly better."""
    test = Experiment(ARMS, random_share=0.2)
    test.pipelines.clear()
    test.clock.now = time.time() - 300
    test.play(3000)
    arms = {name: {"model": "blr", "hash_bits": 12} | arm for name, arm in ARMS.items()}
    values = {"arms": arms, "random_share": 0.2, "trainer": {"click_window": "5s"}}
    with closing(System(tmp_path_factory.mktemp("system"), **values)) as system:
        with system.log() as log:
            log.append([Message("key", record.value) for record in test.records])
        system.server = server = system.start("serve")
        eventually(lambda: server.http.get("/status").json()["experiment"]["outcome"] == "decided")
        eventually(lambda: all(server.arm(name)["model_version"] for name in ARMS))
        yield system
