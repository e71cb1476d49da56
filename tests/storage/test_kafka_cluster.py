"""The log on three brokers, of which one fails."""

from contextlib import closing, suppress

import pytest
from kafka import KafkaAdminClient

from adbandit.core.config import make_settings
from adbandit.core.errors import Unavailable
from adbandit.storage import open_log
from tests.support import cluster
from tests.support.processes import eventually
from tests.support.servers import need_servers
from tests.support.stores import numbered, values

pytestmark = [pytest.mark.release, pytest.mark.servers]


def once_it_works(call):
    def attempt():
        with suppress(Unavailable):
            return [call()]

    return eventually(attempt)[0]


def test_healthy_partitions_go_on_and_our_own_topics_lose_none(tmp_path, request):
    need_servers()
    brokers = cluster.brokers(tmp_path)
    request.addfinalizer(lambda: cluster.stop(brokers))
    cluster.start(brokers)

    def log_of(prefix):
        kafka = {"topic_prefix": prefix, "partitions": 3}
        log = open_log(make_settings(cluster.addresses(brokers) | {"kafka": kafka}))
        request.addfinalizer(log.close)
        return log

    ours, theirs = log_of("ours"), log_of("theirs")
    with closing(KafkaAdminClient(bootstrap_servers=brokers["kafka-2"].address)) as admin:
        single = {"num_partitions": 3, "replication_factor": 1}
        admin.create_topics({"theirs.events": single, "theirs.feedback": single})
        for log in (ours, theirs):
            once_it_works(lambda log=log: log.append(numbered(100, keys=50)))
        for topic in admin.describe_topics(["ours.events", "ours.feedback"]):
            assert [len(part["replica_nodes"]) for part in topic["partitions"]] == [3, 3, 3]

    brokers["kafka-1"].kill()
    for log in (ours, theirs):
        once_it_works(lambda log=log: log.append(numbered(100, 100, keys=50)))
    assert set(map(int, once_it_works(lambda: values(ours)))) == set(range(200))
    page = once_it_works(lambda: theirs.read({}))
    assert len(page.down) == 2
    assert {int(record.value) for record in page.records} >= set(range(100, 200))
    with pytest.raises(Unavailable):  # an export must not look whole
        values(theirs)

    brokers["kafka-1"].start()
    assert set(map(int, once_it_works(lambda: values(theirs)))) == set(range(200))
