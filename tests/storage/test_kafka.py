import json
import logging
import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.errors import KafkaTimeoutError, RequestTimedOutError, SaslAuthenticationFailedError

from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.errors import AdbanditError
from adbandit.core.events import Message
from adbandit.storage import open_log
from adbandit.storage.kafka_clients import Clients
from adbandit.storage.opening import open_existing_log
from tests.support.processes import eventually
from tests.support.servers import back_end
from tests.support.stores import numbered, values

pytestmark = pytest.mark.servers


@pytest.fixture
def settings(tmp_path):
    with back_end("kafka+redis") as stores:
        yield make_settings({"data_dir": tmp_path, **stores})


@pytest.fixture
def brokers(settings):
    return settings.log.get_secret_value().removeprefix("kafka://")


@pytest.fixture
def admin(brokers):
    with closing(KafkaAdminClient(bootstrap_servers=brokers)) as admin:
        yield admin


def test_missing_topics_are_created(log, admin, settings):
    log.bounds()
    names = [f"{settings.kafka.topic_prefix}.{topic}" for topic in ("events", "feedback")]
    assert [len(topic["partitions"]) for topic in admin.describe_topics(names)] == [3, 3]


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_an_ad_server_writes_feedback_to_its_topic(log, settings, brokers, codec):
    log.bounds()
    click = {"request_id": "r1" * 100, "ad_id": "a", "event": "click"}
    with closing(KafkaProducer(bootstrap_servers=brokers, compression_type=codec)) as producer:
        producer.send(f"{settings.kafka.topic_prefix}.feedback", json.dumps(click).encode()).get(30)
    (record,) = log.read({}).records
    event = events.decode(record)
    assert (event.request_id, event.event, event.time) == ("r1" * 100, "click", record.time)


def test_a_writer_with_a_wrong_clock_gets_the_broker_s_time(log, settings, brokers):
    log.bounds()
    with closing(KafkaProducer(bootstrap_servers=brokers)) as producer:
        producer.send(f"{settings.kafka.topic_prefix}.feedback", b"{}", timestamp_ms=1).get(30)
    assert log.read({}).records[0].time == pytest.approx(time.time(), abs=600)


def test_only_committed_transactions_are_read(log, settings, brokers):
    log.bounds()
    topic = f"{settings.kafka.topic_prefix}.feedback"
    with closing(KafkaProducer(bootstrap_servers=brokers, transactional_id=topic)) as producer:
        producer.init_transactions()
        for value, end in [
            (b"no", producer.abort_transaction),
            (b"1", producer.commit_transaction),
        ]:
            producer.begin_transaction()
            producer.send(topic, value, partition=0).get(30)
            end()
    eventually(lambda: sum(map(len, log.bounds().values())) == 4)
    page = log.read({})
    assert ([record.value for record in page.records], page.behind) == ([b"1"], frozenset())


def test_a_reader_is_told_what_retention_took(log, admin, settings):
    log.append(numbered(10, keys=1))
    page = log.read({}, limit=2)
    topic, index = page.records[0].partition.partition("@")[0].rsplit("-", 1)
    admin.delete_records({TopicPartition(topic, int(index)): 7})
    page = log.read(page.offsets)
    assert (page.expired, [record.offset for record in page.records]) == (5, [7, 8, 9])


def test_a_topic_made_anew_is_read_from_its_start(log, admin, settings):
    log.append(numbered(5, keys=1))
    offsets = log.read({}).offsets
    topic = f"{settings.kafka.topic_prefix}.events"
    admin.delete_topics([topic])
    eventually(lambda: topic not in admin.list_topics())
    with closing(open_log(settings)) as writer:
        writer.append(numbered(8, keys=1))
    assert len(values(log, offsets)) == 8


def test_added_partitions_are_read(log, admin, settings, brokers):
    offsets = log.read({}).offsets
    topic = f"{settings.kafka.topic_prefix}.feedback"
    admin.create_partitions({topic: 4})
    eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 4)
    with closing(KafkaProducer(bootstrap_servers=brokers)) as producer:
        producer.send(topic, b"new", partition=3).get(30)
    assert values(log, offsets) == [b"new"]


def test_an_oversized_event_loses_its_candidates_and_blocks_nothing(log):
    filler = "x" * 9_000_000
    sent = [{"ads": 1, "candidates": filler}, {"ads": filler}, {"ads": 3}]
    assert log.append([Message("key", json.dumps(event).encode()) for event in sent]) == 1
    assert sorted(json.loads(value)["ads"] for value in values(log)) == [1, 3]


def test_an_event_over_an_existing_topic_s_limit_is_set_aside_alone(log, admin, settings):
    shape = {"num_partitions": 1, "configs": {"max.message.bytes": "20000"}}
    admin.create_topics({f"{settings.kafka.topic_prefix}.events": shape})
    eventually(lambda: f"{settings.kafka.topic_prefix}.events" in admin.list_topics())
    large = json.dumps({"ads": "x" * 30_000}).encode()
    # Together the small ones are over the limit too.
    small = [Message("key", b"%d" % i + b" " * 1000) for i in range(60)]
    assert log.append([*small[:30], Message("key", large), *small[30:]]) == 1
    assert log.append([Message("key", b"60")]) == 0
    assert {int(value) for value in values(log)} == set(range(61))
    assert json.loads((settings.data_dir / "too-large.jsonl").read_bytes()) == json.loads(large)


def test_lag_counts_what_waits_behind_an_open_transaction(log, settings, brokers):
    log.bounds()
    topic = f"{settings.kafka.topic_prefix}.feedback"
    with closing(KafkaProducer(bootstrap_servers=brokers, transactional_id=topic)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for _ in range(3):
            producer.send(topic, b"open", partition=0).get(30)
        page = log.read({})
        assert (page.records, page.lag) == ([], 3)
        producer.commit_transaction()
    eventually(lambda: len(values(log)) == 3)


def test_a_reader_with_a_mistyped_prefix_creates_nothing_and_names_the_topic(settings, admin):
    topic = f"{settings.kafka.topic_prefix}.events"
    with closing(open_existing_log(settings)) as log, pytest.raises(AdbanditError, match=topic):
        log.bounds()
    assert not [name for name in admin.list_topics() if settings.kafka.topic_prefix in name]


def test_a_last_try_that_the_deadline_cuts_short_does_not_hide_the_cause():
    clients, start = Clients(make_settings({"log": "kafka://127.0.0.1:1"})), time.monotonic()
    for fault in (SaslAuthenticationFailedError("wrong"), RequestTimedOutError("timed out")):
        logging.getLogger("kafka.net.manager").warning("Bootstrap connection %s: %s", 0, fault)
    assert "Authentication" in clients.explain(KafkaTimeoutError(), start)
    assert "KafkaTimeoutError" in clients.explain(KafkaTimeoutError(), time.monotonic())


@pytest.mark.parametrize("topic", ["events", "feedback"])
def test_a_compacted_topic_is_refused(log, admin, settings, topic):
    name = f"{settings.kafka.topic_prefix}.{topic}"
    shape = {"num_partitions": 1, "replication_factor": 1, "configs": {"cleanup.policy": "compact"}}
    admin.create_topics({name: shape})
    admin.wait_for_topics([name], 30_000)
    for use in (log.bounds, lambda: log.append(numbered(1))):
        with pytest.raises(AdbanditError, match=f"{name} has cleanup.policy=compact"):
            use()
