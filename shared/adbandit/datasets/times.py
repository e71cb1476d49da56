"""Parsing the time column, and choosing the order in which rows are learnt."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Floats
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import WEEKDAY, Shape
from adbandit.datasets.profile import Profile
from adbandit.datasets.roles import TIME_NAMES, named
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable

_CLOCKS = ("", " %H %M", " %H %M %S", " %I %M %p", " %I %M %S %p")
_WORDY = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_FEWEST_CHANGES = 8
_EARLIEST, _LATEST = 3e8, 4e9  # 1979 and 2096


def _parsed(numeric: str) -> str:
    formats = [date + clock for date in (numeric, *_WORDY) for clock in _CLOCKS]
    year_first = [f"%Y %m %d{clock}" for clock in (*_CLOCKS, " %H")]
    return f"""CASE WHEN regexp_matches(text, '^\\d{{4}}[-/.]') THEN coalesce(
            epoch(try_cast(iso AS TIMESTAMPTZ)), epoch(try_strptime({_PLAIN}, {year_first})))
        ELSE epoch(try_strptime({_PLAIN}, {formats})) END"""


def _replaced(text: str, *changes: tuple[str, str]) -> str:
    for pattern, new in changes:
        text = f"regexp_replace({text}, '{pattern}', '{new}', 'g')"
    return text


# No weekday, marks, zone or fraction of a second; and the year before the clock.
_PLAIN = _replaced(
    "lower(text)",
    ("sept ", "sep "),
    (f"^{WEEKDAY}", ""),
    (r"^([a-z]+ +\d+) (\d\d:\d\d:\d\d).* (\d{4})$", r"\1 \3 \2"),
    (r"(\d)t(\d)", r"\1 \2"),
    (r"(\d:\d\d(?::\d\d)?)(?:[.,]\d+)? ?([ap]m)?.*", r"\1 \2"),
    ("[-./,: ]+", " "),
    (" $", ""),
)
_ISO = _replaced("text", (r" ?([-+]\d{4}) [A-Z]+$", r"\1"))
_SECONDS = f"""SELECT {_parsed("%d %m %Y")}, {_parsed("%m %d %Y")}
    FROM (SELECT text, {_ISO} AS iso FROM cells)"""


def as_seconds(times: Floats) -> Floats:
    """Unix times in s, ms, µs or ns, as seconds. Any other number becomes NaN."""
    seconds = np.full(len(times), np.nan)
    for unit in (1, 1e3, 1e6, 1e9):
        fits = (times > _EARLIEST * unit) & (times < _LATEST * unit)
        seconds[fits] = times[fits] / unit
    return seconds


class Times:
    def __init__(self, table: FileTable, column: Profile | None, asked: bool) -> None:
        self._table, self._database, self._asked = table, table.database, asked
        self.column = column
        """None, once `choose` has found that it is not the rows' time."""
        self._note = ""

    def of(self, block: Block) -> list[pa.Array]:
        """Each row's time, reading 01/02/2026 with the day first and with the month first."""
        if self.column is None:
            return [pa.nulls(len(block.lines))] * 2
        cells = block.cells(self.column.name)
        if not self.column.count(Shape.TIME):  # in any unit
            return [pa.array(cells.numbers(self._database), from_pandas=True)] * 2
        found = self._database.run(_SECONDS, cells=cells.table())
        return [column.take(cells.codes) for column in found.columns]

    def choose(self) -> str | None:
        """Which of the two, in `rows`: the one that reads more cells, or else spans less time."""
        if self.column is None:
            return None
        day, month = (
            self._database.one(f"""SELECT count(*) - count({name}),
                coalesce(max({name}) - min({name}), 0),
                min(n) FILTER ({name} IS NULL), count(*) FROM rows WHERE shown > 0""")
            for name in ("time", "other_time")
        )
        unread, _, first, rows = min(day, month, key=lambda found: found[:2])
        if day[0] == month[0] and day[1] != month[1]:
            self._note = f", with the {'day' if day[1] < month[1] else 'month'} first"
        if unread and self._asked:
            raise FileError(f"{self._table.at(first, self.column.name)}: this is no date or time")
        name = "time" if day[:2] <= month[:2] else "other_time"
        if unread > 0.01 * rows:
            cause = f"{unread:,} such cells are no times, so the rows are not put in their order"
            self._table.warnings.append(f"{self._table.at(first, self.column.name)}: {cause}")
        elif not self._asked and (fault := self._fault(self.column, name)):
            self._table.warnings.append(
                f"column {self.column.name!r} {fault}, so the rows are not put in its order; "
                "--time says otherwise"
            )
        else:
            return name
        self.column = None
        return None

    def _fault(self, column: Profile, name: str) -> str | None:
        """Why a column that was only guessed is not when the ads were shown."""
        one, rows = self._database.one, "FROM rows WHERE shown > 0"
        clock = (
            "max(time) BETWEEN 1e4 AND 235959 AND bool_and(time % 100 < 60 AND time % 1e4 < 6e3)"
        )
        if not column.count(Shape.TIME) and one(f"SELECT count(*) > 20 AND {clock} {rows}")[0]:
            return "holds times of day"
        if named([column], TIME_NAMES):
            return None
        fixed = f"SELECT min({name}) = max({name}) AS fixed, count(ad) AS rows {rows} GROUP BY ad"
        if one(f"SELECT bool_and(fixed) AND max(rows) > 1 FROM ({fixed})")[0]:
            return "has one date for each ad"
        if named([column], ["created(_at)?"]):
            return None
        steps = f"SELECT {name} - lag({name}) OVER () AS step {rows}"
        rises, falls = one(f"SELECT count_if(step > 0), count_if(step < 0) FROM ({steps})")
        mixed = rises and falls and min(rises, falls) > max(rises, falls) / 10
        return "may not say when the ad was shown" if mixed else None

    def order(self, column: Callable[[str], Floats], counts: bool) -> tuple[bool, str]:
        """Whether the impressions with these columns must be sorted, and what to tell the user."""
        backwards, by_label = _examine(column, counts)
        if self.column:
            found = f"by {self.column.name}{self._note}"
            return backwards or by_label, found + (
                "; the rows were sorted" if backwards or by_label else ", as in the file"
            )
        if by_label:
            return True, "shuffled, as the file's order follows the label and it has no time"
        return False, "as in the file, which has no time (--time)"


def _examine(column: Callable[[str], Floats], counts: bool) -> tuple[bool, bool]:
    """Whether time ever runs backwards, and whether the order follows the label."""
    (forwards, backwards), clicks = _turns(column("time")), column("clicks")
    rows, clicked = len(clicks), clicks.sum()
    if counts:
        turns = _turns(clicks), _turns(clicks / column("shown"))
        by_label = any(max(two) > _FEWEST_CHANGES + 9 * min(two) for two in turns)
    else:  # fewer than half the changes between neighbours that a random order has
        by_label = sum(_turns(clicks)) + _FEWEST_CHANGES < clicked * (1 - clicked / rows)
    return bool(backwards), bool(forwards < rows - 1 and by_label)


def _turns(values: Floats) -> tuple[int, int]:
    """How often they rise from one row to the next, and how often they fall."""
    before, after = values[:-1], values[1:]
    return int(np.count_nonzero(after > before)), int(np.count_nonzero(after < before))
