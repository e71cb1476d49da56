import itertools

import pytest

from tests.support.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.servers]


def test_down_at_start(embedded, own_kafka):
    system = embedded
    system.configure(log=own_kafka.url)
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("before", 50)
    assert ranker.http.get("/readyz").status_code == 200
    eventually(lambda: ranker.metric("adbandit_outbox_events") == 60)
    ranker.says("sending events to Kafka .* fails")
    own_kafka.start()
    ranker.wait_trained(50, 10)
    eventually(lambda: ranker.metric("adbandit_outbox_events") == 0)
    assert ranker.metric("adbandit_events_dropped_total") == 0
    assert "Traceback" not in ranker.output + trainer.output


def test_past_the_outbox_bound_drops_are_counted_and_feedback_is_refused(embedded, own_kafka):
    system = embedded
    system.configure(log=own_kafka.url, storage={"outbox_bytes": "100KB"})
    ranker, sent = system.start("ranker"), itertools.count()
    eventually(lambda: ranker.rank(next(sent), context={"pad": "x" * 5000}) and dropped(ranker))
    refused = ranker.click(ranker.rank(next(sent)))
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert "outbox is full" in refused.text
    kept = next(sent) - dropped(ranker)
    assert (system.settings.data_dir / "outbox.db").stat().st_size < 200_000

    # What the outbox holds also outlives the process.
    assert ranker.stop() == 0
    own_kafka.start()
    ranker = system.start("ranker")
    eventually(lambda: ranker.metric("adbandit_events_forwarded_total") >= kept)
    with system.log() as log:  # a slow run has also logged sums of offers
        stored = sum(map(len, log.bounds().values()))
    assert ranker.metric("adbandit_events_forwarded_total") == stored
    assert len(system.logged()[0]) == kept
    assert ranker.click(ranker.rank("after")).status_code == 202


def dropped(ranker):
    return ranker.metric("adbandit_events_dropped_total")
