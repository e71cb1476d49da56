"""The stores that a system of format 1 left open whole, seen only through commands and HTTP.

The old ranker and trainer left several versions of two arms, with `control` pinned behind its
newest. The log ends with events that the trainer never read, among them late and repeated clicks
on impressions in its checkpoint. With Kafka, a killed ranker also left events in its outbox.
"""

import json
from contextlib import ExitStack, closing

import pytest
import redis

from tests.support.daemons import Kafka, Redis
from tests.support.processes import System, eventually
from tests.support.servers import need_servers
from tests.upgrade.ad_server import ARMS, AdServer, counts_in, predictions, wait_equal
from tests.upgrade.stored import unpack

pytestmark = pytest.mark.slow
SMALL = {"hash_bits": 10, "hidden": [8], "replay_rows": 500}
SETTINGS = {
    "arms": {"control": SMALL | {"model": "wide-deep", "policy": "greedy"}, "new": SMALL},
    "storage": {"versions": 100, "retention": "36500d"},
}


@pytest.mark.parametrize("kind", ["embedded", pytest.param("servers", marks=pytest.mark.servers)])
def test_a_system_goes_on_after_an_upgrade(kind, tmp_path):
    left = unpack(f"{kind}-1", tmp_path)
    caller = AdServer(**left.caller)
    with ExitStack() as stack:
        stores = start_servers(stack, tmp_path, left) if kind == "servers" else {}
        system = stack.enter_context(closing(System(tmp_path, **SETTINGS, **stores)))
        ranker = system.start("ranker")
        check_models_and_report_are_as_left(system, ranker, left)
        trainer = system.start("trainer")
        caller.wait_counted(ranker)  # with what the old trainer never read, and the outbox
        caller.play(ranker, 60)
        caller.wait_counted(ranker)
        check_the_export(system, caller, left)
        check_the_pin_holds_until_it_is_lifted(system, ranker, left)
        check_rollback_to_an_old_version(system, ranker, caller, left)
        for process in (ranker, trainer):
            assert process.stop() == 0
            assert "Traceback" not in process.output


def start_servers(stack, folder, left):
    """A broker on the sample's own files, since a checkpoint knows its topics by their ids."""
    need_servers()
    broker = Kafka(folder / "kafka")
    broker.cluster, broker.format_options = left.kafka_cluster, ["--ignore-formatted"]
    log, registry = (stack.enter_context(one).url for one in (broker, Redis(folder / "redis")))
    with redis.Redis.from_url(registry) as client:
        for number, key in enumerate(left.redis):
            client.set(key, (folder / "redis" / str(number)).read_bytes())
    return {"log": log, "registry": registry}


def run(system, *args):
    process = system.start(*args)
    assert process.popen.wait(120) == 0, process.output
    return process.output


def models_of(system):
    return json.loads(run(system, "models", "list", "--json"))["arms"]


def reported_counts(system):
    return counts_in(json.loads(run(system, "report", "--json")))


def check_models_and_report_are_as_left(system, ranker, left):
    reported = reported_counts(system)
    for arm in ARMS:
        assert predictions(ranker, arm, left.serving[arm]) == pytest.approx(left.predictions[arm])
        assert reported[arm] == pytest.approx(left.counts[arm], rel=1e-4)
    assert holds(models_of(system), left.models)


def check_the_export(system, caller, left):
    def key(event):
        return event["type"], event["request_id"], event["time"]

    lines = [line for line in run(system, "export").splitlines() if line.startswith("{")]
    events = {key(event): event for event in map(json.loads, lines)}
    assert len(left.events) >= 120 + 30
    assert all(holds(events[key(event)], event) for event in left.events)
    logged = {(kind, request_id) for kind, request_id, _ in events}
    assert {("decision", slate["request_id"]) for slate in caller.slates} <= logged
    assert {request_id for kind, request_id in logged if kind == "feedback"} == caller.clicked


def check_the_pin_holds_until_it_is_lifted(system, ranker, left):
    models = models_of(system)
    for arm in ARMS:
        before = left.models[arm]["versions"]
        assert holds(models[arm]["versions"][: len(before)], before)
    pin = left.serving["control"]
    assert (models["control"]["pinned"], models["control"]["serving"]) == (True, pin)
    assert predictions(ranker, "control", pin) == pytest.approx(left.predictions["control"])
    run(system, "models", "unpin", "--arm=control")
    wait_equal(lambda: ranker.arm("control")["model_version"], newest(ranker, "control"))


def check_rollback_to_an_old_version(system, ranker, caller, left):
    version, last = left.early["new"], newest(ranker, "new")
    run(system, "models", "rollback", version, "--arm=new")
    assert predictions(ranker, "new", version) == pytest.approx(left.early_predictions["new"])
    eventually(lambda: arm_report(ranker, "new")["rolled_back"] > 0)
    caller.play(ranker, 20)
    eventually(lambda: ranker.arm("new")["model_version"] > last)
    wait_equal(lambda: counts_in(ranker.http.get("/status").json()["experiment"]), caller.counts())
    assert reported_counts(system) == caller.counts()


def arm_report(ranker, arm):
    return ranker.http.get("/status").json()["experiment"]["arms"][arm]


def newest(ranker, arm):
    return arm_report(ranker, arm)["versions"][-1]["version"]


def holds(new, old):
    """Whether they are equal, but for keys that a later release has added."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
