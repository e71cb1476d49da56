"""CSV, TSV and Criteo files, parsed by DuckDB. Each row keeps its line, for messages."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.arrays import Array, Ints
from adbandit.config.text import fold
from adbandit.files.database import Database
from adbandit.files.header import Layout, Row, repeats
from adbandit.files.source import FileError, Piece, Source

_HEAD_LINES, _MOST_COLUMNS, _MOST_CELLS = 300, 10_000, 3_000_000
_EMPTY_LINE = "\x1e"  # DuckDB would skip the line, and later ones would get wrong numbers
_VALID_CELL = re.compile(r' *(?:"(?:[^"]|"")*"|[^" ].*)?')
_QUOTE_FAULT = "a quotation mark is out of place or never closed"


class Delimited:
    """`head` has the first rows that are not empty."""

    def __init__(self, source: Source, database: Database, one_column: bool = False) -> None:
        self._source, self._database = source, database
        self._path, self._lines, self._quoted = database.scratch(), 0, False
        text = "\n".join(next(source.texts(), "").split("\n", _HEAD_LINES)[:_HEAD_LINES]) + "\n"
        marks = "\t" if source.format == "criteo" else "\t;,|"
        found = {mark: self._parse_head(text, mark) for mark in marks if mark in text}
        if not found and '" "' in text:  # as R writes a table
            found = {" ": self._parse_head(text, " ")}
        self._separator = max(found, key=lambda mark: _regularity(found[mark]), default=",")
        self.head = found.get(self._separator) or self._parse_head(text, self._separator)
        if not self.head:
            raise FileError(f"{source.path} is empty")
        if not _regularity(self.head) and not one_column:
            marks = "tabs" if source.format == "criteo" else "commas, semicolons or tabs"
            raise FileError(
                f"{source.at(self.head[0].line)}: found no columns separated by {marks}"
            )
        self.decimal = "," if self._separator == ";" else "."
        """The usual mark with its separator."""

    def pieces(self, layout: Layout) -> Iterator[Piece]:
        width, line = len(layout.names), 1
        room = max(width, *(len(row.cells) for row in self.head)) + 1
        self._write(self._source.texts(), self._separator, width)
        try:
            for batch in self._read(self._separator, room, strict=True):
                columns, lines, line = self._numbered(batch.columns, line, layout)
                kept = (lines >= layout.start) & ~_filler(columns, layout.header or ())
                if not kept.all():
                    columns, lines = [column.filter(kept) for column in columns], lines[kept]
                self._check_widths(columns, lines, layout.names)
                named = dict(zip(layout.names, columns, strict=False))
                yield Piece(lines, named, {}, (line - 1) / self._lines)
        except (duckdb.InvalidInputException, OSError) as error:
            if not (at := re.search(r"CSV Error on Line: (\d+)", str(error))):
                raise
            raise self._fault(int(at[1]), layout.names, str(error)) from None
        if line <= self._lines:  # DuckDB ends quietly at a quotation that is still open
            raise FileError(f"{self._source.at(max(line - 1, 1))}: {_QUOTE_FAULT}")
        self._path.unlink()

    def _write(self, texts: Iterator[str], separator: str, width: int) -> None:
        """A copy in UTF-8 with one kind of line end, which is all that DuckDB reads."""
        self._lines = 0
        with self._path.open("w", encoding="utf-8") as file:
            for text in texts:
                if '"' in text:
                    self._quoted, text = True, _tidy_quotes(text, separator, width)
                if "\n\n" in text or text[0] == "\n":
                    text = re.sub(r"(?m)^\n", f"{_EMPTY_LINE}\n", text)
                self._lines += text.count("\n")
                file.write(text)

    def _read(self, separator: str, room: int, strict: bool) -> pa.RecordBatchReader:
        """A cell that its row lacks is null."""
        connection = self._database.open()
        return connection.read_csv(
            str(self._path),
            columns={f"c{n}": "VARCHAR" for n in range(room)},
            sep=separator,
            quotechar='"',
            escapechar='"',
            na_values="\x01",
            header=False,
            auto_detect=False,
            null_padding=True,
            parallel=False,
            strict_mode=strict,
        ).to_arrow_reader(min(_MOST_CELLS // room, 2**16))

    def _parse_head(self, text: str, separator: str) -> list[Row]:
        counts = [line.count(separator) + 1 for line in text.split("\n")]
        self._write(iter([text]), separator, max(counts, key=counts.count))
        rows, line = [], 1
        for batch in self._read(separator, min(2 * max(counts), _MOST_COLUMNS), strict=False):
            for cells in zip(*batch.to_pydict().values(), strict=True):
                rows.append(Row(line, [cell.lstrip(" ") for cell in cells if cell is not None]))
                line += 1 + "".join(rows[-1].cells).count("\n")
        return [row for row in rows if row.filled]

    def _numbered(
        self, columns: list[pa.Array], line: int, layout: Layout
    ) -> tuple[list[pa.Array], Ints, int]:
        """With each row's first line, and the line after the last row."""
        heights, opened = np.ones(len(columns[0]), np.int64), []
        for n, column in enumerate(columns if self._quoted else ()):
            if (data := column.buffers()[2]) and b"\n" in data.to_pybytes():
                breaks, marks = (_counts(column, text) for text in ("\n", self._separator))
                heights += breaks
                columns[n] = pc.replace_substring(column, _EMPTY_LINE, "")
                swallowed = (breaks > 0) & (marks >= breaks * max(2, len(layout.names) - 1))
                opened += [
                    (row, name)
                    for row in np.flatnonzero(swallowed)[:1]
                    for name in layout.names[n : n + 1]
                ]
        lines = line + heights.cumsum() - heights
        for row, name in opened:
            cause = "a quotation mark opens here and takes in the rows below; close it"
            raise FileError(f"{self._source.at(lines[row], name)}: {cause}")
        return columns, lines, line + int(heights.sum())

    def _check_widths(self, columns: list[pa.Array], lines: Ints, names: Sequence[str]) -> None:
        """Allow for separators at the end of a line, and nothing else that could shift columns."""
        named = [n for n, name in enumerate(names) if not name.startswith("Unnamed: ")]
        needed = columns[0 if self._source.format == "criteo" else max(named, default=0)]
        wrong = needed.is_null().to_numpy(False)
        for column in columns[len(names) :]:
            wrong |= ~_matching(column, "")
        if wrong.any():
            found = sum(column[wrong.argmax()].is_valid for column in columns)
            raise self._fault(lines[wrong.argmax()], names, f"Found: {found}")

    def _fault(self, line: int, names: Sequence[str], detail: str) -> FileError:
        found = re.search(r"Found: (\d+)", detail)
        if "line size" in detail.lower():
            cause = f"the row is over 2 MB long, or {_QUOTE_FAULT}"
        elif not found or _line(self._path, line).count('"') % 2:
            cause = _QUOTE_FAULT
        else:
            absent = names[int(found[1]) :]
            cause = f"expected {len(names)} cells, found {found[1]}; " + (
                f"the row ends before column {absent[0]!r}"
                if absent
                else f"put quotes round any value with {self._separator!r} in it"
            )
        return FileError(f"{self._source.at(line)}: {cause}")


def _regularity(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.values(), default=0)


def _tidy_quotes(text: str, separator: str, width: int) -> str:
    """Databases write TSV without quoting, so in a whole row `"Best" deal` is just that text."""

    def quoted(line: str) -> str:
        cells = line.split("\t")
        if len(cells) != width or (cells[-1].startswith('"') and cells[-1].count('"') == 1):
            return line
        return "\t".join(
            c if _VALID_CELL.fullmatch(c) else '"' + c.replace('"', '""') + '"' for c in cells
        )

    if '  "' in text and separator != " ":  # DuckDB allows one space before a quotation
        text = re.sub(rf'(?m)(^|{re.escape(separator)}) +"(?!")', r'\1"', text)
    if separator != "\t":
        return text
    return "\n".join(quoted(line) if '"' in line else line for line in text.split("\n"))


def _filler(columns: Sequence[pa.Array], header: Sequence[str]) -> Array:
    """Empty rows and repeated headers."""
    empty, headers = np.arange(len(columns[0])), np.arange(len(columns[0]) if header else 0)
    for n, column in enumerate(columns):
        empty = empty[_matching(column.take(empty), "")]
        if len(headers) and n < len(header):
            words = map(re.escape, fold(header[n]).split("_"))
            headers = headers[_matching(column.take(headers), r"[-_\s]*".join(words))]
    found = np.zeros(len(columns[0]), bool)
    found[empty] = True
    for row in headers.tolist():
        found[row] |= repeats([column[row].as_py() or "" for column in columns], header)
    return found


def _matching(column: pa.Array, pattern: str) -> Array:
    """Nulls match too."""
    if column.null_count == len(column):
        return np.ones(len(column), bool)
    whole = rf"(?i)^[\s\pZ{_EMPTY_LINE}]*{pattern}\s*$"
    return np.asarray(pc.match_substring_regex(column, whole).fill_null(True))


def _counts(column: pa.Array, text: str) -> Ints:
    return np.asarray(pc.count_substring(column, text).fill_null(0))


def _line(path: Path, number: int) -> str:
    with path.open(encoding="utf-8") as file:
        return next(islice(file, number - 1, None), "")
