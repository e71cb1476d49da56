"""The event log on Kafka. Rankers write PREFIX.events; ad servers may write PREFIX.feedback."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from adbandit.config import Settings
from adbandit.errors import Unavailable
from adbandit.events import Message, Offsets
from adbandit.stores.kafka_cluster import MAX_MESSAGE_BYTES, TIMEOUT_MS, Cluster
from adbandit.stores.kafka_reader import Reader
from adbandit.stores.log import PAGE_RECORDS, Page, unread

_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)


class KafkaLog:
    """For one thread at a time. After any failure it starts again with new connections."""

    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._producer: KafkaProducer | None = None
        self._reader: Reader | None = None

    def append(self, messages: Sequence[Message]) -> int:
        with self._talking():
            refused = self._send(messages)
            return len(self._send([_without_candidates(m) for m in refused])) if refused else 0

    def bounds(self) -> dict[str, range]:
        with self._talking():
            return self._cluster.bounds(self._cluster.partitions())

    def read(
        self, offsets: Offsets, until: Offsets | None = None, limit: int = PAGE_RECORDS
    ) -> Page:
        with self._talking():
            partitions = self._cluster.partitions()
            spans, expired = unread(self._cluster.bounds(partitions), offsets, until)
            if self._reader is None or self._reader.partitions != partitions:
                self._close_reader()
                self._reader = Reader(self._cluster.options(), partitions)
            records, reached = self._reader.read(spans, limit)
        lags = {name: span.stop - reached[name] for name, span in spans.items()}
        behind = frozenset(name for name, lag in lags.items() if lag)
        return Page(records, behind, reached, sum(lags.values()), expired)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.close(timeout=0)
        self._close_reader()
        self._cluster.close()

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _send(self, messages: Sequence[Message]) -> list[Message]:
        """Returns those that are too large for the topic."""
        producer, sent, refused = self._connected_producer(), [], []
        for message in messages:
            try:
                key = message.key.encode()
                sent.append(
                    (message, producer.send(self._cluster.events_topic, message.value, key))
                )
            except _TOO_LARGE:
                refused.append(message)
        producer.flush(2 * TIMEOUT_MS / 1000)
        for message, future in sent:
            try:
                future.get(TIMEOUT_MS / 1000)
            except _TOO_LARGE:
                refused.append(message)
        return refused

    def _connected_producer(self) -> KafkaProducer:
        if self._producer is None:
            self._cluster.partitions()
            self._cluster.close()
            self._producer = KafkaProducer(
                **self._cluster.options(),
                linger_ms=50,
                batch_size=256 * 1024,
                max_request_size=MAX_MESSAGE_BYTES,
                max_block_ms=TIMEOUT_MS,
                delivery_timeout_ms=TIMEOUT_MS + 1000,
                allow_auto_create_topics=False,
                metrics_enabled=False,
            )
        return self._producer

    @contextmanager
    def _talking(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except (KafkaError, OSError) as error:
            self.close()
            raise Unavailable(self._cluster.explain(error, began)) from None


def _without_candidates(message: Message) -> Message:
    """The sampled candidate set is what makes a decision large, and learning does not need it."""
    try:
        fields = msgspec.json.decode(message.value, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return message
    fields.pop("candidates", None)
    return Message(message.key, msgspec.json.encode(fields))
