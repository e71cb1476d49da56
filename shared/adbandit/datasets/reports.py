"""Cleaning an ad platform's report: finding rows of totals, and result columns such as CTR."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import Shape, shape_of
from adbandit.datasets.database import DuckDB
from adbandit.datasets.labels import counts_clicks
from adbandit.datasets.profile import CODE_NAME, Profile
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable

_RATIOS = r"(.*_)?(ctr|click_?(through_)?rate|[ev]?cp[cma]|cvr|roas|acos)(_.*)?"
_RESULTS = f"{_RATIOS}|cost|spend|revenue|conversions|(quality|.*rate)_ranking|result_indicator"
_AMOUNTS = (
    r"(.*_)?(clicks|impr(essions?)?|interactions?|engagements?|conv|conver(ted|sions?)|purchases?"
    r"|orders|units|leads|installs|results|sales|cost|spen[dt]|revenue|reach|rpm|budget|views"
    r"|(thru)?plays|watched|likes|actions|(avg|average)_pos(ition)?|quality_score)(_.*)?"
    r"|frequency|position|comments|shares"
)
_KEYS = r"(.*_)?(price|rating|age|hour|day_of|week|month|year|size|width|height|name|group)(_.*)?"
_SYMBOL = r"[<>]? ?[-+$€£¥₹\d][\d.,\s]*[%$€£¥₹]?"  # 12%, $5.10
_UNIT = r"([^\W\d]{0,3}\W+|[A-Z]{3})?\d[\d\W]*\D{0,3}"  # also Rs.40.5, USD12, 5 kr

_SUM = "(?:total[est]?|totaal|gesamt|summe|suma|razem|toplam|итого|合計|合计|总计)"
_OF_A_PART = rf"{_SUM}(?:\pZ?[:(\x{{ff1a}}]| [-\x{{2013}}\x{{2014}}] ).*"
_TOTAL = rf"(?:grand|sub)?[- ]?(?:{_SUM}|{_OF_A_PART})|\S+ total"
_FOOTER, _WORD, _NO_KEY, _PREFIX, _GAP, _DATA = range(6)  # signs of a total, the surest first
_FEWEST_ROWS = 10  # among fewer, a sum or a likeness may be chance
_CLOSE, _KEY_SHAPES = 0.95, (Shape.TEXT, Shape.TIME)
# Rows with a sign up to `last` are totals if each level of them adds up to the rest of the file.
# An account's total may be larger, as it covers rows that the report does not list.
_TOTALS = f"""WITH marked AS (FROM rows JOIN signs USING (n) WHERE sign > {_FOOTER}),
    sums AS (SELECT file, last, sign <= last AS total, count(*) AS rows, sum(shown) AS shown,
        sum(clicks) AS clicks FROM marked, range({_WORD}, {_DATA}) AS _(last) GROUP BY ALL),
    lasts AS (SELECT file, max(last) AS last FROM sums AS a JOIN sums AS b USING (file, last)
        WHERE a.total AND NOT b.total AND b.shown > 0 AND (last = {_WORD} AND a.shown >= b.shown
            OR b.rows > 1 AND a.shown % b.shown = 0 AND a.shown / b.shown BETWEEN 1 AND a.rows
            AND a.clicks * b.shown = b.clicks * a.shown) GROUP BY file)
    SELECT n FROM marked LEFT JOIN lasts USING (file) WINDOW whole AS (PARTITION BY file)
    QUALIFY sign <= last OR sign = {_WORD} AND clicks > shown
        -- In any language, the first or the last row may be the sum of the others.
        OR last IS NULL AND n IN (min(n) OVER whole, max(n) OVER whole)
        AND count(*) OVER whole >= CASE WHEN sign < {_DATA} THEN 3 ELSE {_FEWEST_ROWS} END
        AND 2 * shown = sum(shown) OVER whole AND 2 * clicks = sum(clicks) OVER whole
    UNION SELECT n FROM signs WHERE sign = {_FOOTER}"""


def clean_report(table: FileTable, special: Mapping[str, Profile]) -> Iterator[str]:
    """Takes the totals out of the database's `rows`, caps the clicks, and says what it did."""
    run, one = table.database.run, table.database.one
    run("CREATE TABLE signs (n BIGINT, file INT, sign INT)")
    for block in table.blocks():
        signs, file = _signs(block, table, special), table.sources.index(block.source)
        new = pa.table({"n": block.first + np.arange(len(signs)), "sign": signs})
        run("INSERT INTO signs SELECT n, ?, sign FROM new", file, new=new)
    run(f"CREATE TABLE totals AS {_TOTALS}; DELETE FROM rows WHERE n IN (FROM totals)")
    count, row = one("SELECT count(*), min(n) FROM totals")
    if count:
        more = f", as are {count - 1:,} more" * (count > 1)
        yield f"{table.at(row)}: skipped as the total of other rows{more}"
    for row in one(f"SELECT n FROM rows JOIN signs USING (n) WHERE sign = {_WORD} ORDER BY n"):
        cause = "looks like a total, but the other rows do not add up to it"
        yield f"{table.at(row)}: {cause}; it is learnt, so remove it if it is one"
    # Platforms count a second click on one impression, and a click on the day after it.
    row, clicks, shown, count, lost, most = one("""SELECT min(n), arg_min(clicks, n),
        arg_min(shown, n), count(*), sum(clicks - shown),
        2 * sum(clicks) > (SELECT sum(clicks) FROM rows) FROM rows WHERE clicks > shown""")
    if count:
        found = f"{table.at(row)}: {clicks:.0f} clicks on {shown:.0f} impressions"
        if most:
            name = special["impressions"].name
            hint = f"if {name!r} is no count of them, name it in --ad-features or --ignore"
            raise FileError(f"{found}, and most clicks are in such rows; {hint}")
        run("UPDATE rows SET clicks = shown WHERE clicks > shown")
        yield f"{found}; {count:,} such rows are capped, which leaves out {lost:,.0f} clicks"


def _signs(block: Block, table: FileTable, special: Mapping[str, Profile]) -> Array:
    keys = [special.get("ad id"), time := special.get("time")]
    signs, footer = np.full(len(block.lines), _DATA), np.zeros(len(block.lines), bool)
    for column in table.columns.values():
        if column not in keys and column.kind != "code" and not column.count(*_KEY_SHAPES):
            continue
        cells = block.cells(column.name)
        blank = cells.blank() | cells.matching("-+|all")
        if column is time and column.count(Shape.TIME):
            blank = (cells.shapes != Shape.TIME)[cells.codes]
        found = cells.matching(_TOTAL), blank & (column in keys), cells.matching(r"totals?\b.*")
        signs = np.minimum(signs, np.select([*found, blank], range(_WORD, _DATA), _DATA))
        footer |= cells.matching(_OF_A_PART)
    # `Total: Other` adds up to nothing in the file, but no row of data follows it.
    last = np.append(np.diff(block.lines) > 1, True)
    for row in np.flatnonzero(signs == _WORD)[::-1]:
        last[row] = last[row] or (last[row + 1] and signs[row + 1] == _WORD)
    return np.where(footer & last, _FOOTER, signs)


def is_count_of_clicks(column: Profile) -> bool:
    """Such as `Link clicks`, but not `Invalid clicks` or `Units sold (clicks)`."""
    rest, found = re.subn(r"(^|_)(clicks|click_?throughs|taps)(?=_|$)", "", _words(column))
    others = f"{_RESULTS}|{_AMOUNTS}|(.*_)?(invalid|last|previous|per|rate|share)(_.*)?"
    return bool(found) and counts_clicks(column) and not re.fullmatch(others, rest)


def named_results(columns: Sequence[Profile]) -> list[Profile]:
    """`cost_model` and `conversion_goal` are known beforehand, but hold no amounts."""
    found = [
        column
        for column in columns
        if re.fullmatch(_RESULTS, _words(column))
        or (re.fullmatch(_AMOUNTS, _words(column)) and _holds(column, _UNIT))
    ]
    # Beside these, a platform's other figures are results too, and no list could name them all.
    headed = (c for c in columns if " " in c.name and not re.fullmatch(_KEYS, _words(c)))
    return found + [column for column in headed if found and _holds(column, _SYMBOL)]


def _words(column: Profile) -> str:
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column.name)).lower()


def _holds(column: Profile, amount: str) -> bool:
    cells = [cell for cell in column.values if shape_of(cell) > Shape.BLANK]
    amounts = [cell for cell in cells if re.fullmatch(amount, cell)]
    if column.name != column.feature or CODE_NAME.search(column.name):
        return False
    return column.kind == "number" or len(amounts) > len(cells) / 2


def results_among(
    columns: Sequence[Profile], block: Block, counts: pa.Table, database: DuckDB
) -> Iterator[Profile]:
    """Those whose numbers rise and fall with the impressions or the clicks."""
    for column in (column for column in columns if column.kind == "number"):
        numbers = block.cells(column.name).numbers(database, whole=not column.count(Shape.POINT))
        known = numbers >= 0
        if len(np.unique(numbers[known])) < _FEWEST_ROWS:
            continue
        for name in ("shown", "clicks"):
            pair = np.sqrt([numbers[known], counts[name].to_numpy()[known]])
            if np.ptp(pair[1]) and np.corrcoef(pair)[0, 1] > _CLOSE:
                yield column
                break
