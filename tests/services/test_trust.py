"""Verdicts and safe publishing, through real processes and the command line."""

import json
import math
from dataclasses import replace

import pytest

from adbandit.model.features import Example
from adbandit.model.snapshot import Snapshot
from adbandit.storage import Publisher
from adbandit.training.pipeline import Pipeline
from tests.support.loop import teach
from tests.support.processes import CANDIDATES, SMALL_ARMS, eventually

pytestmark = pytest.mark.slow
HELD = "adbandit_trainer_held_models_total"


def command(system, *args, fails=False):
    process = system.start(*args)
    assert bool(process.popen.wait(120)) == fails, process.output
    return process.output


def reported(ranker, arm="default"):
    return ranker.http.get("/status").json()["experiment"]["arms"][arm]


def ctr(ranker, **fields):
    return ranker.rank("look", shadow=True, candidates=CANDIDATES[:1], **fields)["ads"][0]["ctr"]


def spoil(system, damage):
    """Alter the checkpoint, as a fault in the trainer would."""
    with Publisher(system.settings, "default") as publisher:
        pipeline = publisher.restore(
            lambda data: Pipeline.restore(data, "default", system.settings)
        )
        damage(pipeline.learner)
        publisher.save(pipeline.checkpoint())


def test_rollback_pin_and_unpin_reach_every_ranker_and_the_trainer(system):
    system.configure(storage={"versions": 100})
    rankers, trainer = [system.start("ranker"), system.start("ranker")], system.start("trainer")
    ranker = rankers[0]

    def all_serve(version):
        eventually(lambda: {one.arm()["model_version"] for one in rankers} == {version})

    ranker.play("a", 200)
    good, before = ranker.wait_trained(200, 40), ctr(ranker)
    for i in range(300):
        ranker.click(ranker.rank(f"fraud-{i}", candidates=CANDIDATES[:1]))
    bad = ranker.wait_trained(500, 340)
    assert ctr(ranker) > 2 * before

    command(system, "models", "rollback", good)
    all_serve(good)
    ranker.play("b", 10)
    assert ranker.wait_trained(210, 42) > bad
    assert ctr(ranker) == pytest.approx(before, abs=0.1)
    eventually(lambda: reported(ranker)["rolled_back"] == 300)
    assert f"held back: rolled back to version {good}" in command(system, "models", "list")

    command(system, "models", "pin", good)
    all_serve(good)
    trainer.kill()
    system.start("trainer")
    ranker.play("c", 10)
    eventually(lambda: reported(ranker)["versions"][-1]["trained"]["impressions"] == 220)
    all_serve(good)
    assert ranker.metric("adbandit_model_pinned") == 1
    command(system, "models", "unpin")
    all_serve(ranker.wait_trained(220, 44))
    eventually(lambda: reported(ranker)["impressions"] == 520)


def test_bad_versions_are_held_back_with_their_reasons(system):
    system.configure(random_share=0.5, arms={"default": {"model": "hybrid"}})
    ranker, trainer = system.start("ranker"), system.start("trainer")
    trainer.says("training, with")  # of a backlog it would keep barely enough for the check
    ranker.play("a", 600)
    eventually(lambda: reported(ranker)["impressions"] == 600)
    trainer.stop()
    good = json.loads(command(system, "models", "list", "--json"))["arms"]["default"]["serving"]

    def mislead(learner):
        rows = [Example({}, ad["id"], ad["features"], True) for ad in CANDIDATES] * 1000
        teach(learner, rows)

    spoil(system, mislead)
    ranker.play("misled", 20)
    trainer = system.start("trainer")
    eventually(lambda: trainer.metric(HELD, cause="miscalibrated"))
    assert ranker.arm()["model_version"] == good
    trainer.stop()
    assert "held back: badly calibrated" in command(system, "models", "list")

    with Publisher(system.settings, "default") as publisher:
        snapshot = Snapshot.from_bytes(publisher.registry.snapshot("default", good))
        wide = replace(snapshot.wide, means=snapshot.wide.means * math.inf)
        broken = replace(snapshot, version=publisher.next_version(), wide=wide)
        publisher.save(publisher.restore(bytes), broken, "its weights have overflowed")
    assert "cannot serve" in command(system, "models", "pin", broken.version, fails=True)

    command(system, "models", "rollback", good)
    system.start("trainer")
    ranker.play("b", 20)
    eventually(lambda: ranker.arm()["model_version"] > good)


def test_silence_raises_the_alarm_and_a_new_arm_starts_from_the_spared_model(system):
    server = system.start("serve")
    server.play("a", 500)
    server.wait_trained(500, 100)
    before = ctr(server)
    for i in range(1500):
        server.rank(f"unheard-{i}")
    eventually(lambda: server.metric("adbandit_trainer_feedback_silent") == 1)
    eventually(lambda: reported(server)["set_aside"] > 1350)
    assert "No click has arrived since" in command(system, "report")
    server.stop()

    system.configure(arms={"heir": SMALL_ARMS["default"] | {"start_from": "default"}})
    server = system.start("serve")
    eventually(lambda: server.arm("heir")["model_version"] == 1)
    assert ctr(server, arm="heir") == pytest.approx(ctr(server, arm="default"), rel=0.02)
    assert ctr(server, arm="heir") > 0.5 * before
    server.play("b", 10)
    eventually(lambda: server.metric("adbandit_trainer_feedback_silent") == 0)
