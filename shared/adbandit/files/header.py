"""Which of a text file's first rows are titles, which is the header, and where the data begins."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from adbandit.config.text import fold
from adbandit.files.cells import NUMBERS, Shape, shape_of
from adbandit.files.labels import LABEL_NAMES, is_usual
from adbandit.files.options import FileOptions
from adbandit.files.source import FileError, Source

CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


class Layout(NamedTuple):
    names: Sequence[str]
    header: list[str] | None
    start: int
    """The first line that may hold data."""
    titles: Sequence[Row]


def find_layout(rows: Sequence[Row], source: Source, options: FileOptions) -> Layout:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1) or Counter([1])
    width = widths.most_common(1)[0][0]
    top = next((n for n, row in enumerate(rows) if not _is_title(row, width)), 0)
    hints = [*LABEL_NAMES, options.label or "", options.ad_id or "", *options.columns]
    known = {fold(name) for name in hints if name and not is_usual(name)} | {"click", "clicked"}
    criteo, first, below = source.format == "criteo", rows[top], rows[top + 1 :]
    if not criteo and _lacks_a_name(first, below):
        first = Row(first.line, ["", *first.cells])
    if _is_header(first, below, known):
        return Layout(
            CRITEO if criteo else _names(first, source), first.cells, first.line + 1, rows[:top]
        )
    top = next(n for n, row in enumerate(rows) if n == top or not _is_caption(row))
    names = CRITEO if criteo else [f"c{n}" for n in range(width)]
    if options.columns and len(options.columns) != len(names):
        counts = f"{len(options.columns)} names, and {source.path} {len(names)} columns"
        raise FileError(f"--columns has {counts}")
    return Layout(options.columns or names, None, rows[top].line, rows[:top])


def repeats(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Files joined with `cat` repeat their header, which need not be spelt alike."""
    pairs = zip_longest(cells, header, fillvalue="")
    return all(a == b or (fold(a) == fold(b) and not _is_datum(a)) for a, b in pairs)


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(map(fold, names)).items() if count > 1), None)


def _is_title(row: Row, width: int) -> bool:
    """Spreadsheets pad a title with separators, and a report's heading may have a value too."""
    if any(fold(cell) in LABEL_NAMES[:5] for cell in row.cells):
        return len(row.filled) < 2
    return len(row.filled) <= max(1, width / 2) or len(row.cells) < width - 1


def _is_caption(row: Row) -> bool:
    """Above a file without a header, only a lone phrase is surely not a row of data."""
    filled = row.filled
    return len(filled) == 1 and shape_of(filled[0]) is Shape.TEXT and not is_usual(filled[0])


def _lacks_a_name(row: Row, below: Sequence[Row]) -> bool:
    """R starts each row with its name, and gives that column no header."""
    longer = {len(other.cells) for other in below} == {len(row.cells) + 1}
    unique = len({other.cells[0] for other in below}) == len(below)
    return longer and unique and any(other.cells[-1].strip() for other in below)


def _is_header(row: Row, below: Sequence[Row], known: set[str]) -> bool:
    filled = row.filled
    if len(filled) > 2 and filled == [str(n) for n in range(len(filled))]:
        return True  # as a data frame numbers its columns
    others = [other.cells for other in below if not repeats(other.cells, row.cells)]
    columns = list(zip(row.cells, zip_longest(*others, fillvalue=""), strict=False))
    wordy = not any(map(_is_datum, filled))
    if not wordy and not any(fold(c) in known and shape_of(c) is Shape.TEXT for c in filled):
        return False
    if wordy and any(
        shape_of(top) is Shape.TEXT and all(map(_is_datum, rest)) for top, rest in columns
    ):
        return True
    return not any(top.strip() and top in rest for top, rest in columns)


def _is_datum(cell: str) -> bool:
    """Whether the cell could hardly be a column's name."""
    shapes = (*NUMBERS, Shape.CODE, Shape.BOOLEAN, Shape.TIME)
    return shape_of(cell) in shapes or cell.strip().lower() in ("yes", "no")


def _names(header: Row, source: Source) -> list[str]:
    cells = [re.sub(r"^#\s+", "", header.cells[0]), *header.cells[1:]]
    names = [cell.strip() or f"Unnamed: {n}" for n, cell in enumerate(cells)]
    if twice := repeated(names):
        raise FileError(f"{source.at(header.line, twice)}: several columns have this name")
    return names
