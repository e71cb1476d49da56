"""The two topics: creating them, and which of their partitions can be used now."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.protocol.consumer import IsolationLevel

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, ConfigError
from adbandit.storage.kafka_clients import ANSWER_MS, FAULTS, TRANSFER_MS, Clients, close

logger = logging.getLogger(__name__)
MAX_MESSAGE_BYTES = 8 * 2**20
_REPLICAS = (3, 2, 1, -1)  # tried in turn; -1 is the cluster's default, which its policy may demand
_AVOID_SECONDS = 20.0


class Partition(NamedTuple):
    id: TopicPartition
    leader: int
    """-1 while it has none."""


class Extent(NamedTuple):
    readable: range
    """It ends where a transaction is still open."""
    end: int


class Cluster:
    def __init__(self, settings: Settings, clients: Clients, create: bool) -> None:
        """`create`: whether a missing topic is made, or reported."""
        self.events_topic = f"{settings.kafka.topic_prefix}.events"
        self._topics = [self.events_topic, f"{settings.kafka.topic_prefix}.feedback"]
        self._settings, self._clients, self._creates = settings, clients, create
        self._admin: KafkaAdminClient | None = None
        self._avoided: dict[int, float] = {}
        self._checked: set[str] = set()

    def partitions(self) -> dict[str, Partition]:
        """By name, which includes the topic's id."""
        found = {}
        for topic in sorted(self._describe(), key=lambda topic: topic["name"]):
            if topic["error_code"]:
                raise errors.for_code(topic["error_code"])(topic["name"])
            self._refuse_compacted(topic["name"], str(topic.get("topic_id")))
            for part in sorted(topic["partitions"], key=lambda part: part["partition_index"]):
                id = TopicPartition(topic["name"], part["partition_index"])
                name = f"{id.topic}-{id.partition}@{str(topic.get('topic_id'))[:8]}"
                found[name] = Partition(id, part["leader_id"])
        return found

    def usable(self, partitions: Mapping[str, Partition]) -> dict[str, Partition]:
        """Those whose leader has not failed lately. If all have, all are worth another try."""
        led = {name: part for name, part in partitions.items() if part.leader >= 0}
        if not led:
            raise errors.LeaderNotAvailableError("no partition has a leader")
        now = time.monotonic()
        return {n: p for n, p in led.items() if self._avoided.get(p.leader, 0) < now} or led

    def avoid(self, leader: int) -> None:
        """The cluster takes some seconds to notice a dead broker, and may never see our trouble."""
        self._avoided[leader] = time.monotonic() + _AVOID_SECONDS

    def extents(self, partitions: Mapping[str, Partition]) -> dict[str, Extent]:
        """Raises if any of them cannot say, and avoids the brokers at fault from then on."""
        try:
            return self._extents(partitions)
        except FAULTS:
            leaders = {part.leader for part in partitions.values()}
            for leader in leaders if len(leaders) > 1 else ():
                own = {part.id for part in partitions.values() if part.leader == leader}
                admin = self._client(fresh=True)
                try:
                    admin.list_partition_offsets(dict.fromkeys(own, OffsetSpec.LATEST))
                except FAULTS:
                    self.avoid(leader)
            raise

    def longest_kept(self) -> float:
        """Seconds for which the topics may hold an event. Kafka deletes only whole segments."""
        names, longest = ["retention.ms", "segment.ms"], 0.0
        for topic in (found["name"] for found in self._describe()):
            wanted = [ConfigResource("TOPIC", topic, names)]
            found = self._client().describe_configs(wanted, config_filter="all")["topic"][topic]
            if not all(name in found for name in names):
                raise AdbanditError(f"Kafka does not show the settings of {topic} to this user")
            retention, segment = (int(found[name]["value"]) / 1000 for name in names)
            longest = max(longest, math.inf if retention < 0 else retention + segment)
        return longest

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            close(admin)

    def _client(self, fresh: bool = False) -> KafkaAdminClient:
        if fresh:
            self.close()
        if self._admin is None:
            self._admin = self._clients.open(KafkaAdminClient, request_timeout_ms=ANSWER_MS)
        return self._admin

    def _extents(self, partitions: Mapping[str, Partition]) -> dict[str, Extent]:
        ids = [part.id for part in partitions.values()]
        first, committed, last = (
            self._client().list_partition_offsets(dict.fromkeys(ids, end), level)
            for end, level in [
                (OffsetSpec.EARLIEST, IsolationLevel.READ_UNCOMMITTED),
                (OffsetSpec.LATEST, IsolationLevel.READ_COMMITTED),
                (OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED),
            ]
        )
        return {
            name: Extent(range(first[id].offset, committed[id].offset), last[id].offset)
            for name, id in zip(partitions, ids, strict=True)
        }

    def _refuse_compacted(self, topic: str, id: str) -> None:
        """A user without DescribeConfigs is shown no settings, and so passes."""
        if topic + id in self._checked:
            return
        wanted = [ConfigResource("TOPIC", topic, ["cleanup.policy"])]
        found = self._client().describe_configs(wanted, config_filter="all")["topic"][topic]
        if "compact" in (policy := found.get("cleanup.policy", {}).get("value") or ""):
            raise ConfigError(
                f"the topic {topic} has cleanup.policy={policy}, under which Kafka keeps only the "
                "last event of each request; set it to delete"
            )
        self._checked.add(topic + id)

    def _describe(self) -> list[dict[str, Any]]:
        topics: list[dict[str, Any]] = self._client().describe_topics(self._topics)
        unknown = errors.UnknownTopicOrPartitionError.errno
        missing = [topic["name"] for topic in topics if topic["error_code"] == unknown]
        if missing and self._creates:
            self._create(missing)
            return list(self._client().describe_topics(self._topics))
        if self.events_topic in missing:
            raise AdbanditError(
                f"Kafka at {self._clients.brokers} has no topic {self.events_topic}; "
                "check kafka.topic_prefix"
            )
        return [topic for topic in topics if topic["name"] not in missing]

    def _create(self, topics: list[str]) -> None:
        admin = self._clients.open(KafkaAdminClient)  # with the longer timeout
        try:
            for topic in topics:
                self._create_replicated(admin, topic)
            admin.wait_for_topics(topics, TRANSFER_MS)
        finally:
            close(admin)

    def _create_replicated(self, admin: KafkaAdminClient, topic: str) -> None:
        configs = {
            "retention.ms": str(int(1000 * self._settings.storage.retention)),
            "max.message.bytes": str(MAX_MESSAGE_BYTES),
            # One ad server with a wrong clock must not move the click window.
            "message.timestamp.type": "LogAppendTime",
        }
        for replicas in _REPLICAS:
            # What is acknowledged outlives any one broker, and any one may be down.
            in_sync = {"min.insync.replicas": str(max(replicas - 1, 1))} if replicas > 0 else {}
            shape = {
                "num_partitions": self._settings.kafka.partitions,
                "replication_factor": replicas,
                "configs": configs | in_sync,
            }
            try:
                admin.create_topics({topic: shape})
            except errors.TopicAlreadyExistsError:
                return
            except (errors.InvalidReplicationFactorError, errors.PolicyViolationError):
                if replicas == _REPLICAS[-1]:
                    raise
            else:
                copies = replicas if replicas > 0 else "the default number of"
                logger.info("created the topic %s, with %s replica(s)", topic, copies)
                return
