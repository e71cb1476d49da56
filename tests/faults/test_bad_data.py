import json
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from adbandit.core.events import Message
from adbandit.model import snapshot as snapshots
from adbandit.model.snapshot import Snapshot
from adbandit.storage import Publisher
from tests.support.processes import eventually
from tests.support.stores import publish

pytestmark = pytest.mark.release


def model(version):
    return replace(Snapshot.untrained("hybrid-bayes"), version=version, created=float(version))


def brokers(system):
    return system.settings.log.get_secret_value().removeprefix("kafka://")


def test_a_bad_model_is_refused_and_the_last_good_one_serves(system, monkeypatch):
    good = model(2).to_bytes()
    wide = replace(model(3).wide, scales=np.full_like(model(3).wide.scales, np.nan))
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "FORMAT", snapshots.FORMAT + 1)
        newer = model(4).to_bytes()
    flipped = good[:-1] + bytes([good[-1] ^ 1])
    bad = [good[:-9], flipped, replace(model(3), wide=wide).to_bytes(), newer, b""]

    ranker = system.start("ranker")
    with Publisher(system.settings, "default") as publisher:
        publish(publisher, model(1).to_bytes())
        eventually(lambda: ranker.arm()["model_version"] == 1)
        for count, data in enumerate(bad, 1):
            publish(publisher, data)
            eventually(lambda n=count: ranker.metric("adbandit_models_refused_total") == n)
            assert ranker.rank(count)["model_version"] == 1
        assert "non-finite" in ranker.output

        ranker = system.start("ranker")
        assert ranker.rank("restarted")["model_version"] == 1
        publish(publisher, model(7).to_bytes())
        eventually(lambda: ranker.arm()["model_version"] == 7)


def test_a_damaged_checkpoint_is_not_overwritten(embedded):
    with Publisher(embedded.settings, "default") as publisher:
        publish(publisher, model(1).to_bytes())
    serve = embedded.start("serve")
    serve.play("a", 10)
    serve.says("arm default: starting fails")
    assert serve.rank("b")["model_version"] == 1
    assert serve.stop() == 0
    with embedded.registry() as registry:
        assert registry.checkpoint("default") == b"checkpoint 1"


def test_malformed_events_are_set_aside_and_training_goes_on(system):
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("a", 10)
    junk = [b"", b"\xff\xfe", b"[" * 100_000, b'{"type": "decision"}', b'{"format": 99}']
    with system.log() as log:
        log.append([Message("junk", value) for value in junk])
    ranker.play("b", 10)
    ranker.wait_trained(20, 4)
    assert trainer.metric("adbandit_trainer_malformed_events_total") == len(junk)
    kept = system.settings.data_dir / "arms" / "default" / "malformed.jsonl"
    lines = [json.loads(line) for line in kept.read_text().splitlines()]
    assert [line["value"][:20] for line in lines[3:]] == ['{"type": "decision"}', '{"format": 99}']
    assert "format 99" in lines[4]["reason"]


@pytest.mark.servers
@pytest.mark.parametrize("system", ["kafka+redis"], indirect=True)
def test_a_click_meets_its_decision_through_another_ranker_or_the_topic(system):
    first, second = (system.start("ranker", data_dir=system.folder / name) for name in "ab")
    system.start("trainer")
    slates = [first.rank(i) for i in range(20)]
    for slate in slates[:5]:
        second.click(slate)
    second.wait_trained(20, 5)
    topic = f"{system.settings.kafka.topic_prefix}.feedback"
    with closing(KafkaProducer(bootstrap_servers=brokers(system))) as producer:
        producer.send(topic, None, key=b"a tombstone")
        for slate in slates[3:9]:
            click = {"request_id": slate["request_id"], "ad_id": slate["ads"][0]["id"]}
            producer.send(topic, json.dumps(click | {"event": "click"}).encode()).get(30)
    first.wait_trained(20, 9)


def test_clicks_that_are_early_unknown_repeated_or_late_are_told_apart(system):
    system.configure(trainer={"click_window": "5s"})
    ranker, trainer = system.start("ranker"), system.start("trainer")
    only = {"candidates": [{"id": "ad"}]}

    def click(request_id, **more):
        body = {"request_id": request_id, "ad_id": "ad", "event": "click", **more}
        ranker.http.post("/feedback", json=body).raise_for_status()

    def counted(outcome):
        return trainer.metric("adbandit_trainer_join_outcomes_total", outcome=outcome)

    click("never ranked")
    eventually(lambda: counted("unknown") == 1)
    click("early")
    eventually(lambda: counted("unknown") == 2)
    for request_id in ("early", "twice", "late"):
        ranker.rank(request_id, **only)
    click("twice")
    click("twice", timestamp=time.time() + 7200)
    time.sleep(5.5)
    click("late")
    ranker.wait_trained(3, 2)
    eventually(lambda: [counted(kind) for kind in ("early", "duplicate", "late")] == [1, 1, 1])


def expire_everything(system):
    with system.log() as log:
        bounds = log.bounds()
        if system.settings.log is None:
            return log.discard(*(held.stop for held in bounds.values()))
    ends = {}
    for name, held in bounds.items():
        topic, index = name.partition("@")[0].rsplit("-", 1)
        ends[TopicPartition(topic, int(index))] = held.stop
    with closing(KafkaAdminClient(bootstrap_servers=brokers(system))) as admin:
        return admin.delete_records(ends)


def test_offsets_older_than_retention_are_said_counted_and_left_behind(system):
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("a", 50)
    ranker.wait_trained(50, 10)
    assert trainer.stop() == 0
    ranker.play("lost", 50)
    eventually(lambda: len(system.logged()[0]) == 100)
    expire_everything(system)
    ranker.play("b", 50)
    trainer = system.start("trainer")
    trainer.says("ERROR .* 60 events were LOST")
    ranker.wait_trained(100, 20)
    assert trainer.metric("adbandit_trainer_expired_events_total") == 60


def test_an_error_halfway_is_not_saved_and_its_event_is_set_aside(embedded):
    ranker = embedded.start("ranker")
    trainer = embedded.start("trainer", module="tests.faults.poisoned")
    ranker.play("a", 20)
    ranker.rank("bad", candidates=[{"id": "raise"}])
    ranker.play("b", 20)
    ranker.wait_trained(40, 8)
    assert trainer.metric("adbandit_trainer_errors_total") == 1
    kept = embedded.settings.data_dir / "arms" / "default" / "malformed.jsonl"
    assert json.loads(kept.read_text())["reason"] == "it stopped the trainer"


def test_a_large_event_that_kills_the_trainer_does_so_once(embedded):
    ranker = embedded.start("ranker")
    ranker.play("a", 20)
    ranker.rank("bad", candidates=[{"id": "die"}], context={"text": "x" * 300_000})
    ranker.play("b", 20)
    assert embedded.start("trainer", module="tests.faults.poisoned").popen.wait(60) == -9
    embedded.start("trainer", module="tests.faults.poisoned")
    ranker.wait_trained(40, 8)
