"""A broker that throttles its producers."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import KafkaProducer

from adbandit.core.config import make_settings
from adbandit.core.errors import Unavailable
from adbandit.core.events import Message
from adbandit.storage import open_log
from adbandit.storage.outbox import Outbox
from tests.support.daemons import KAFKA_LIBS, Kafka
from tests.support.servers import need_servers
from tests.support.stores import values

pytestmark = [pytest.mark.servers, pytest.mark.release]
SENDERS, EACH = 6, 2000


@pytest.fixture
def acknowledged(monkeypatch):
    """The values that the broker was heard to acknowledge."""
    heard, send = [], KafkaProducer.send

    def watched(producer, topic, value, *more):
        return send(producer, topic, value, *more).add_callback(lambda _: heard.append(value))

    monkeypatch.setattr(KafkaProducer, "send", watched)
    return heard


def test_under_a_quota_what_was_acknowledged_stays_sent_and_the_cause_is_named(
    tmp_path, acknowledged
):
    need_servers()
    with Kafka(tmp_path / "kafka") as broker:
        settings = make_settings(
            {"log": broker.url, "data_dir": tmp_path, "kafka": {"partitions": 6}}
        )
        tool = ["java", "-cp", f"{KAFKA_LIBS}/*", "kafka.admin.ConfigCommand"]
        quota = ["--alter", "--add-config", "producer_byte_rate=524288", "--client", "adbandit"]
        subprocess.run([*tool, "--bootstrap-server", broker.address, *quota], check=True)

        def send(number):
            errors = []
            outbox = Outbox(tmp_path / f"{number}.db", 2**30)
            with closing(outbox), closing(open_log(settings)) as log:
                outbox.append([Message(f"{i}", b"%d %1500d" % (number, i)) for i in range(EACH)])
                while outbox.waiting() and len(errors) < 20:
                    try:
                        outbox.forward(log)
                    except Unavailable as error:
                        errors.append(str(error))
            return errors

        with closing(open_log(settings)) as log, ThreadPoolExecutor(SENDERS) as pool:
            log.bounds()
            errors = [error for own in pool.map(send, range(SENDERS)) for error in own]
            stored = values(log)
    # A batch that times out on its way may be stored unheard, so the log itself may hold repeats.
    assert len(set(stored)) == SENDERS * EACH
    assert Counter(acknowledged) == Counter(set(stored))
    assert errors and all("throttles writes" in error for error in errors)
