"""Reaching Kafka: connection options, the two topics, and their partitions."""

import logging
import time
from contextlib import suppress
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import TopicAlreadyExistsError, UnknownTopicOrPartitionError, for_code
from kafka.protocol.consumer import IsolationLevel

from adbandit.config import Settings

TIMEOUT_MS = 10_000
MAX_MESSAGE_BYTES = 8 * 2**20


class _LastFault(logging.Handler):
    """For a wrong password or certificate kafka-python raises a timeout, and logs the cause."""

    message, when = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            self.message, self.when = str(record.args[1]), time.monotonic()


_LAST_FAULT = _LastFault()
logging.getLogger("kafka.net.manager").addHandler(_LAST_FAULT)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        assert settings.log is not None
        self.brokers = settings.log.get_secret_value().removeprefix("kafka://").rstrip("/")
        self.events_topic = f"{settings.kafka.topic_prefix}.events"
        self._topics = [self.events_topic, f"{settings.kafka.topic_prefix}.feedback"]
        self._settings = settings
        self._admin: KafkaAdminClient | None = None

    def options(self) -> dict[str, Any]:
        """What every client is built with."""
        kafka = self._settings.kafka
        transport = "SSL" if kafka.tls else "PLAINTEXT"
        return {
            "bootstrap_servers": self.brokers.split(","),
            "client_id": "adbandit",
            "bootstrap_timeout_ms": 3000,
            "request_timeout_ms": TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": f"SASL_{transport}" if kafka.sasl_mechanism else transport,
            "ssl_cafile": kafka.ca_file and str(kafka.ca_file),
            "ssl_certfile": kafka.cert_file and str(kafka.cert_file),
            "ssl_keyfile": kafka.key_file and str(kafka.key_file),
            "sasl_mechanism": kafka.sasl_mechanism,
            "sasl_plain_username": kafka.username,
            "sasl_plain_password": kafka.password and kafka.password.get_secret_value(),
        }

    def partitions(self) -> dict[str, TopicPartition]:
        """By name, which includes the topic's id. Creates a topic that is missing."""
        topics = self._client().describe_topics(self._topics)
        unknown = UnknownTopicOrPartitionError.errno
        if missing := [topic["name"] for topic in topics if topic["error_code"] == unknown]:
            self._create(missing)
            topics = self._client().describe_topics(self._topics)
        found = {}
        for topic in sorted(topics, key=lambda topic: topic["name"]):
            if topic["error_code"]:
                raise for_code(topic["error_code"])(topic["name"])
            for index in sorted(part["partition_index"] for part in topic["partitions"]):
                name = f"{topic['name']}-{index}@{str(topic.get('topic_id'))[:8]}"
                found[name] = TopicPartition(topic["name"], index)
        return found

    def bounds(self, partitions: dict[str, TopicPartition]) -> dict[str, range]:
        first, last = (
            self._client().list_partition_offsets(
                dict.fromkeys(partitions.values(), end), IsolationLevel.READ_COMMITTED, TIMEOUT_MS
            )
            for end in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
        return {name: range(first[p].offset, last[p].offset) for name, p in partitions.items()}

    def explain(self, error: Exception, since: float) -> str:
        """`since` is the monotonic time at which the failed call began."""
        cause = str(error)
        if _LAST_FAULT.when >= since:
            cause = _LAST_FAULT.message
            if "disconnected" in cause:
                cause += " (a broker hangs up when authentication fails, or if it expects TLS)"
        return f"cannot use Kafka at {self.brokers}: {cause}"

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            admin.close()

    def _client(self) -> KafkaAdminClient:
        self._admin = self._admin or KafkaAdminClient(**self.options())
        return self._admin

    def _create(self, topics: list[str]) -> None:
        # The replication factor is the broker's default.
        shape = {
            "num_partitions": self._settings.kafka.partitions,
            "configs": {
                "retention.ms": str(int(1000 * self._settings.storage.retention)),
                "max.message.bytes": str(MAX_MESSAGE_BYTES),
                # One ad server with a wrong clock must not move the click window.
                "message.timestamp.type": "LogAppendTime",
            },
        }
        for topic in topics:
            with suppress(TopicAlreadyExistsError):
                self._client().create_topics({topic: shape}, TIMEOUT_MS)
        self._client().wait_for_topics(topics, TIMEOUT_MS)
