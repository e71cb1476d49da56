"""Writing the event log out: a row for each event, or for each impression."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from adbandit.core import events
from adbandit.core.errors import FormatError
from adbandit.core.events import DecisionEvent, Event, FeedbackEvent, TrafficEvent
from adbandit.core.users import is_stand_in
from adbandit.datasets.labelled import escaped
from adbandit.storage import EventLog, replay

_TIME = pa.timestamp("us", tz="UTC")
# Features have no fixed schema, so they stay JSON text.
_CANDIDATE = [("id", pa.string()), ("bid", pa.float64()), ("features", pa.string())]
_TERMS = [("bid_per", pa.string()), ("boost", pa.float64()), ("group", pa.string())]
_TERMS += [("ahead", pa.float64())]
_AD = [
    *_CANDIDATE,
    ("position", pa.int32()),
    *((name, pa.float64()) for name in ("ctr", "uncertainty", "score", "propensity", "price")),
    ("bid_per", pa.string()),
    ("cvr", pa.float64()),
    ("campaign", pa.string()),
    ("value", pa.float64()),
]
SCHEMA = pa.schema(
    [
        ("type", pa.string()),
        ("format", pa.int32()),
        ("time", _TIME),
        ("request_id", pa.string()),
        ("user_id", pa.string()),
        ("arm", pa.string()),
        ("model_version", pa.int64()),
        ("randomized", pa.bool_()),
        ("split", pa.string()),
        ("assigned", pa.bool_()),
        ("context", pa.string()),
        ("ads", pa.list_(pa.struct(_AD))),
        ("candidates", pa.list_(pa.struct(_CANDIDATE + _TERMS))),
        ("ad_id", pa.string()),
        ("event", pa.string()),
        ("timestamp", _TIME),
        ("position", pa.int32()),
        ("price", pa.float64()),
        ("value", pa.float64()),
        ("max_per_group", pa.int64()),
        ("digest", pa.int64()),
        ("attempt", pa.string()),
        ("order_id", pa.string()),
        ("confirming", pa.bool_()),
        ("items", pa.list_(pa.struct([("product_id", pa.string()), ("value", pa.float64())]))),
    ]
)


class LoggedEvents:
    """What the log holds now, a page at a time, with counts of what went by."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self.read = self.malformed = self.expired = 0
        self._erased: set[str] = set()
        """The requests of forgotten users."""

    def __iter__(self) -> Iterator[list[Event]]:
        for page in replay(self._log):
            found: list[Event] = []
            for record in page.records:
                try:
                    record.value.decode()  # raw features are not checked when they are read
                    if isinstance(event := events.decode(record), TrafficEvent) and self._wanted(
                        event
                    ):
                        found.append(event)
                except (FormatError, UnicodeDecodeError):
                    self.malformed += 1
            self.read += len(found)
            self.expired += page.expired
            yield found

    def _wanted(self, event: TrafficEvent) -> bool:
        forgotten = is_stand_in(event.user_id or None)
        if isinstance(event, DecisionEvent):
            (self._erased.add if forgotten else self._erased.discard)(event.request_id)
        return not forgotten and not (
            isinstance(event, FeedbackEvent) and event.request_id in self._erased
        )


def write_jsonl(pages: Iterable[list[Event]], file: BinaryIO) -> None:
    for page in pages:
        # Features are logged as the caller sent them, line breaks included.
        file.writelines(_compact(msgspec.json.encode(event)) + b"\n" for event in page)


def write_parquet(pages: Iterable[list[Event]], file: BinaryIO) -> None:
    with pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        for page in filter(None, pages):
            writer.write_table(pa.Table.from_pylist([_row(event) for event in page], SCHEMA))


def write_labelled(batches: pa.RecordBatchReader, format: str, file: BinaryIO) -> int:
    """Returns the number of rows."""
    count = 0
    with ExitStack() as stack:
        if format != "jsonl":
            kind = (
                partial(pq.ParquetWriter, compression="zstd")
                if format == "parquet"
                else pyarrow.csv.CSVWriter
            )
            writer = stack.enter_context(kind(file, batches.schema))
        for batch in batches:
            count += len(batch)
            if format == "jsonl":
                file.writelines(map(_line, batch.to_pylist()))
            elif format == "csv":
                columns = [
                    escaped(one) if one.type == pa.string() else one for one in batch.columns
                ]
                writer.write(pa.record_batch(columns, batch.schema))
            else:
                writer.write(batch)
    return count


def _line(row: dict[str, Any]) -> bytes:
    features = {side: msgspec.Raw(row[side] or "null") for side in ("context", "features")}
    return _compact(msgspec.json.encode(row | features)) + b"\n"


def _row(event: Event) -> dict[str, Any]:
    row: dict[str, Any] = _fields(event) | {"type": event.__struct_config__.tag}
    for name in ("time", "timestamp"):
        if row.get(name) is not None:
            row[name] = round(max(row[name], -6e10) * 1e6)  # the year 68; earlier would overflow
    for name in ("ads", "candidates", "items"):
        if row.get(name) is not None:
            row[name] = [_fields(ad) for ad in row[name]]
    return row


def _fields(struct: msgspec.Struct) -> dict[str, Any]:
    return {
        name: _compact(bytes(value)).decode() if isinstance(value, msgspec.Raw) else value
        for name, value in msgspec.structs.asdict(struct).items()
        if value is not msgspec.UNSET
    }


def _compact(json: bytes) -> bytes:
    return msgspec.json.format(json, indent=-1)
