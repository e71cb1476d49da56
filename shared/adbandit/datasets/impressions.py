"""Reducing any form of log (labelled rows, events, counts, a file of clicks) to impressions.

The result is a file of `counts (n, time, shown, exposure, clicks, trials, conversions)`, where `n`
is the row of the files that has the features. It is in the order of `n`, as DuckDB keeps that of
insertion, and has no `time` if the log has none. Only numbers and hashes enter the joins.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array, Floats
from adbandit.core.config import Settings
from adbandit.core.config.text import fold
from adbandit.core.wire.schema import MAX_POSITION
from adbandit.datasets.blocks import Block
from adbandit.datasets.conversions import conversions_of
from adbandit.datasets.joins import Joins
from adbandit.datasets.labels import YES, read_labels
from adbandit.datasets.objects import FeatureColumn, hashes
from adbandit.datasets.options import FileOptions
from adbandit.datasets.profile import Profile
from adbandit.datasets.reports import clean_report
from adbandit.datasets.roles import CLICK_EVENTS, SHOWN_EVENTS, Roles, why_no_feature
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable
from adbandit.datasets.times import Times

_MOST_IMPRESSIONS = 1e12  # in one row
_INSERTED = 2**17  # rows at a time
_ROW = "n BIGINT, id UBIGINT, ad UBIGINT, whole UBIGINT, time DOUBLE, other_time DOUBLE"
_COUNTS = "shown DOUBLE, exposure DOUBLE, clicks DOUBLE, tried DOUBLE, conversions DOUBLE"


class _Values(NamedTuple):
    """Cells of the label's or the event's column."""

    clicked: list[str]
    shown: list[str]


class Impressions:
    """If the rows show that a guessed request id or time is wrong, it removes that role."""

    def __init__(
        self, table: FileTable, roles: Roles, options: FileOptions, settings: Settings | None
    ) -> None:
        self._table, self._special, self._database = table, roles.special, table.database
        self.warnings: list[str] = []
        self.first_position = 0 if table.is_export else 1
        """A file that never has position 0 counts from 1."""
        self.times = Times(table, self._special.get("time"), asked=options.time is not None)
        clicks = None
        if options.clicks:
            others = options.for_another_file(ids_only=True)
            clicks = FileTable(
                [options.clicks],
                others,
                self._database,
                settings,
                process_group=table.process_group,
            )
        joins = Joins(table, self._special, self.warnings)
        ours, theirs = joins.keys(clicks)
        if clicks and options.conversion and "conversion" not in self._special:
            theirs["conversion"] = clicks.find(options.conversion, "--conversion")
        self._converts = "conversion" in self._special | theirs
        flags = "impressions" not in self._special and not self._converts
        self._kind, kind = ("uint8", "UTINYINT") if flags else ("float64", "DOUBLE")
        """Of counts, which every worker gets and stores for all rows."""
        self._load("rows", table, self._special | ours, options.click_value)
        self.of_events = not clicks and ("event" in self._special or joins.has_click_rows())
        """Clicks have rows of their own, among those of the impressions."""
        if clicks:
            self._load("clicks", clicks, theirs, None)
        elif self.of_events:
            self._database.run("""CREATE TABLE clicks AS FROM rows WHERE clicks > 0;
                DELETE FROM rows WHERE clicks > 0""")
            if "event" not in self._special:
                self.warnings.append(
                    "rows with a click have the id of a row without one, so they are joined to it"
                )
        if ours:
            joins.drop_repeats(ours["request id"], joined=bool(clicks) or self.of_events)
        if clicks or self.of_events:
            joins.join(clicks or table)
        if "impressions" in self._special:
            self.warnings += clean_report(table, self._special)
        query = "SELECT sum(conversions - clicks), min(n) FROM rows WHERE conversions > clicks"
        if (extra := self._database.one(query))[0]:
            cause = f"a conversion has no click of its own; {extra[0]:,.0f} such are left out"
            self.warnings.append(f"{table.at(extra[1])}: {cause}")
        query = "SELECT min(n) FROM rows WHERE shown > 0 AND ad IS NULL"
        self.first_without_ad: int | None = self._database.one(query)[0]
        time = self.times.choose()
        self.counts = self._database.saved(f"""
            SELECT n::{"UINTEGER" if table.rows < 2**32 else "BIGINT"} AS n,
                {f"{time} AS time," if time else ""} shown::{kind} AS shown,
                exposure::{kind} AS exposure, clicks::{kind} AS clicks,
                (clicks * tried)::{kind} AS trials,
                least(conversions, clicks)::{kind} AS conversions
            FROM rows WHERE shown > 0""")
        for name in ("rows", "clicks"):
            self._database.drop(name)
        if self.times.column is None:
            self._special.pop("time", None)

    def _load(
        self, name: str, table: FileTable, special: Mapping[str, Profile], yes: str | None
    ) -> None:
        values, own = _Values([], []), table is self._table
        if own and "label" in special and "impressions" not in special:
            values = _Values(read_labels(special["label"], yes, self.warnings), [])
        elif events := special.get("event"):
            values = self._read_events(events, yes, own)

        def rows_of(block: Block) -> pa.Table:
            size = len(block.lines)
            shown, clicks = self._counts(block, special, values, own)
            exposure, conversions, tried = shown, 0 * shown, np.full(size, 1.0 * self._converts)
            if column := special.get("conversion"):
                conversions = conversions_of(table, block, column, "impressions" in special)
            if table.is_export and column:
                tried = block.cells("conversion_trial").numbers(self._database)
                tried, conversions = np.nan_to_num(tried), conversions * ~np.isnan(tried)
            if table.is_export:
                shown = shown * block.cells("trusted").matching(YES)
                exposure = shown * ~block.cells("pending").matching(YES)
            positions = np.ones(size)
            if own and (column := special.get("position")) and shown.any():
                positions[shown != 0] = slots(table, block.take(np.flatnonzero(shown)), column)
            rows = [
                np.arange(block.first, block.first + size, dtype=np.min_scalar_type(table.rows)),
                *(self._hashes(block, special.get(role)) for role in ("request id", "ad id")),
                self._fingerprints(block, table) if "request id" in special else pa.nulls(size),
                *(self.times.of(block) if own else [pa.nulls(size)] * 2),
                *(one.astype(self._kind) for one in (shown, exposure, clicks, tried, conversions)),
                positions.astype(np.int32),
            ]
            return pa.table(rows, [*"abcdefghijk", "position"])

        def parts() -> Iterator[pa.Table]:
            for rows in _gathered(table.map(rows_of)):
                lowest = int(rows["position"].to_numpy().min())
                self.first_position = min(self.first_position, lowest)
                yield rows.drop_columns("position")

        fixed = special.keys().isdisjoint(("request id", "event", "impressions"))
        self._database.create(name, f"{_ROW}, {_COUNTS}", parts(), fixed)

    def _read_events(self, column: Profile, yes: str | None, with_impressions: bool) -> _Values:
        clicked = [c for c in column.values if re.fullmatch(CLICK_EVENTS, fold(c)) or c == yes]
        rest = [cell for cell in column.values if cell not in clicked]
        shown = [cell for cell in rest if re.fullmatch(SHOWN_EVENTS, fold(cell))]
        if yes in clicked and len(rest) == 1:
            shown = rest
        if column.many or not clicked or (with_impressions and not shown):
            found = ", ".join(map(repr, list(column.values)[:8]))
            raise FileError(
                f"--event: {column.name!r} should hold 'impression' and 'click', not {found}; "
                "of two other values, --click-value names the click"
            )
        if others := [f"{cell!r} ({column.values[cell]:,})" for cell in rest if cell not in shown]:
            cause = f"rows of other events are left out: {', '.join(others)}"
            self.warnings.append(f"column {column.name!r}: {cause}")
        return _Values(clicked, shown)

    def _counts(
        self, block: Block, special: Mapping[str, Profile], values: _Values, own: bool
    ) -> tuple[Floats, Floats]:
        """Each row's impressions and clicks."""
        ones, column = np.ones(len(block.lines)), special.get("label") or special.get("event")
        if column is None:
            return ones, ones * (not own)
        if "impressions" in special:
            clicks = self._whole(block, column, may_be_blank=True)
            return self._whole(block, special["impressions"], clicks == 0), clicks
        cells = block.cells(column.name)
        if "event" in special:
            return ones * cells.among(values.shown), ones * cells.among(values.clicked)
        if not own:
            return ones, ones * (cells.matching(YES) | (cells.numbers(self._database) > 0))
        return ones, ones * cells.among(values.clicked)

    def _whole(self, block: Block, column: Profile, may_be_blank: Array | bool) -> Floats:
        cells = block.cells(column.name)
        blank = cells.blank() & may_be_blank
        numbers = np.where(blank, 0, cells.numbers(self._database, whole=True))
        right = (numbers >= 0) & (numbers < _MOST_IMPRESSIONS) & (numbers % 1 == 0)
        block.refuse(~right, column.name, "count, which is a whole number from 0")
        return numbers

    def _hashes(self, block: Block, column: Profile | None) -> pa.Array:
        if column is None:
            return pa.nulls(len(block.lines))
        cells = block.cells(column.name)
        ids = pa.table({"id": cells.ids(self._database)})
        query = "SELECT CASE WHEN id NOT IN ('', '-') THEN hash(id) END FROM ids"
        return self._database.run(query, ids=ids)[0].take(cells.codes)

    def _fingerprints(self, block: Block, table: FileTable) -> pa.Array:
        """Equal for rows that differ at most in their index."""
        kept = [c for c in table.columns.values() if why_no_feature(c) != "a row index"]
        cells = {column.name: block.cells(column.name) for column in kept}
        columns = {name: FeatureColumn(one.texts, one.codes) for name, one in cells.items()}
        return pa.array(hashes(columns, len(block.lines)))


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """In fewer and longer ones, which DuckDB inserts at half the cost."""
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= _INSERTED:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)


def slots(table: FileTable, block: Block, column: Profile) -> Floats:
    numbers = block.cells(column.name).numbers(table.database)
    right = (numbers >= 0) & (numbers <= MAX_POSITION) & (numbers % 1 == 0)
    what = "position, which is a whole number from 0 or 1; mend it, or --ignore the column"
    block.refuse(~right, column.name, what)
    return numbers
