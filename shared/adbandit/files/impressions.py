"""Which rows are impressions, and their clicks, whatever form the log has.

The result is the database's table `impressions (n, time, shown, exposure, clicks)`, where `n` is
the row of the files that has the features. Only numbers and hashes enter the joins.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.arrays import Array, Floats
from adbandit.config import Settings
from adbandit.config.text import fold
from adbandit.files.blocks import Block
from adbandit.files.cells import Cells, Shape
from adbandit.files.labels import LABEL_NAMES, label_likeness, read_labels
from adbandit.files.options import FileOptions
from adbandit.files.profile import Profile
from adbandit.files.roles import (
    AD_NAMES,
    CLICK_EVENTS,
    ID_NAMES,
    SHOWN_EVENTS,
    Roles,
    find_events,
    named,
    why_no_feature,
)
from adbandit.files.source import FileError
from adbandit.files.table import Table
from adbandit.files.times import Times
from adbandit.schema import MAX_POSITION

_MOST_IMPRESSIONS = 1e12  # in one row
_ROW = "n BIGINT, id UBIGINT, ad UBIGINT, whole UBIGINT, time DOUBLE, other_time DOUBLE"
_COUNTS = "shown DOUBLE, exposure DOUBLE, clicks DOUBLE"


class Impressions:
    def __init__(
        self, table: Table, roles: Roles, options: FileOptions, settings: Settings | None
    ) -> None:
        self._table, self._special, self._database = table, roles.special, table.database
        self.warnings: list[str] = []
        self.first_position = 0 if table.ours else 1
        """A file that never has position 0 counts from 1."""
        self.times = Times(table, self._special.get("time"), asked=options.time is not None)
        clicks = None
        if options.clicks:
            others = options.for_another_file(ids_only=True)
            clicks = Table([options.clicks], others, self._database, settings)
        keys = self._keys(clicks)
        self._load("rows", table, self._special | keys[0], options.click_value)
        self._drop_repeats(joined=bool(clicks) or "event" in self._special)
        if clicks:
            self._load("clicks", clicks, keys[1], None)
            self._join(clicks, by_ad="ad id" in keys[1])
        elif "event" in self._special:
            self._database.run("CREATE TABLE clicks AS FROM rows WHERE clicks > 0")
            with_ad, total = self._database.one("SELECT count(ad), count(*) FROM clicks")
            self._join(table, by_ad=with_ad == total > 0)
        elif "impressions" in self._special:
            self._drop_total()
        self._database.run(f"""CREATE TABLE impressions AS
            SELECT n, {self.times.choose()} AS time, shown, exposure, clicks
            FROM rows WHERE shown > 0 ORDER BY n; DROP TABLE rows; DROP TABLE IF EXISTS clicks""")

    def _keys(self, clicks: Table | None) -> tuple[dict[str, Profile], dict[str, Profile]]:
        """The columns that tie clicks to impressions, in the log and in the file of clicks."""
        table, own = self._table, list(self._table.columns.values())
        if clicks is None:
            if "event" in self._special and "request id" not in self._special:
                event = self._special["event"].name
                raise FileError(
                    f"{table.path} has a row for each event, but no request_id or impression_id to "
                    f"join them by; if each row is one impression, add --label {event}"
                )
            row_id = self._special.get("request id") or named(own, ["(event|row)_?id"])
            return {"request id": row_id} if row_id else {}, {}
        theirs = list(clicks.columns.values())
        for name in (*ID_NAMES, "id"):
            if (left := named(own, [name])) and (right := named(theirs, [name])):
                break
        else:
            cause = f"{clicks.path} shares no request_id or impression_id with {table.path}"
            raise FileError(f"--clicks: {cause}; {clicks.listing()}")
        self._special["request id"], ad = left, self._special.get("ad id")
        label = named([c for c in theirs if label_likeness(c) == 2], [*LABEL_NAMES, "clicks"])
        found = {
            "request id": right,
            "ad id": ad and (clicks.columns.get(fold(ad.name)) or named(theirs, AD_NAMES)),
            "label": label,
            "event": None if label else find_events(theirs),
        }
        return {}, {role: column for role, column in found.items() if column}

    def _load(
        self, name: str, table: Table, special: Mapping[str, Profile], yes: str | None
    ) -> None:
        clicked: list[str] = []
        if "label" in special and "impressions" not in special:
            clicked, note = read_labels(special["label"], yes)
            self.warnings += filter(None, [note])
        elif events := special.get("event"):
            clicked = [c for c in events.values if re.fullmatch(CLICK_EVENTS, fold(c)) or c == yes]
            self.warnings += _check_events(events, clicked, table is self._table)
        self._database.run(f"CREATE TABLE {name} ({_ROW}, {_COUNTS})")
        for block in table.blocks():
            size, own = len(block.lines), table is self._table
            shown, clicks = self._counts(block, special, clicked, own)
            exposure = shown
            if table.ours:
                shown = shown * _among(block.cells("trusted"), "(?i)true")
                exposure = shown * ~_among(block.cells("pending"), "(?i)true")
            if own and (column := special.get("position")) and shown.any():
                first = slots(table, block.take(np.flatnonzero(shown)), column).min()
                self.first_position = min(self.first_position, int(first))
            rows = [
                block.first + np.arange(size),
                *(self._hashes(block, special.get(role)) for role in ("request id", "ad id")),
                self._fingerprints(block, table) if "request id" in special else pa.nulls(size),
                *(self.times.of(block) if own else [pa.nulls(size)] * 2),
                *(shown, exposure, clicks),
            ]
            self._database.run(
                f"INSERT INTO {name} FROM new", new=pa.table(rows, list("abcdefghi"))
            )

    def _counts(
        self, block: Block, special: Mapping[str, Profile], clicked: list[str], own: bool
    ) -> tuple[Floats, Floats]:
        """Each row's impressions and clicks."""
        ones, column = np.ones(len(block.lines)), special.get("label") or special.get("event")
        if column is None:
            return ones, ones * (not own)
        if "impressions" in special:
            shown, clicks = (self._whole(block, special[role]) for role in ("impressions", "label"))
            if (wrong := clicks > shown).any():
                raise FileError(
                    f"{block.at(int(row := wrong.argmax()))}: {clicks[row]:.0f} clicks on "
                    f"{shown[row]:.0f} impressions; if {special['impressions'].name!r} does not "
                    "count the row's impressions, name it in --ad-features or --ignore"
                )
            return shown, clicks
        cells = block.cells(column.name)
        clicks = np.asarray(pc.is_in(cells.texts, pa.array(clicked, pa.string())))[cells.codes]
        words = f"(?i){SHOWN_EVENTS.replace('_?', '[-_ ]?')}"
        return ones * (_among(cells, words) if "event" in special else 1), ones * clicks

    def _whole(self, block: Block, column: Profile) -> Floats:
        cells = block.cells(column.name)
        numbers = cells.numbers(self._database, whole=True)
        if column is self._special["label"]:
            numbers = np.where(cells.shapes[cells.codes] <= Shape.BLANK, 0, numbers)
        if (wrong := ~((numbers >= 0) & (numbers < _MOST_IMPRESSIONS) & (numbers % 1 == 0))).any():
            cause = f"{block.text(row := int(wrong.argmax()), column.name)!r} is no count"
            raise FileError(
                f"{block.at(row, column.name)}: {cause}, which is a whole number from 0"
            )
        return numbers

    def _hashes(self, block: Block, column: Profile | None) -> pa.Array:
        if column is None:
            return pa.nulls(len(block.lines))
        cells, query = (
            block.cells(column.name),
            "SELECT CASE WHEN id <> '' THEN hash(id) END FROM ids",
        )
        hashes = self._database.run(query, ids=pa.table({"id": cells.ids(self._database)}))[0]
        return hashes.take(cells.codes)

    def _fingerprints(self, block: Block, table: Table) -> Array:
        """Equal for rows that differ at most in their index."""
        kept = [c for c in table.columns.values() if why_no_feature(c) != "a row index"]
        columns = [block.cells(column.name) for column in kept]
        cells = pa.table({"text": pa.concat_arrays([one.texts for one in columns])})
        hashes = self._database.run("SELECT hash(text) FROM cells", cells=cells)[0].to_numpy()
        found = np.zeros(len(block.lines), np.uint64)
        for texts, _, codes in columns:
            found, hashes = (
                found * np.uint64(0x9E3779B97F4A7C15) + hashes[codes],
                hashes[len(texts) :],
            )
        return found

    def _drop_repeats(self, joined: bool) -> None:
        """With no ad to tell them apart, equal rows of one request may be its several slots."""
        database, column = self._database, self._special.get("request id")
        if not database.one("SELECT count(id) FROM rows")[0]:
            return
        if column and not re.match("imp", fold(column.name)) and "ad id" not in self._special:
            slates = "SELECT 1 FROM rows WHERE shown > 0 GROUP BY id HAVING min(whole) < max(whole)"
            if not joined and database.one(slates):
                return
        database.run("""
            CREATE TABLE repeats AS SELECT n FROM rows JOIN (
                SELECT whole, min(n) AS first FROM rows WHERE id NOT NULL
                GROUP BY whole HAVING count(*) > 1) USING (whole)
            WHERE n > first""")
        self._report("FROM repeats", self._table, "repeats an earlier row; {} such rows count once")
        database.run("DELETE FROM rows WHERE n IN (FROM repeats); DROP TABLE repeats")

    def _join(self, clicks: Table, by_ad: bool) -> None:
        database, key = self._database, "id, ad" if by_ad else "id"
        database.run(f"""
            CREATE TABLE clicked AS SELECT {key}, min(n) AS n, count(*) AS times
                FROM clicks WHERE clicks > 0 GROUP BY ALL;
            CREATE TABLE matches AS
                SELECT min(rows.n) AS n, clicked.n AS click, count(*) AS rows,
                    count(DISTINCT ad_of_row) AS ads
                FROM (SELECT *, ad AS ad_of_row FROM rows WHERE shown > 0) AS rows
                JOIN clicked USING ({key}) GROUP BY click""")
        if found := database.one(
            "SELECT click, rows FROM matches WHERE rows > 1 AND ads <> 1 ORDER BY 1"
        ):
            raise FileError(
                f"{clicks.at(found[0])}: this click's id is that of {found[1]} impressions, and "
                "nothing says which ad was clicked; give both an ad's column, named alike"
            )
        lost = "FROM clicked WHERE n NOT IN (SELECT click FROM matches)"
        (total, extra), (unmatched, first) = (
            database.one("SELECT count(*), sum(times - 1) FROM clicked"),
            database.one(f"SELECT count(*), min(n) {lost}"),
        )
        if unmatched > total / 2:
            hint = "check that the files cover the same time, and spell ids alike"
            if event := self._special.get("event"):
                hint = f"if each row is one impression, add --label {event.name}"
            cause = f"{unmatched:,} of {total:,} clicks match no impression, such as this one"
            raise FileError(f"{clicks.at(first)}: {cause}; {hint}")
        self._report(lost, clicks, "this click matches no impression; {} such are left out")
        several = "FROM matches WHERE rows > 1"
        self._report(
            several,
            self._table,
            "other rows have its ids; in {} such cases only the first gets the click",
        )
        self.warnings += [f"{extra:,} repeated clicks count once"] if extra else []
        database.run("""UPDATE rows SET clicks = 1 WHERE n IN (SELECT n FROM matches);
            DROP TABLE clicked; DROP TABLE matches""")

    def _drop_total(self) -> None:
        """Reports end with a row that adds up the others."""
        query = """FROM rows WHERE n IN (0, (SELECT max(n) FROM rows))
            AND (SELECT count(*) > 2 FROM rows)
            AND (2 * shown, 2 * clicks) = (SELECT (sum(shown), sum(clicks)) FROM rows)"""
        for (row,) in filter(None, [self._database.one(f"SELECT n {query}")]):
            self.warnings.append(f"{self._table.at(row)}: skipped as the total of the other rows")
            self._database.run("DELETE FROM rows WHERE n = ?", row)

    def _report(self, rows: str, table: Table, message: str) -> None:
        count, first = self._database.one(f"SELECT count(*), min(n) {rows}")
        if count:
            self.warnings.append(f"{table.at(first)}: {message.format(f'{count:,}')}")


def slots(table: Table, block: Block, column: Profile) -> Floats:
    numbers = block.cells(column.name).numbers(table.database)
    if (wrong := ~((numbers >= 0) & (numbers <= MAX_POSITION) & (numbers % 1 == 0))).any():
        row = int(wrong.argmax())
        raise FileError(
            f"{block.at(row, column.name)}: {block.text(row, column.name)!r} "
            "is no position, which is a whole number from 0 or 1; "
            "mend it, or leave the column out with --ignore"
        )
    return numbers


def _among(cells: Cells, pattern: str) -> Array:
    return np.asarray(
        np.asarray(pc.match_substring_regex(cells.texts, f"^(?:{pattern})$"))[cells.codes]
    )


def _check_events(column: Profile, clicked: list[str], with_impressions: bool) -> Iterator[str]:
    shown = [cell for cell in column.values if re.fullmatch(SHOWN_EVENTS, fold(cell))]
    if column.many or not clicked or (with_impressions and not shown):
        found = ", ".join(map(repr, list(column.values)[:8]))
        raise FileError(
            f"--event: {column.name!r} should hold 'impression' and 'click', not {found}"
        )
    if others := {cell: n for cell, n in column.values.items() if cell not in (*shown, *clicked)}:
        listed = ", ".join(f"{cell!r} ({count:,})" for cell, count in others.items())
        yield f"column {column.name!r}: rows of other events are left out: {listed}"
