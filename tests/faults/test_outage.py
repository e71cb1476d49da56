"""A store that is gone for long, dead or frozen. `make outage-run` makes it 15 minutes."""

import os
import time

import pytest

from tests.support.processes import eventually

pytestmark = [pytest.mark.release, pytest.mark.servers]
SECONDS = float(os.environ.get("OUTAGE_SECONDS", "20"))


def footprint(process):
    return process.popen.num_threads(), process.popen.num_fds()


@pytest.mark.parametrize("how", ["kill", "freeze"])
@pytest.mark.parametrize("store", ["kafka", "redis"])
def test_threads_and_files_stay_flat_and_all_catches_up(embedded, request, store, how):
    server = request.getfixturevalue(f"own_{store}")
    if store == "kafka":
        server.start()
    embedded.configure(**{"log" if store == "kafka" else "registry": server.url})
    processes = ranker, trainer = embedded.start("ranker"), embedded.start("trainer")
    ranker.play("before", 50)
    ranker.wait_trained(50, 10)
    before = [footprint(process) for process in processes]
    most = [(0, 0)] * len(processes)
    settled = time.monotonic() + 15  # a call that is under way retries for ten seconds

    getattr(server, how)()
    until, rounds = time.monotonic() + SECONDS, 0
    while time.monotonic() < until:
        ranker.play(f"during-{rounds}", 5)
        rounds += 1
        for i, (threads, files) in enumerate(map(footprint, processes)):
            # kafka-python keeps each refused socket until that call gives up.
            retrying = (store, how) == ("kafka", "kill") and time.monotonic() < settled
            most[i] = max(most[i][0], threads), max(most[i][1], files - 32 * retrying)
        time.sleep(0.5)
    print(f"\n{how} {store}: threads and files of ranker and trainer {before}, at most {most}")
    for (threads, files), (most_threads, most_files) in zip(before, most, strict=True):
        assert most_threads <= threads + 2
        assert most_files <= files + 8
    if store == "kafka":
        sums = SECONDS / 2 + 2  # of offers, which are logged at most every two seconds
        eventually(lambda: 0 <= ranker.metric("adbandit_outbox_events") - 6 * rounds <= sums)
        eventually(lambda: 'adbandit_trainer_lag_events{arm="default"} NaN' in metrics(trainer))

    server.start() if how == "kill" else server.thaw()
    ranker.wait_trained(50 + 5 * rounds, 10 + rounds)
    assert ranker.metric("adbandit_events_dropped_total") == 0
    assert "Traceback" not in ranker.output + trainer.output
    embedded.quiet = True


def metrics(process):
    return process.http.get("/metrics").text
