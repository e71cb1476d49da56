"""CSV, TSV and Criteo files: find the separator and the header, then stream the rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from adbandit.config.text import fold
from adbandit.files.cells import NUMBERS, Shape, shape_of
from adbandit.files.labels import LABEL_NAMES, is_usual
from adbandit.files.source import BLOCK_ROWS, Block, FileError, Source, open_stream

CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))
_SAMPLE_LINES = 300
_VALID_CELL = re.compile(r' *(?:"(?:[^"]|"")*"|[^" ].*)?')


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    names: Sequence[str]
    header: list[str] | None
    start: int
    """The first line that may hold data."""
    titles: Sequence[Row] = ()


def find_layout(source: Source, columns: Sequence[str], hints: Iterable[str]) -> Layout:
    """`columns` names a file without a header; `hints` are names that a header would hold."""
    with open_stream(source.path) as stream, stream.text() as text:
        sample = "".join(islice(_unmarked(text), _SAMPLE_LINES))
    separators = "\t" if source.format == "criteo" else "\t;,|"
    separator = max(separators, key=lambda mark: _regularity(_sample_rows(sample, mark)))
    rows = _sample_rows(sample, separator)
    if not rows:
        raise FileError(f"{source.path} is empty")
    if not _regularity(rows):
        marks = "tabs" if source.format == "criteo" else "commas, semicolons or tabs"
        raise FileError(f"{source.at(rows[0].line)}: found no columns separated by {marks}")
    width = Counter(len(row.cells) for row in rows if len(row.cells) > 1).most_common(1)[0][0]
    top = next((n for n, row in enumerate(rows) if not _is_title(row, width)), 0)
    known = {fold(name) for name in (*LABEL_NAMES, *hints, *columns) if not is_usual(name)}
    if _is_header(rows[top], rows[top + 1 :], known | {"click", "clicked"}):
        header = rows[top]
        names = CRITEO if source.format == "criteo" else _names(header, source)
        return Layout(separator, names, header.cells, header.line + 1, rows[:top])
    top = next(n for n, row in enumerate(rows) if n == top or not _is_caption(row))
    names = CRITEO if source.format == "criteo" else [f"c{n}" for n in range(width)]
    if columns and len(columns) != len(names):
        raise FileError(
            f"--columns has {len(columns)} names, and {source.path} {len(names)} columns"
        )
    return Layout(separator, columns or names, None, rows[top].line, rows[:top])


def _unmarked(lines: Iterable[str]) -> Iterator[str]:
    """Files joined with `cat` keep their byte-order marks."""
    return (line.lstrip("\ufeff") for line in lines)


def _repeats(cells: Sequence[str], header: Sequence[str]) -> bool:
    """They also repeat their header, which need not be spelt alike."""
    pairs = zip_longest(cells, header, fillvalue="")
    return all(a == b or (fold(a) == fold(b) and not _is_datum(a)) for a, b in pairs)


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(map(fold, names)).items() if count > 1), None)


def _sample_rows(sample: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        pass  # the full read reports it, if this turns out to be the separator
    return rows


def _regularity(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.values(), default=0)


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells if cell.strip()]


def _is_title(row: Row, width: int) -> bool:
    """Spreadsheets pad a title with separators, and a report's heading may have a value too."""
    if any(fold(cell) in LABEL_NAMES[:5] for cell in row.cells):
        return len(_filled(row)) < 2
    return len(_filled(row)) <= max(1, width / 2) or len(row.cells) < width - 1


def _is_caption(row: Row) -> bool:
    """Above a file without a header, only a lone phrase is surely not a row of data."""
    filled = _filled(row)
    return len(filled) == 1 and shape_of(filled[0]) is Shape.TEXT and not is_usual(filled[0])


def _is_header(row: Row, below: Sequence[Row], known: set[str]) -> bool:
    filled = _filled(row)
    if len(filled) > 2 and filled == [str(n) for n in range(len(filled))]:
        return True  # as a data frame numbers its columns
    others = [other.cells for other in below if not _repeats(other.cells, row.cells)]
    columns = list(zip(row.cells, zip_longest(*others, fillvalue=""), strict=False))
    wordy = not any(map(_is_datum, filled))
    named = any(fold(cell) in known and shape_of(cell) is Shape.TEXT for cell in filled)
    if not wordy and not named:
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


def read_delimited(source: Source, layout: Layout) -> Iterator[Block]:
    with open_stream(source.path) as stream, stream.text() as file:
        text: Iterable[str] = islice(_unmarked(file), layout.start - 1, None)
        if layout.separator == "\t":
            text = (_quote(line, len(layout.names)) if '"' in line else line for line in text)
        rows = _rows(text, source, layout)
        while batch := list(islice(rows, BLOCK_ROWS)):
            lines, cells = zip(*batch, strict=True)
            columns = dict(zip(layout.names, zip(*cells, strict=True), strict=True))
            yield Block(source, lines, columns, stream.done())


def _quote(line: str, width: int) -> str:
    """Databases write TSV without quoting, so in a whole row `"Best" deal` is just that text."""
    cells = line.rstrip("\n").split("\t")
    if len(cells) != width or (cells[-1].startswith('"') and cells[-1].count('"') == 1):
        return line
    quoted = (c if _VALID_CELL.fullmatch(c) else '"' + c.replace('"', '""') + '"' for c in cells)
    return "\t".join(quoted) + "\n"


def _rows(text: Iterable[str], source: Source, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(text, delimiter=layout.separator, skipinitialspace=True, strict=True)
    width, line, header = len(layout.names), layout.start, layout.header or ()
    first = fold(header[0]) if header else None
    try:
        for cells in reader:
            following = layout.start + reader.line_num
            if following > line + 1:
                _check_quotes(cells, source, layout, line)
            if "".join(cells).strip() and not (fold(cells[0]) == first and _repeats(cells, header)):
                yield line, cells if len(cells) == width else _fit(cells, source, layout, line)
            line = following
    except csv.Error as error:
        long = ", or a cell is too long" if "limit" in str(error) else ""
        cause = f"a quotation mark is out of place or never closed{long} ({error})"
        raise FileError(f"{source.at(line)}: {cause}") from None


def _check_quotes(cells: list[str], source: Source, layout: Layout, line: int) -> None:
    """Two stray quotation marks would swallow the rows between them."""
    for name, cell in zip(layout.names, cells, strict=False):
        if "\n" in cell and cell.count(layout.separator) >= cell.count("\n") * max(
            2, len(cells) - 1
        ):
            cause = "a quotation mark opens here and takes in the rows below; close it"
            raise FileError(f"{source.at(line, name)}: {cause}")


def _fit(cells: list[str], source: Source, layout: Layout, line: int) -> list[str]:
    """Allow for separators at the end of a line, and nothing else that could shift columns."""
    width = len(layout.names)
    if len(cells) > width and not "".join(cells[width:]).strip():
        return cells[:width]
    absent = layout.names[len(cells) :]
    optional = source.format == "criteo" or all(name.startswith("Unnamed: ") for name in absent)
    if absent and optional:
        return cells + [""] * len(absent)
    cause = (
        f"the row ends before column {absent[0]!r}"
        if absent
        else f"put quotes round any value with {layout.separator!r} in it"
    )
    raise FileError(f"{source.at(line)}: expected {width} cells, found {len(cells)}; {cause}")
