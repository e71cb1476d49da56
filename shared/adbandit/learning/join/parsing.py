"""From the log's records to the index's rows."""

from collections.abc import Iterable

import msgspec
from xxhash import xxh3_64_intdigest

from adbandit import events
from adbandit.config import Settings
from adbandit.errors import FormatError
from adbandit.events import DecisionEvent, FeedbackEvent, Offsets, Record
from adbandit.learning.join.changes import Impression
from adbandit.learning.join.index import FeedbackRow, ImpressionRow
from adbandit.learning.join.progress import SPARE_WINDOWS
from adbandit.learning.join.schedule import slot
from adbandit.learning.join.trimming import trim

_IMPRESSION = msgspec.json.Decoder(Impression)
_ENCODER = msgspec.json.Encoder()


class Parsed(msgspec.Struct):
    rows: list[ImpressionRow] = []
    impressions: list[Impression] = []
    """One for each of `rows`."""
    feedback: list[FeedbackRow] = []
    malformed: list[tuple[Record, str]] = []
    trimmed: int = 0
    """Decisions that lost their largest features."""
    end: Offsets = {}
    times: dict[str, float] = {}
    """Of each partition's last event."""
    logged: float = 0.0
    """When the log took the newest record."""


class Parser:
    def __init__(self, arm: str, settings: Settings) -> None:
        self.sources = frozenset(settings.sources(arm))
        self._watched = self.sources | {arm}
        self._window = settings.trainer.click_window

    def parse(self, records: Iterable[Record]) -> Parsed:
        parsed = Parsed()
        for record in records:
            parsed.end[record.partition] = record.offset + 1
            try:
                event = events.decode(record)
            except FormatError as error:
                parsed.malformed.append((record, str(error)))
                continue
            time = event.time
            if record.time > 0:  # a writer whose clock is far ahead must not end everyone's window
                time = min(time, record.time + SPARE_WINDOWS * self._window)
            parsed.times[record.partition] = time
            parsed.logged = max(parsed.logged, record.time)
            if isinstance(event, DecisionEvent):
                self._add_decision(parsed, event, record)
            else:
                parsed.feedback.append(_feedback_row(event, time, record))
        return parsed

    def _add_decision(self, parsed: Parsed, event: DecisionEvent, record: Record) -> None:
        learnt = event.arm in self.sources and not event.randomized
        watched = event.randomized or event.arm in self._watched
        if watched and event.ads:
            parsed.trimmed += trim(event, len(record.value))
        for ad in event.ads:
            impression = Impression(
                event.time,
                event.request_id,
                event.user_id,
                event.arm,
                event.model_version,
                event.randomized,
                event.context,
                ad,
                event.split,
                event.assigned,
            )
            key = _key(event.request_id, ad.id)
            place = slot(event.time, key, self._window) if learnt else None
            payload = _ENCODER.encode(impression) if watched else None
            parsed.rows.append(ImpressionRow(key, place, payload, record.partition, record.offset))
            parsed.impressions.append(impression)


def read_payload(payload: bytes) -> Impression:
    return _IMPRESSION.decode(payload)


def _feedback_row(event: FeedbackEvent, received: float, record: Record) -> FeedbackRow:
    key = _key(event.request_id, event.ad_id)
    place = record.partition, record.offset
    return FeedbackRow(
        key, event.event, received, event.happened, event.position, *place, event.price
    )


def _key(request_id: str, ad_id: str) -> int:
    return xxh3_64_intdigest(f"{len(request_id)}:{request_id}{ad_id}".encode()) - 2**63
