"""Using ids to drop repeated rows, and to match each click to its impression.

This works on the database's tables `rows` and `clicks`, which hold hashes of the ids.
"""

from typing import TypeAlias

from adbandit.core.config.text import fold
from adbandit.datasets.cells import Shape
from adbandit.datasets.labels import CLICKS_NAMES, FLAG_NAMES, counts_clicks, label_likeness
from adbandit.datasets.profile import Profile
from adbandit.datasets.roles import AD_NAMES, ID_NAMES, find_events, named
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable

Columns: TypeAlias = dict[str, Profile]
"""By role."""

_MOST_COPIES, _MOST_SLOTS = 10, 100  # rows for one id and ad; for one id, where no ad is known
_SAME = "rows.id = clicked.id AND coalesce(rows.ad = clicked.ad, true)"


class Joins:
    """It sets or removes the role `request id` in `special`."""

    def __init__(self, table: FileTable, special: Columns, warnings: list[str]) -> None:
        self._table, self._database = table, table.database
        self._special, self._warnings = special, warnings
        self._own = list(table.columns.values())

    def keys(self, clicks: FileTable | None) -> tuple[Columns, Columns]:
        """The columns that tie clicks to impressions, in the log and in the file of clicks."""
        theirs = self._keys_of(clicks) if clicks else {}
        column = self._special.get("request id")
        if clicks or "event" in self._special:
            if column is None:
                raise FileError(
                    f"{self._table.path} has a row for each event, but no request_id or "
                    f"impression_id to join them by; {self._hint()}"
                )
            for one in (column, theirs.get("request id", column)):
                refuse_rounded(one)
        column = column or named(self._own, ["(event|row)_?id"])
        return {"request id": column} if column else {}, theirs

    def has_click_rows(self) -> bool:
        """Whether rows that are labelled as clicks follow up other rows, their impressions."""
        column = self._special.get("request id")
        if (
            not column
            or _rounded(column)
            or self._table.is_export
            or "impressions" in self._special
        ):
            return False
        if "ad id" not in self._special and not find_events(self._own):
            return False  # they may be the slots of one request
        one, shown = self._database.one, "FROM rows WHERE clicks = 0 AND id NOT NULL"
        # Ids that recur would pair by chance. The rough count spares most logs the exact one.
        if one(f"SELECT count(*) > 3 * approx_count_distinct(hash(id, ad)) {shown}")[0]:
            return False
        (clicks,) = one("SELECT count(*) FROM rows WHERE clicks > 0")
        (paired,) = one(f"""SELECT count(DISTINCT clicked.n)
            FROM ({shown}) AS rows JOIN (FROM rows WHERE clicks > 0) AS clicked ON {_SAME}""")
        unique = f"SELECT count(*) <= 1.5 * count(DISTINCT (id, ad)) {shown}"
        return bool(paired > 0.8 * clicks and one(unique)[0])

    def drop_repeats(self, column: Profile, joined: bool) -> None:
        database = self._database
        database.run("""CREATE TABLE shared AS
            SELECT id, ad, count(*) AS rows, min(whole) < max(whole) AS differ
            FROM rows WHERE id NOT NULL AND shown > 0 GROUP BY id, ad HAVING count(*) > 1""")
        if database.one("FROM shared") and not _rounded(column) and self._is_id(column, joined):
            # An id that many different rows have is a placeholder, such as 0.
            database.run(f"DELETE FROM shared WHERE differ AND rows > {_MOST_COPIES}")
            self._keep_first("whole", "true", "repeats an earlier row; {} such rows count once")
            again = "has the id and ad of an earlier impression; {} such rows count"
            by_id = "event" in self._special and "ad id" not in self._special and _of_one(column)
            if joined:
                self._keep_first("id, ad", f"ad NOT NULL OR {by_id}", f"{again} once")
        database.run("DROP TABLE shared")

    def join(self, clicks: FileTable) -> None:
        database = self._database
        database.run(f"""
            CREATE TABLE clicked AS SELECT id, ad, min(n) AS n, count(*) AS times,
                    max(conversions) AS conversions
                FROM clicks WHERE clicks > 0 GROUP BY id, ad, CASE WHEN id IS NULL THEN n END;
            CREATE TABLE matches AS
                SELECT min(rows.n) AS n, clicked.n AS click, count(*) AS rows,
                    count(*) > 1 AND count(DISTINCT rows.ad) <> 1 AS unclear
                FROM rows JOIN clicked ON {_SAME} WHERE shown > 0 GROUP BY click""")
        lost = "FROM clicked WHERE n NOT IN (SELECT click FROM matches)"
        total, extra = database.one("SELECT count(*), sum(times - 1) FROM clicked")
        unmatched, first = database.one(f"SELECT count(*), min(n) {lost}")
        unclear, click, rows = database.one(
            "SELECT count(*), min(click), arg_min(rows, click) FROM matches WHERE unclear"
        )
        if unclear > total / 100:
            raise FileError(
                f"{clicks.at(click)}: this click's id is that of {rows} impressions, and "
                "nothing says which ad was clicked; give both an ad's column, named alike"
            )
        if unmatched > total / 2:
            cause = f"{unmatched:,} of {total:,} clicks match no impression, such as this one"
            raise FileError(f"{clicks.at(first)}: {cause}; {self._hint()}")
        self._report(lost, clicks, "this click matches no impression; {} such are left out")
        self._report(
            "FROM (SELECT click AS n FROM matches WHERE unclear)",
            clicks,
            "this click names none of its request's ads; {} such are left out",
        )
        self._report(
            "FROM matches WHERE rows > 1 AND NOT unclear",
            self._table,
            "other rows have its ids; in {} such cases only the first gets the click",
        )
        self._warnings += [f"{extra:,} repeated clicks count once"] if extra else []
        database.run("""
            UPDATE rows SET clicks = 1 WHERE n IN (SELECT n FROM matches WHERE NOT unclear);
            UPDATE rows SET conversions = 1 WHERE n IN (SELECT n FROM matches WHERE NOT unclear
                AND click IN (SELECT n FROM clicked WHERE conversions > 0));
            DROP TABLE clicked; DROP TABLE matches""")

    def _keys_of(self, clicks: FileTable) -> Columns:
        theirs = list(clicks.columns.values())
        # Beside `impression_id`, a click's `id` is its own number.
        pairs = [*((name, name) for name in ID_NAMES), *(("id", name) for name in ID_NAMES)]
        for ours, name in (*pairs, ("id", "id")):
            if (left := named(self._own, [ours])) and (right := named(theirs, [name])):
                break
        else:
            cause = f"{clicks.path} shares no request_id or impression_id with {self._table.path}"
            raise FileError(f"--clicks: {cause}; {clicks.listing()}")
        if name == "id" and len(theirs) > 1:
            self._warnings.append(
                f"{clicks.path} is joined by {right.name!r}; if that is the click's own number, "
                "rename the column that points to the impression to impression_id"
            )
        self._special["request id"], ad = left, self._special.get("ad id")
        flags = [column for column in theirs if label_likeness(column) == 2]
        label = named(list(filter(counts_clicks, theirs)), [FLAG_NAMES, CLICKS_NAMES])
        label = label or named(flags, ["label"])
        if not label and (other := named(flags, ["target|y"])):
            self._warnings.append(
                f"each row of {clicks.path} is a click; if {other.name!r} says which are, "
                "rename it to click"
            )
        found = {
            "request id": right,
            "ad id": ad and (clicks.columns.get(fold(ad.name)) or named(theirs, AD_NAMES)),
            "label": label,
            "event": None if label else find_events(theirs),
        }
        return {role: column for role, column in found.items() if column}

    def _hint(self) -> str:
        if event := self._special.get("event"):
            return f"if each row is one impression, add --label {event.name}, or name another label"
        return "check that the files cover the same time, and that ids are filled and spelt alike"

    def _is_id(self, column: Profile, joined: bool) -> bool:
        """A name proves nothing: `display_id` may be a screen, and `event_id` a football match."""
        (rows,) = self._database.one("SELECT count(id) FROM rows WHERE shown > 0")
        extra, differ = self._database.one("SELECT sum(rows - 1), count_if(differ) FROM shared")
        keys, slates = rows - extra, "ad id" not in self._special and not _of_one(column)
        if rows > keys * (_MOST_SLOTS if slates else _MOST_COPIES):
            cause = f"column {column.name!r} is no id of an impression, as its values recur"
            if joined:
                raise FileError(f"{self._table.path}: {cause}, so clicks cannot be joined by it")
            self._special.pop("request id", None)
            self._warnings.append(f"{cause}; equal rows all count")
            return False
        if joined:
            return True
        if slates:  # with no ad to tell them apart, equal rows may be a request's several slots
            return not differ
        if differ <= keys / 100:
            return True
        self._warnings.append(
            f"in {differ:,} cases, rows that differ have the same {column.name!r} and ad; "
            "each counts as an impression"
        )
        return bool(named([column], ID_NAMES[:2]))

    def _keep_first(self, key: str, where: str, message: str) -> None:
        self._database.run(f"""CREATE TABLE repeats AS
            SELECT n FROM rows SEMI JOIN shared
                ON rows.id = shared.id AND rows.ad IS NOT DISTINCT FROM shared.ad
            WHERE shown > 0 AND ({where})
            QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY time, n) > 1""")
        self._report("FROM repeats", self._table, message)
        self._database.run("DELETE FROM rows WHERE n IN (FROM repeats); DROP TABLE repeats")

    def _report(self, rows: str, table: FileTable, message: str) -> None:
        count, first = self._database.one(f"SELECT count(*), min(n) {rows}")
        if count:
            self._warnings.append(f"{table.at(first)}: {message.format(f'{count:,}')}")


def refuse_rounded(column: Profile) -> None:
    if _rounded(column) and (seen := column.seen(Shape.POINT, Shape.COMMA)):
        cause = f"a spreadsheet has rounded the id to {seen.cell!r}"
        raise FileError(f"{seen.place}: {cause}; export the column again as text")


def _rounded(column: Profile) -> bool:
    seen = column.seen(Shape.POINT, Shape.COMMA)
    return bool(seen and "e+" in seen.cell.lower())


def _of_one(column: Profile) -> bool:
    """The id is that of an impression, and not of a request."""
    return bool(named([column], [ID_NAMES[0], "(event|row)_?id"]))
