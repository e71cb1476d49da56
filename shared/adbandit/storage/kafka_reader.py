"""Reading given offsets from Kafka, with no consumer group: the checkpoint holds the offsets."""

import math
import time
from collections import deque
from collections.abc import Mapping

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError

from adbandit.core.events import Offsets, Record
from adbandit.storage.kafka_clients import TRANSFER_MS, Clients, close
from adbandit.storage.kafka_cluster import Partition
from adbandit.storage.log import page_bytes


class _Buffer:
    """Records fetched and not yet handed out, which begin at the offset `start`."""

    def __init__(self, id: TopicPartition) -> None:
        self.id = id
        self.start = -1
        self.fetched_to = -1
        self.records: deque[Record] = deque()
        self.size = 0

    def seek(self, offset: int) -> None:
        self.start = self.fetched_to = offset
        self.records.clear()
        self.size = 0

    def add(self, record: Record) -> None:
        self.records.append(record)
        self.size += len(record.value)

    def has(self, count: int, size: float, stop: int) -> bool:
        return len(self.records) >= count or self.size >= size or self.fetched_to >= stop

    def take(self, count: int, size: float, stop: int) -> list[Record]:
        taken: list[Record] = []
        rest = self.size - size
        while self.records and len(taken) < count and self.size > rest:
            if self.records[0].offset >= stop:
                break
            taken.append(self.records.popleft())
            self.size -= len(taken[-1].value)
        # Transaction markers use offsets too, so the next record may lie beyond the last + 1.
        self.start = min(stop, self.records[0].offset if self.records else self.fetched_to)
        return taken


class Reader:
    def __init__(self, clients: Clients, partitions: dict[str, Partition]) -> None:
        self.partitions = partitions
        self._parts = {name: _Buffer(part.id) for name, part in partitions.items()}
        self._consumer = clients.open(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=20,
            max_poll_records=10_000,
            metrics_enabled=False,
        )
        self._consumer.assign([part.id for part in partitions.values()])

    def read(
        self, spans: Mapping[str, range], limit: int, total: int
    ) -> tuple[list[Record], Offsets]:
        """From each partition by its share of the `total` backlog, so that all keep pace."""
        wants = {}
        for name, span in spans.items():
            part = self._parts[name]
            if part.start != span.start:
                part.seek(span.start)
                self._consumer.seek(part.id, span.start)
            if span:
                share = len(span) / total
                wants[name] = (math.ceil(limit * share), page_bytes(limit) * share, span.stop)
        deadline = time.monotonic() + TRANSFER_MS / 1000
        while short := [name for name, want in wants.items() if not self._parts[name].has(*want)]:
            if self._fetch(short):
                deadline = time.monotonic() + TRANSFER_MS / 1000
            elif time.monotonic() > deadline:
                raise KafkaTimeoutError(f"no records came from {short[0]}")
        records = [r for name, want in wants.items() for r in self._parts[name].take(*want)]
        # A stable sort on the share of each span read keeps offsets in order within a partition.
        records.sort(key=lambda r: (r.offset - spans[r.partition].start) / len(spans[r.partition]))
        return records, {name: part.start for name, part in self._parts.items()}

    def close(self) -> None:
        close(self._consumer)

    def _fetch(self, names: list[str]) -> bool:
        self._consumer.pause(*(p.id for name, p in self._parts.items() if name not in names))
        self._consumer.resume(*(self._parts[name].id for name in names))
        polled = self._consumer.poll(timeout_ms=100)
        for name in names:
            part = self._parts[name]
            for record in polled.get(part.id, ()):
                part.add(Record(name, record.offset, record.value or b"", record.timestamp / 1000))
            part.fetched_to = self._consumer.position(part.id, TRANSFER_MS) or part.fetched_to
        return bool(polled)
