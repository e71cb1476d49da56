"""Finding a CSV file's separator, its header, and any title lines above that.

DuckDB's sniffer is not used: it misreads titles, repeated headers and ragged rows without a word.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from adbandit.core.config.text import fold
from adbandit.datasets.cells import NUMBERS, Shape, shape_of
from adbandit.datasets.delimited import ALIGNED, Layout, tidied
from adbandit.datasets.labels import LABEL_NAMES, is_usual
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import FileError, SourceFile

CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))
_HEAD_LINES = 300


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def find_layout(source: SourceFile, options: FileOptions, warnings: list[str]) -> Layout:
    separator, rows = _head(source, options)
    width, criteo = _commonest_width(rows)[0], source.format == "criteo"
    top = next((n for n, row in enumerate(rows) if not _is_title(row, width)), 0)
    first, below = rows[top], rows[top + 1 :]
    if not criteo and _lacks_a_name(first, below):
        first = _Row(first.line, ["", *first.cells])
    is_header = any(map(source.is_verbatim, first.cells)) or _is_header(first, below, options)
    if header := first.cells if is_header else []:
        names, start = _names(first, source), first.line + 1
    else:
        top = next(n for n, row in enumerate(rows) if n == top or not _is_caption(row))
        names, start = [f"c{n}" for n in range(width)], rows[top].line
    for title in rows[:top]:
        text = " ".join(title.filled)[:60]
        warnings.append(f"{source.at(title.line)}: skipped as a title: {text!r}")
    names = _renamed(list(CRITEO) if criteo else names, bool(header), source, options)
    room = max(len(names), *(len(row.cells) for row in rows)) + 1
    return Layout(separator, names, header, start, room)


def _head(source: SourceFile, options: FileOptions) -> tuple[str, list[_Row]]:
    """The separator that gives the most rows of one width, and the first rows with any text."""
    text = "\n".join(source.head().split("\n", _HEAD_LINES)[:_HEAD_LINES]) + "\n"
    single = options.ids_only or source.is_verbatim(text.partition("\n")[0].strip('"'))
    spaces = [] if single else [ALIGNED, " "]
    marks = ["\t"] if source.format == "criteo" else ["\t", ";", ",", "|", *spaces]
    heads: dict[str, list[_Row]] = {mark: [] for mark in marks}
    for mark, rows in heads.items():
        lines = io.StringIO(tidied(text.encode(), mark).decode())
        reader, line = csv.reader(lines, delimiter=mark[0]), 1
        with suppress(csv.Error):  # DuckDB will say what is wrong, and where
            for cells in reader:
                rows += [_Row(line, cells)] if "".join(cells).strip() else []
                line = reader.line_num + 1
    # Any text has spaces, so they need twice the evidence.
    best = max(marks, key=lambda mark: _commonest_width(heads[mark])[1] / (1 + (" " in mark)))
    if not heads[best] or (_commonest_width(heads[best])[0] < 2 and not single):
        usual = "tabs" if len(marks) == 1 else "commas, semicolons, tabs or spaces"
        raise FileError(f"{source.path} is empty, or has no columns separated by {usual}")
    return best, heads[best]


def _commonest_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _is_title(row: _Row, width: int) -> bool:
    """Spreadsheets pad a title with separators, and a report's heading may have a value too."""
    if any(fold(cell) in LABEL_NAMES[:5] for cell in row.cells):
        return len(row.filled) < 2
    return len(row.filled) <= max(1, width / 2) or len(row.cells) < width - 1


def _is_caption(row: _Row) -> bool:
    """Above a file without a header, only a lone phrase is surely not a row of data."""
    filled = row.filled
    return len(filled) == 1 and shape_of(filled[0]) is Shape.TEXT and not is_usual(filled[0])


def _lacks_a_name(row: _Row, below: Sequence[_Row]) -> bool:
    """R starts each row with its name, and gives that column no header."""
    longer = {len(other.cells) for other in below} == {len(row.cells) + 1}
    unique = len({other.cells[0] for other in below}) == len(below)
    return longer and unique and any(other.cells[-1].strip() for other in below)


def _is_header(row: _Row, below: Sequence[_Row], options: FileOptions) -> bool:
    filled, hints = row.filled, [*LABEL_NAMES, options.label, options.ad_id, *options.columns]
    known = {fold(name) for name in hints if name and not is_usual(name)} | {"click", "clicked"}
    if len(filled) > 2 and filled == [str(n) for n in range(len(filled))]:
        return True  # as a data frame numbers its columns
    others = [other.cells for other in below if [*map(fold, other.filled)] != [*map(fold, filled)]]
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


def _names(header: _Row, source: SourceFile) -> list[str]:
    cells = [re.sub(r"^#\s+", "", header.cells[0]), *header.cells[1:]]
    names = [cell.strip() or f"Unnamed: {n}" for n, cell in enumerate(cells)]
    if twice := _repeated(names):
        raise FileError(f"{source.at(header.line, twice)}: several columns have this name")
    return names


def _renamed(names: list[str], own: bool, source: SourceFile, options: FileOptions) -> list[str]:
    """By `--columns`, unless the file has names of its `own`."""
    given = list(map(fold, options.columns))
    if given and own and given != list(map(fold, names)):
        raise FileError(f"--columns is for files without a header, and {source.path} has one")
    if given and len(given) != len(names):
        raise FileError(f"--columns has {len(given)} names, and {source.path} {len(names)} columns")
    if twice := _repeated(name for name in given if name not in map(fold, options.ignore)):
        raise FileError(f"--columns gives the name {twice!r} to several columns")
    return names if own else list(options.columns) or names


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(map(fold, names)).items() if count > 1), None)
