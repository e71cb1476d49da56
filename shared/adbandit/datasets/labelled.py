"""The event log as a row for each impression: `export --labelled`, and `train` on a raw export.

The events go through the trainer's own join, and DuckDB adds up what it yields.
"""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.attribution import Join
from adbandit.core.config import Settings, make_settings
from adbandit.core.config.text import fold
from adbandit.core.events import Batch, Record
from adbandit.core.outcomes import Outcomes
from adbandit.core.users import STAND_IN
from adbandit.datasets.database import DuckDB
from adbandit.datasets.records import json_objects, parquet_batches
from adbandit.datasets.source import SourceFile

_ROWS = 4096
_MARKS = {"request_id", "ad_id", "click", "trusted", "pending"}
_FORMULA = r"^[-=+@'\t\r\n]"  # a leading quotation mark is doubled, so that it can be undone
_IDS = ("request_id", "user_id", "arm", "ad_id")
_ABOUT = (*_IDS, "randomized", "propensity", "bid", "price", "unit")
_SUMS = ("shown", "clicks", "dismissals", "revenue", "conversions", "value", "trials")
_EVENT = """json_merge_patch(to_json(events), json_object('time', epoch(time), 'candidates', NULL,
    'timestamp', epoch(timestamp), 'context', context::JSON, 'ads', list_transform(ads,
    lambda ad: json_merge_patch(to_json(ad), json_object('features', ad.features::JSON)))))"""


def label(
    read: Callable[[], Iterable[Batch]],
    settings: Settings,
    database: DuckDB,
    warnings: list[str] | None = None,
) -> pa.RecordBatchReader:
    """In order of time. It adds to `warnings`."""
    database.run("""
        CREATE TABLE ranked (key BIGINT, time DOUBLE, request_id TEXT, user_id TEXT, arm TEXT,
            ad_id TEXT, randomized BOOL, propensity DOUBLE, bid DOUBLE, price DOUBLE,
            unit INT, context BLOB, features BLOB);
        CREATE TABLE changes (key BIGINT, time DOUBLE, position INT, held DOUBLE, tracked BOOL,
            shown DOUBLE, clicks DOUBLE, dismissals DOUBLE, revenue DOUBLE, conversions DOUBLE,
            value DOUBLE, trials DOUBLE)""")
    with closing(Join(settings, None, database.scratch())) as join:
        now = time.time()
        for batch in read():
            _store(join.consume(batch, now), database)
        _store(join.look_back(lambda *_: read()), database)
        _store(join.pause(math.inf), database)
    if warnings is not None and (unread := join.tally["malformed"]):
        warnings.append(f"{unread:,} events cannot be read by this version, and are left out")
    # As in the trainer, a share of young impressions waits, as that share of their clicks does.
    ages = np.linspace(settings.trainer.click_window, 0, 1025)
    delays = pa.table(
        {
            "since": np.append(-1e12, join.watermark.now - ages),
            "arrived": np.append(1, join.arrived(join.watermark.now - ages)),
        }
    )
    query = f"""
        SELECT to_timestamp(time) AS time, request_id, user_id, arm, ad_id, position, randomized,
            propensity, bid, price, (clicks > 0)::INT AS click, (dismissals > 0)::INT AS dismissed,
            revenue, held <= 0 AS trusted, pending,
            ['click', 'impression', 'conversion'][unit + 1] AS bid_per,
            conversions::INT AS conversion, value,
            CASE WHEN tracked THEN trials::INT END AS conversion_trial,
            try(decode(context)) AS context,
            try(decode(features)) AS features
        FROM (FROM ranked WHERE rowid IN (SELECT max(rowid) FROM ranked GROUP BY key, time)) JOIN (
            SELECT *, clicks <= 0 AND hash(key) % 1024 >= 1024 * arrived AS pending FROM (
                SELECT key, time, arg_max(position, (shown > 0, -rowid)) AS position,
                    sum(held) AS held, sum(shown) AS shown, sum(clicks) AS clicks,
                    sum(dismissals) AS dismissals, sum(revenue) AS revenue, sum(value) AS value,
                    sum(conversions) AS conversions, sum(trials) AS trials,
                    bool_or(tracked) AS tracked
                FROM changes GROUP BY key, time) AS sums
            ASOF JOIN delays ON sums.time >= since WHERE shown > 0) USING (key, time)
        WHERE user_id IS NULL OR NOT regexp_full_match(user_id, '{STAND_IN.pattern}')
        ORDER BY time, request_id, position"""
    return database.open(delays=delays).sql(query).to_arrow_reader(_ROWS)


def is_raw_export(source: SourceFile) -> bool:
    if source.format == "parquet":
        first, _ = next(parquet_batches(source), (None, 0))
        return first is not None and {"type", "format", "request_id", "ads"} <= set(
            first.schema.names
        )
    if source.format != "jsonl":
        return False
    start = source.head().lstrip().partition("\n")[0]
    marks = r'"type":\s*"(decision|feedback|order)"', r'"format":\s*\d', '"(request|order)_id"'
    return all(re.search(mark, start) for mark in marks)


def from_exports(
    sources: Sequence[SourceFile], database: DuckDB, settings: Settings | None, warnings: list[str]
) -> pa.RecordBatchReader:
    """An export has lost its partitions, so its events are read in order of time."""
    database.run("CREATE TABLE logged (event TEXT)")
    for source in sources:
        if source.format == "parquet":
            for batch, _ in parquet_batches(source):
                database.run(
                    f"INSERT INTO logged SELECT {_EVENT} FROM events", events=pa.table(batch)
                )
        else:
            line = 1
            for text, _ in source.texts():
                rows, line = json_objects(source, database, text, line)[1], line + text.count("\n")
                database.run("INSERT INTO logged FROM events", events=pa.table({"event": rows}))

    def batches() -> Iterator[Batch]:
        query = """SELECT encode(event) FROM logged
            ORDER BY try_cast(event ->> 'time' AS DOUBLE), rowid"""
        for n, page in enumerate(database.open().sql(query).to_arrow_reader(_ROWS)):
            values = enumerate(page[0].to_pylist(), n * _ROWS)
            yield Batch([Record("export", offset, value, 0.0) for offset, value in values])

    settings = settings or make_settings({})
    (confirmed,) = database.one(
        "SELECT count(*) FROM logged WHERE (event ->> 'event') = 'impression'"
    )
    rows = label(batches, settings, database, warnings)
    (ranked,) = database.one("SELECT count(*) FROM ranked")
    (listings,) = database.one(
        "SELECT count(*) FROM logged WHERE (event ->> 'confirming') = 'true'"
    )
    if settings.impressions == "ranked" and not listings and 0 < confirmed < 0.95 * ranked:
        warnings.append(
            f"all {ranked:,} ranked ads count as shown, but only {confirmed:,} have an impression "
            'event; if the service has impressions = "confirmed", give its --config'
        )
    return rows


def is_labelled(names: Iterable[str]) -> bool:
    return set(map(fold, names)) >= _MARKS


def escaped(texts: pa.Array) -> pa.Array:
    """So that a spreadsheet shows the text, and never runs it as a formula."""
    return pc.replace_substring_regex(texts, _FORMULA, r"'\0")


def unescaped(texts: pa.Array, database: DuckDB) -> pa.Array:
    """As JSON strings."""
    query = "SELECT to_json(regexp_replace(text, '^''', ''))::VARCHAR FROM cells"
    return database.run(query, cells=pa.table({"text": texts}))[0].combine_chunks()


def _store(batches: Iterable[Outcomes], database: DuckDB) -> None:
    for rows in filter(len, batches):
        held = rows.shown * ~rows.trusted + (rows.limited > 0)
        sums = [
            rows.position,
            held,
            rows.tracked & rows.learnt,
            *(getattr(rows, name) for name in _SUMS),
        ]
        new = rows.take(rows.ranked > 0)
        about = [new.key, new.time, *(getattr(new, name) for name in _ABOUT), new.context, new.ad]
        for name, columns in (("changes", [rows.key, rows.time, *sums]), ("ranked", about)):
            table = pa.table(list(map(np.asarray, columns)), list(map(str, range(len(columns)))))
            database.run(f"INSERT INTO {name} FROM new", new=table)
