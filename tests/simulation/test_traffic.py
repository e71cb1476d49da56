import re
import signal
import socket
import time
from contextlib import closing

import numpy as np
import pytest

from adbandit import Client
from adbandit.core import events
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.simulation.worlds import load_world
from adbandit.storage import replay
from adbandit_services.simulator.live import wait_until_ready
from adbandit_services.simulator.traffic import Plan, run_traffic
from tests.support.daemons import free_port
from tests.support.processes import System, eventually

KEY = "a-key-for-this-test"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    arms = {"a": {"model": "blr"}, "b": {"model": "blr"}}
    with closing(System(tmp_path_factory.mktemp("traffic"), api_key=KEY, arms=arms)) as system:
        system.url = system.start("ranker").url
        yield system


def logged(system, since, decisions):
    """The decisions by request id and the feedback, once the ranker has written them."""

    def read():
        with system.log() as log:
            found = [events.decode(record) for page in replay(log) for record in page.records]
        found = [event for event in found if event.time >= since]
        ranked = {e.request_id: e for e in found if isinstance(e, events.DecisionEvent)}
        told = [e for e in found if isinstance(e, events.FeedbackEvent)]
        return len(ranked) == decisions and (ranked, told)

    return eventually(read)


def test_late_clicks_are_sent_late_and_none_is_lost_at_the_end(system, capsys):
    world = load_world("demo", users=99, ctr=0.5, late_share=1, click_delay=0.3, dismiss_rate=0)
    since, checks = time.time(), []  # the first check comes just before the first request
    board = run_traffic(
        system.url, KEY, Plan(world, requests=300), lambda: checks.append(time.time())
    )
    ranked, clicks = logged(system, since, 300)
    assert len(clicks) == sum(arm.clicks for arm in board.arms.values()) > 50
    order = sorted(decision.time for decision in ranked.values())
    between = np.diff(np.searchsorted(order, [(ranked[c.request_id].time, c.time) for c in clicks]))
    assert np.median(between) > 20  # requests that were ranked before the click came
    assert order[-1] - checks[0] > 0.9  # and no faster than the world's 300 a second
    assert re.search(r"Random +Oracle[\s\S]* a .*%[\s\S]* b .*%", capsys.readouterr().out)


def test_a_log_is_replayed_over_http_and_begun_again_when_it_ends(system, tmp_path):
    (tmp_path / "log.csv").write_text("ad_id,click\n" + "x,1\ny,0\n" * 15)
    since, world = time.time(), load_world("logged", data=tmp_path / "log.csv")
    board = run_traffic(system.url, KEY, Plan(world, rate=1000, requests=100))
    matched = sum(arm.impressions for arm in board.arms.values())
    ranked, clicks = logged(system, since, matched)
    assert 30 < matched < 70
    assert {c.request_id for c in clicks} == {i for i, d in ranked.items() if d.ads[0].id == "x"}


def test_a_wrong_key_is_an_error_at_once(system):
    with pytest.raises(AdbanditError, match="401"):
        run_traffic(system.url, "wrong", Plan(load_world("demo", users=9)))


def test_patience_runs_out_only_for_a_ranker_that_cannot_be_reached(monkeypatch, caplog):
    monkeypatch.setattr("adbandit.client.clients._SECONDS_TO_WAIT", 0.1)
    checks = []
    with socket.create_server(("127.0.0.1", 0)) as listener:  # a ranker that is still starting

        def check():
            checks.append(None)
            if len(checks) == 3:
                listener.close()

        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with client, pytest.raises(Unavailable, match=r"gave up .* cannot reach"):
            wait_until_ready(client, 0, check)
    assert caplog.text.count("its first start after an install compiles") == 1


@pytest.mark.slow
def test_the_command_waits_for_a_ranker_and_outlives_it(tmp_path):
    port = free_port()
    with closing(System(tmp_path, api_key=KEY, port=port)) as system:
        url = f"http://127.0.0.1:{port}"
        traffic = system.start("traffic", "--url", url, "--forever", "--rate", 20)
        traffic.says("waiting for the ranker")
        ranker = system.start("ranker")
        traffic.says("requests; CTR: default")
        ranker.stop()
        traffic.says("ranking by bid")
        system.start("ranker").says("ready to answer")
        traffic.says("fallback")
        assert traffic.stop(signal.SIGTERM) == 0
        assert re.search(r"Oracle[\s\S]*default .*%[\s\S]*fallback .*%", traffic.output)
