"""The event log on Kafka. Rankers write PREFIX.events; ad servers may write PREFIX.feedback."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from kafka.errors import LeaderNotAvailableError

from adbandit.core.config import Settings
from adbandit.core.errors import ConfigError, Unavailable
from adbandit.core.events import Message, Offsets
from adbandit.storage.kafka_clients import FAULTS, Clients
from adbandit.storage.kafka_cluster import Cluster, Partition
from adbandit.storage.kafka_reader import Reader
from adbandit.storage.kafka_writer import Throttled, Writer
from adbandit.storage.log import PAGE_RECORDS, Page, PartlyStored, Share, unread
from adbandit.storage.rejects import TOO_LARGE, set_aside

logger = logging.getLogger(__name__)


class KafkaLog:
    """For one thread at a time. After any failure it starts again with new connections."""

    def __init__(self, settings: Settings, create: bool = True) -> None:
        self._clients = Clients(settings)
        self._cluster = Cluster(settings, self._clients, create)
        self._writer = Writer(self._cluster, self._clients)
        self._reader: Reader | None = None
        self._rejects = settings.data_dir / TOO_LARGE

    def append(self, messages: Sequence[Message]) -> int:
        try:
            with self._translating_errors():
                if refused := self._writer.write(messages):
                    refused = self._writer.write([_without_candidates(one) for one in refused])
        except (Unavailable, Throttled) as error:
            raise PartlyStored(str(error), self._writer.left) from None
        if refused:
            logger.warning(
                "%d event(s) over the size limit of %s are set aside in %s",
                *(len(refused), self._cluster.events_topic, self._rejects),
            )
            set_aside(self._rejects, (message.value for message in refused))
        return len(refused)

    def bounds(self) -> dict[str, range]:
        with self._translating_errors():
            extents = self._cluster.extents(_all_led(self._cluster.partitions()))
        return {name: extent.readable for name, extent in extents.items()}

    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = PAGE_RECORDS,
        share: Share | None = None,
    ) -> Page:
        with self._translating_errors():
            every = self._cluster.partitions()
            # Whoever asks for a range wants all of it. A live reader takes what there is.
            usable = self._cluster.usable(every) if until is None else _all_led(every)
            extents = self._cluster.extents(usable)
            readable = {name: extent.readable for name, extent in extents.items()}
            total = sum(map(len, unread(readable, offsets, until)[0].values()))
            if share is not None:
                every = {n: p for n, p in every.items() if share.has_partition(p.id.partition)}
            usable = {name: part for name, part in usable.items() if name in every}
            spans, expired = unread({name: readable[name] for name in usable}, offsets, until)
            if usable and (self._reader is None or self._reader.partitions != usable):
                self._close_reader()
                self._reader = Reader(self._clients, usable)
            reader = self._reader if usable else None
            records, reached = reader.read(spans, limit, total) if reader else ([], {})
        behind = frozenset(name for name, span in spans.items() if span.stop > reached[name])
        ends = {name: extents[name].end if until is None else s.stop for name, s in spans.items()}
        lag = sum(max(end - reached[name], 0) for name, end in ends.items())
        down = frozenset(every.keys() - usable.keys())
        waiting = {name: offsets[name] for name in down if name in offsets}
        return Page(records, behind, reached | waiting, lag, expired, down)

    def longest_kept(self) -> float:
        with self._translating_errors():
            return self._cluster.longest_kept()

    def close(self) -> None:
        self._writer.close()
        self._close_reader()
        self._cluster.close()

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Throttled:  # a new connection would only lengthen the wait
            raise
        except Exception as error:
            self.close()
            # The library also raises RuntimeError and ValueError while a cluster changes.
            if isinstance(error, (*FAULTS, RuntimeError, ValueError)) and not isinstance(
                error, ConfigError
            ):
                raise Unavailable(self._clients.explain(error, began)) from None
            raise


def _all_led(partitions: dict[str, Partition]) -> dict[str, Partition]:
    for part in partitions.values():
        if part.leader < 0:
            raise LeaderNotAvailableError(f"partition {part.id.partition} of {part.id.topic}")
    return partitions


def _without_candidates(message: Message) -> Message:
    """The sampled candidate set is what makes a decision large, and learning does not need it."""
    try:
        fields = msgspec.json.decode(message.value, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return message
    for name in ("candidates", "under_reserve"):
        fields.pop(name, None)
    return Message(message.key, msgspec.json.encode(fields))
