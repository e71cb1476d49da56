"""Servers that allow only what the manual lists."""

import re
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from adbandit.core.errors import Unavailable
from adbandit.storage import Publisher
from tests.support.daemons import ROOT, Kafka, Redis, free_port
from tests.support.processes import SMALL_ARMS, System, eventually
from tests.support.servers import need_servers, new_database
from tests.support.stores import numbered, publish

pytestmark = [pytest.mark.slow, pytest.mark.servers]
MANUAL = (ROOT / "docs/deploy.md").read_text()
USERS = ("ranker", "trainer", "biller", "retract", "creator")


def allow(admin, user, topic, operation):
    resource = ResourcePattern(ResourceType.TOPIC, f"adbandit.{topic}")
    rule = ACL(f"User:{user}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)
    assert not admin.create_acls([rule])["failed"]


@pytest.fixture
def kafka(tmp_path):
    need_servers()
    broker, address = Kafka(tmp_path / "kafka"), f"127.0.0.1:{free_port()}"
    logins = " ".join(f'user_{user}="secret"' for user in USERS)
    broker.properties["listeners"] += f",SASL_PLAINTEXT://{address}"
    broker.properties |= {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
        ),
        "super.users": "User:ANONYMOUS",  # on the listener that the product is not given
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {logins};"
        ),
    }
    with broker, closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        for user in USERS[:-1]:
            row = re.search(rf"^\| `{user}`.*?\| ([\w, ]+) \| (\w+) \|$", MANUAL, re.MULTILINE)
            for topic, operations in zip(("events", "feedback"), row.groups(), strict=True):
                for operation in operations.split(", "):
                    allow(admin, user, topic, operation.upper())
        for topic in ("events", "feedback"):
            allow(admin, "creator", topic, "CREATE")
            allow(admin, "creator", topic, "READ")
        yield f"kafka://{address}"


@pytest.fixture
def redis(tmp_path):
    rules = re.search(r"ACL SETUSER adbandit (.*?)```", MANUAL, re.DOTALL)[1].split()
    with Redis(tmp_path / "redis", "--user", "default", "off", "--user", "me", *rules) as server:
        yield f"redis://me:PASSWORD@127.0.0.1:{server.port}/3"


@pytest.fixture
def database():
    with new_database() as url:
        yield url


def check_a_capped_campaign_is_served_and_billed(system, ranker):
    biller = system.start("biller", "--port=0", kafka={"username": "biller"})
    fields = {"advertiser": "acme", "bid": 1, "cap": {"impressions": 1, "per": "1h"}}
    ranker.http.put("/campaigns/c", json=fields).raise_for_status()
    request = {"user_id": "u", "candidates": [{"id": "capped", "campaign": "c"}]}
    eventually(lambda: ranker.rank("first", **request)["ads"])
    assert not ranker.rank("second", **request)["ads"]
    eventually(lambda: ranker.http.get("/campaigns/c").json()["impressions"] == 1)
    assert "fails" not in biller.output


def test_the_listed_acls_and_commands_are_enough(kafka, redis, database, tmp_path):
    with closing(System(tmp_path, arms=SMALL_ARMS, log=kafka, registry=redis)) as system:
        system.configure(database=database, kafka={"sasl_mechanism": "PLAIN", "password": "secret"})
        system.configure(kafka={"username": "ranker"})
        with system.log() as log, pytest.raises(Unavailable, match="TopicAuthorizationFailed"):
            log.bounds()
        system.configure(kafka={"username": "creator"})
        with system.log() as log:
            assert log.bounds()
        ranker = system.start("ranker", kafka={"username": "ranker"})
        system.configure(kafka={"username": "trainer"})
        trainer = system.start("trainer")
        ranker.play("a", 50)
        ranker.wait_trained(50, 10)
        for command in (["models", "pin"], ["report"], ["export"]):
            assert system.start(*command).popen.wait(60) == 0
        retract = system.start("retract", "--since", "2020-01-01", kafka={"username": "retract"})
        assert retract.popen.wait(60) == 0, retract.output
        trainer.says(r"published version \d+ \(0 impressions, 0 clicks")
        check_a_capped_campaign_is_served_and_billed(system, ranker)
        assert "fails" not in ranker.output + trainer.output
        with system.log() as log, pytest.raises(Unavailable, match="TopicAuthorizationFailed"):
            log.append(numbered(1))

        with Publisher(system.settings, "other") as publisher:  # a model that goes in parts
            version = publish(publisher, large := b"x" * 2**27)
            assert publisher.registry.snapshot("other", version) == large
