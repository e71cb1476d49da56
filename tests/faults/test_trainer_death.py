import random
import shutil
import signal
import time
from dataclasses import asdict, replace

import numpy as np
import pytest

from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import LeaseHeld, Publisher
from tests.support.processes import CANDIDATES, SMALL_ARMS, eventually

pytestmark = pytest.mark.release
REQUESTS = 2400


def fill_log(system):
    """Clicks come up to 300 requests late, and some events twice. Returns the number of clicks."""
    rng, now, timed = random.Random(1), [time.time()], []
    ranker = Ranker(system.settings, clock=lambda: now[0], seed=0)
    clicks = 0
    for i in range(REQUESTS):
        now[0] += 0.1
        body = {"request_id": i, "context": {"age": rng.randrange(80)}, "candidates": CANDIDATES}
        response, message = ranker.rank(body)
        timed.append((i, message))
        if rng.random() < 0.2:
            clicks += 1
            click = {"request_id": i, "ad_id": response.ads[0].id, "event": "click"}
            timed.append((i + rng.randrange(300), *ranker.feedback(click)))
        if rng.random() < 0.05:
            timed.append((i + 300 + rng.randrange(300), timed[-1][1]))
    with system.log() as log:
        log.append([message for _, message in sorted(timed, key=lambda pair: pair[0])])
    return clicks


def newest(registry, arm):
    versions = registry.catalog(arm).versions
    return versions[-1] if versions else None


def finish(system, registry, arm):
    """Train to the end of the log, and return the last model without its number and date."""
    trainer = system.start("trainer", "--arm", arm, module="tests.faults.small_pages")
    read, lag = "adbandit_trainer_last_read_timestamp_seconds", "adbandit_trainer_lag_events"
    # The lag also reads 0 for a moment after a lease is lost.
    eventually(lambda: newest(registry, arm), timeout=300)
    eventually(lambda: newest(registry, arm).trained.impressions >= REQUESTS, timeout=300)
    eventually(lambda: trainer.metric(read) and not trainer.metric(lag))
    assert trainer.stop() == 0
    data = registry.snapshot(arm, newest(registry, arm).version)
    return replace(Snapshot.from_bytes(data), version=0, created=0.0, learnt_until=None)


def test_twenty_kills_and_empty_disks_change_neither_counts_nor_weights(system):
    # The twin learns the same traffic unbroken. Publishing after each page makes batches alike.
    twin = SMALL_ARMS["default"] | {"share": 0, "learn_from": "default"}
    system.configure(arms={"twin": twin}, trainer={"publish_every": "0.001ms", "lease": "2s"})
    clicks, rng, data = fill_log(system), random.Random(2), system.settings.data_dir
    system.env["MOST_PAGES"] = "4"  # so that the log outlasts the kills
    with system.registry() as registry:
        for kill in range(1, 21):
            before = newest(registry, "default")
            trainer = system.start("trainer", "--arm", "default", module="tests.faults.small_pages")
            eventually(lambda before=before: newest(registry, "default") != before)
            time.sleep(rng.uniform(0, 0.1))
            trainer.kill()
            if kill % 5 == 0:
                shutil.rmtree(data if system.settings.registry else data / "arms")
        assert newest(registry, "default").trained.impressions < REQUESTS
        del system.env["MOST_PAGES"]
        broken, unbroken = finish(system, registry, "default"), finish(system, registry, "twin")
    assert (broken.trained.impressions, broken.trained.clicks) == (REQUESTS, clicks)
    np.testing.assert_equal(asdict(broken), asdict(unbroken))


def test_a_standby_takes_over_and_the_stale_trainer_publishes_nothing(system):
    """The first trainer is frozen past its lease, as by a long pause, and then thawed."""
    ranker, first = system.start("ranker"), system.start("trainer")
    ranker.play("a", 50)
    unclicked = ranker.rank("clicked-later")
    ranker.wait_trained(51, 10)
    elsewhere = {"data_dir": system.folder / "elsewhere"} if system.settings.registry else {}
    second = system.start("trainer", **elsewhere)
    second.says("standby")
    with pytest.raises(LeaseHeld, match=f"process {first.popen.pid} "):
        Publisher(system.settings, "default").__enter__()

    first.freeze()
    ranker.play("b", 50)
    ranker.click(unclicked)
    version = ranker.wait_trained(101, 21)
    first.popen.send_signal(signal.SIGCONT)
    first.says("standby")
    assert ranker.arm()["model_version"] == version
    assert [p.metric("adbandit_trainer_active") for p in (first, second)] == [0, 1]

    second.kill()
    ranker.play("c", 50)
    assert ranker.wait_trained(151, 31) > version


def test_a_restart_on_the_same_disk_does_not_wait_for_the_lease(system):
    system.configure(trainer={"lease": "1h"})
    first = system.start("trainer")
    first.says("training, with")
    first.kill()
    second = system.start("trainer")
    second.says("training, with")
    assert "standby" not in second.output


def test_a_long_pause_loses_nothing_and_shows_as_lag(system):
    """There is no consumer group, so no poll interval: only the lease runs out."""
    system.configure(trainer={"lease": "1s"})
    system.env["PAGE_SECONDS"] = "0.1"  # or the lag could be gone between two looks
    ranker = system.start("ranker")
    trainer = system.start("trainer", module="tests.faults.small_pages")
    ranker.play("a", 50)
    ranker.wait_trained(50, 10)
    trainer.freeze()
    ranker.play("b", 500)
    time.sleep(12 if system.settings.log else 2)  # past the lease, and every timeout of Kafka's
    trainer.popen.send_signal(signal.SIGCONT)
    eventually(lambda: trainer.metric("adbandit_trainer_lag_events") > 0)
    ranker.wait_trained(550, 110)
