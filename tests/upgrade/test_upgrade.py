"""What the old release's processes wrote opens whole, seen only through commands and HTTP."""

import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.daemons import ROOT, free_port
from tests.support.processes import System, eventually
from tests.support.servers import back_end
from tests.upgrade.ad_server import ARMS, AdServer, counts_in, predictions, wait_equal
from tests.upgrade.release import Release

# The embedded case is marked `servers` too, so that REQUIRE_SERVERS does not let it skip.
pytestmark = [pytest.mark.slow, pytest.mark.servers]
SMALL = {"hash_bits": 12, "hidden": [8], "replay_rows": 500}
SETTINGS = {
    "arms": {"control": SMALL | {"model": "wide-deep", "policy": "greedy"}, "new": SMALL},
    "storage": {"versions": 100},
}


@pytest.mark.parametrize("kind", ["embedded", "kafka+redis"])
def test_a_system_goes_on_after_an_upgrade(kind, old_source, tmp_path):
    with back_end(kind) as stores, closing(System(tmp_path, **SETTINGS, **stores)) as system:
        old, new = (Release(source, system) for source in (old_source, ROOT))
        caller = AdServer()
        left = run_the_old_release(old, caller)
        if stores:
            leave_events_in_the_outbox(old, caller)

        ranker = new.start("ranker")
        check_models_and_report_are_as_left(new, ranker, left)
        trainer = new.start("trainer")
        caller.wait_counted(ranker)  # with what the old trainer never read, and the outbox
        check_late_clicks_and_new_traffic_count_once(ranker, caller)
        check_the_old_clients(old, ranker, caller)
        check_the_export(new, caller, left)
        check_the_pin_holds_until_it_is_lifted(new, ranker, left)
        check_rollback_to_an_old_version(new, ranker, caller, left)
        for process in (ranker, trainer):
            assert process.stop() == 0
            assert "Traceback" not in process.output


def run_the_old_release(old, caller):
    """Leaves several versions, a pin behind the newest, open click windows and unread events."""
    ranker, trainer = old.start("ranker"), old.start("trainer")
    priced = {"request_id": "r", "ad_id": "a", "event": "click", "price": 1}
    assert ranker.http.post("/feedback", json=priced).status_code == 422  # only later code takes it

    caller.play(ranker, 60)
    caller.wait_counted(ranker)
    early = {arm: newest(ranker, arm) for arm in ARMS}
    early_predictions = {arm: predictions(ranker, arm, early[arm]) for arm in ARMS}
    old.run("models", "pin", "--arm=control")
    caller.play(ranker, 60)
    caller.wait_counted(ranker)
    serving = {"control": early["control"], "new": newest(ranker, "new")}
    served = {arm: predictions(ranker, arm, serving[arm]) for arm in ARMS}
    assert served["new"] != pytest.approx(early_predictions["new"])
    assert trainer.stop() == 0
    counts = caller.counts()

    caller.play(ranker, 20)
    assert ranker.stop() == 0
    return SimpleNamespace(
        early=early,
        early_predictions=early_predictions,
        serving=serving,
        predictions=served,
        counts=counts,
        models=old.models(),
        events=old.export(),
    )


def leave_events_in_the_outbox(old, caller):
    ranker = old.start("ranker", log=f"kafka://127.0.0.1:{free_port()}")
    caller.play(ranker, 20)
    eventually(lambda: ranker.metric("adbandit_outbox_events") >= 20 + 5)
    ranker.kill()


def check_models_and_report_are_as_left(new, ranker, left):
    for arm in ARMS:
        assert predictions(ranker, arm, left.serving[arm]) == pytest.approx(left.predictions[arm])
    assert holds(new.models(), left.models)
    assert counts_in(new.report()) == left.counts


def check_late_clicks_and_new_traffic_count_once(ranker, caller):
    for slate in caller.slates[::6]:  # half of these were clicked before the upgrade too
        caller.click(ranker, slate)
    caller.play(ranker, 60)
    caller.wait_counted(ranker)


def check_the_old_clients(old, ranker, caller):
    used = json.loads(old.python(Path(__file__).with_name("use_clients.py"), ranker.url))
    assert used.keys() == {"Client", "AsyncClient"}
    for user, result in used.items():
        assert result["arms"] == list(ARMS)
        bid, size, event = result["refusals"]
        assert bid.startswith("InvalidRequest") and "bid" in bid
        assert size.startswith("RequestTooLarge")
        assert event.startswith("InvalidRequest") and "event" in event
        caller.shown(slate := result["slate"], user)
        caller.clicked[slate["request_id"]] = slate
    caller.wait_counted(ranker)


def check_the_export(new, caller, left):
    def key(event):
        return event["type"], event["request_id"], event["time"]

    events = {key(event): event for event in new.export()}
    assert len(left.events) >= 120 + 30
    assert all(holds(events[key(event)], event) for event in left.events)
    logged = {(kind, request_id) for kind, request_id, _ in events}
    assert {("decision", slate["request_id"]) for slate in caller.slates} <= logged
    assert {request_id for kind, request_id in logged if kind == "feedback"} == set(caller.clicked)


def check_the_pin_holds_until_it_is_lifted(new, ranker, left):
    models = new.models()
    for arm in ARMS:
        before = left.models[arm]["versions"]
        assert holds(models[arm]["versions"][: len(before)], before)
    pin = left.serving["control"]
    assert (models["control"]["pinned"], models["control"]["serving"]) == (True, pin)
    assert predictions(ranker, "control", pin) == pytest.approx(left.predictions["control"])
    new.run("models", "unpin", "--arm=control")
    wait_equal(lambda: ranker.arm("control")["model_version"], newest(ranker, "control"))


def check_rollback_to_an_old_version(new, ranker, caller, left):
    version, last = left.early["new"], newest(ranker, "new")
    new.run("models", "rollback", version, "--arm=new")
    assert predictions(ranker, "new", version) == pytest.approx(left.early_predictions["new"])
    eventually(lambda: arm_report(ranker, "new")["rolled_back"] > 0)
    caller.play(ranker, 20)
    eventually(lambda: ranker.arm("new")["model_version"] > last)
    wait_equal(lambda: counts_in(ranker.http.get("/status").json()["experiment"]), caller.counts())
    assert counts_in(new.report()) == caller.counts()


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
