"""Writing events to Kafka, and routing around partitions that are down."""

import logging
import time
from collections.abc import Sequence

from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError
from kafka.partitioner import murmur2

from adbandit.core.events import Message
from adbandit.storage.kafka_clients import ANSWER_MS, TRANSFER_MS, Clients, close
from adbandit.storage.kafka_cluster import MAX_MESSAGE_BYTES, Cluster, Partition

logger = logging.getLogger(__name__)
_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
_LOOK_SECONDS = 2.0  # between looks at the partitions' leaders
_DELIVERY_MS = TRANSFER_MS + 1000
_REMIND_SECONDS = 60.0


class Throttled(Exception):
    """The brokers are healthy, but a quota delays this client for longer than a write may take."""


class Writer:
    """A key whose partition is down goes to another, since the join needs no order."""

    def __init__(self, cluster: Cluster, clients: Clients) -> None:
        self._cluster, self._clients = cluster, clients
        self._producer: KafkaProducer | None = None
        self._partitions: dict[str, Partition] = {}
        self._next_look = self._next_reminder = 0.0
        self.left: Sequence[Message] = ()
        """Those of the last `write` that are not stored."""

    def write(self, messages: Sequence[Message]) -> list[Message]:
        """Returns those that are too large for the topic."""
        refused: list[Message] = []
        tried: set[int] = set()
        self.left = messages
        while True:
            producer = self._connected()
            usable = list(self._cluster.usable(self._partitions).values())
            messages, faults = self._send(producer, usable, messages, refused)
            self.left = [*messages, *refused]
            throttling = self._throttling(producer)
            if throttling and faults:
                raise Throttled(throttling)
            if throttling and time.monotonic() >= self._next_reminder:
                self._next_reminder = time.monotonic() + _REMIND_SECONDS
                logger.warning("%s", throttling)
            if not faults:
                return refused
            for leader in faults:
                self._cluster.avoid(leader)
            if (tried := tried | faults.keys()) >= {part.leader for part in usable}:
                raise next(iter(faults.values()))
            self.close()

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            close(producer)

    def _send(
        self,
        producer: KafkaProducer,
        usable: list[Partition],
        messages: Sequence[Message],
        refused: list[Message],
    ) -> tuple[list[Message], dict[int, KafkaError]]:
        """Returns the messages that failed, and the cause for each broker."""
        every, healthy, sent = list(self._partitions.values()), set(usable), []
        for message in messages:
            key = message.key.encode()
            code = murmur2(key) & 0x7FFFFFFF  # as Kafka's own clients choose
            if (part := every[code % len(every)]) not in healthy:
                part = usable[code // len(every) % len(usable)]
            try:
                future = producer.send(part.id.topic, message.value, key, None, part.id.partition)
                sent.append((message, part.leader, future))
            except _TOO_LARGE:
                refused.append(message)
        failed, faults = [], {}
        deadline = time.monotonic() + (_DELIVERY_MS + 1000) / 1000
        for message, leader, future in sent:
            try:
                future.get(max(deadline - time.monotonic(), 0))
            except _TOO_LARGE:
                refused.append(message)
            except KafkaError as error:
                failed.append(message)
                faults[leader] = error
        return failed, faults

    def _throttling(self, producer: KafkaProducer) -> str | None:
        """In words, if a broker has asked for a pause in the last half minute or so."""
        longest = max(group.get("throttle-time-max", 0) for group in producer.metrics().values())
        if longest <= 0:
            return None
        return (
            f"Kafka at {self._clients.brokers} throttles writes, for up to {longest / 1000:.1f} s; "
            "raise the producer_byte_rate quota of this user, or of the client id adbandit"
        )

    def _connected(self) -> KafkaProducer:
        if self._producer is None or time.monotonic() >= self._next_look:
            topic, found = self._cluster.events_topic, self._cluster.partitions()
            partitions = {name: part for name, part in found.items() if part.id.topic == topic}
            if partitions != self._partitions:
                self.close()
            self._partitions, self._next_look = partitions, time.monotonic() + _LOOK_SECONDS
        if self._producer is None:
            self._producer = self._clients.open(
                KafkaProducer,
                # One refused record would break an idempotent producer for good, and the join
                # counts a repeated event once anyway.
                enable_idempotence=False,
                acks="all",
                max_in_flight_requests_per_connection=1,
                linger_ms=20,
                batch_size=256 * 1024,
                max_request_size=MAX_MESSAGE_BYTES,
                max_block_ms=ANSWER_MS,
                delivery_timeout_ms=_DELIVERY_MS,
                allow_auto_create_topics=False,
            )
        return self._producer
