import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.processes import alive, eventually

pytestmark = pytest.mark.slow


def play_until_signal(ranker, how):
    """Returns the answered requests in order, and the acknowledged clicks."""
    answered, acknowledged = [], set()

    def play(name):
        with suppress(httpx.TransportError):
            for i in itertools.count():
                slate = ranker.rank(f"{name}-{i}")
                answered.append(slate["request_id"])
                # Clicks end early: each flushes the decisions before it, which would hide a loss.
                if (name == "a" and i < 50) and ranker.click(slate).status_code == 202:
                    acknowledged.add(slate["request_id"])

    ranker.arm()
    with ThreadPoolExecutor(2) as pool:
        players = [pool.submit(play, name) for name in "ab"]
        eventually(lambda: len(acknowledged) == 50)
        time.sleep(1)
        ranker.stop(how)
        for player in players:
            player.result()
    return answered, acknowledged


def after_restart(system):
    restarted = system.start("ranker")
    restarted.click(restarted.rank("last"))
    eventually(lambda: "last" in system.logged()[1])  # the outbox keeps the order
    assert restarted.stop() == 0
    return system.logged()


def test_decisions_reach_the_disk_unasked_so_a_kill_spares_them(system):
    ranker = system.start("ranker")
    ranker.rank("r1")
    eventually(lambda: "r1" in system.logged()[0])
    ranker.kill()
    assert "r1" in after_restart(system)[0]


def test_a_kill_under_load_loses_only_the_last_decisions(system):
    answered, acknowledged = play_until_signal(system.start("ranker"), signal.SIGKILL)
    decisions, clicks = after_restart(system)
    assert decisions >= clicks >= acknowledged
    for name in "ab":
        kept = [request in decisions for request in answered if request.startswith(name)]
        assert kept == sorted(kept, reverse=True)


def test_a_kill_right_after_the_acknowledgement_loses_no_feedback(system):
    ranker = system.start("ranker")
    assert ranker.click(ranker.rank("r1")).status_code == 202
    ranker.kill()
    assert after_restart(system) == ({"r1", "last"}, {"r1", "last"})


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_loses_nothing(system, workers):
    ranker = system.start("ranker", "--workers", workers)
    answered, acknowledged = play_until_signal(ranker, signal.SIGTERM)
    assert ranker.popen.returncode == 0
    assert system.logged() == (set(answered), acknowledged)


def test_serve_restarts_a_child_that_dies(system):
    serve = system.start("serve")
    serve.play("a", 20)
    serve.wait_trained(20, 4)
    for command in ("trainer", "ranker"):
        (child,) = serve.children(command)
        child.kill()
        serve.says(f"the {command} was killed by signal 9, and is restarted")
    serve.play("b", 20)
    serve.wait_trained(40, 8)
    assert serve.metric("adbandit_http_requests_total", path="/rank") == 40


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_serve_leaves_no_process_behind(embedded, how):
    serve = embedded.start("serve", "--workers", 2)
    serve.play("a", 10)
    serve.says("training, with")
    children = serve.popen.children(recursive=True)
    assert serve.stop(how) == (-9 if how == signal.SIGKILL else 0)
    eventually(lambda: not any(map(alive, children)))
    assert (len(children), len(embedded.logged()[0])) == (3, 10)
    assert "Traceback" not in serve.output
