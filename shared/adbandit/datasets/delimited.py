"""Parsing CSV, TSV and Criteo files. Each row keeps its line, for messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.arrays import Array, Ints
from adbandit.core.config.text import fold
from adbandit.datasets.database import DuckDB
from adbandit.datasets.source import FileError, RawBlock, SourceFile
from adbandit.datasets.splitting import split

ALIGNED = "  "  # as a separator, any number of spaces
_MOST_CELLS = 3_000_000
_EMPTY_LINE = "\x1e"  # DuckDB would skip the line, and later ones would get wrong numbers
_TSV_CELL = r'(?<![^\t\n])(?:"(?:(?:[^"\t]|"")*|(?:[^"\n]|"")*)(?:" *(?=[\t\n])|\Z)|("[^\t\n]*))'
_QUOTE_FAULT = "a quotation mark is out of place or never closed"
_DIALECT: dict[str, Any] = {"quotechar": '"', "escapechar": '"', "na_values": "\x01"}
_DIALECT |= {"header": False, "auto_detect": False, "null_padding": True, "parallel": False}


class Layout(NamedTuple):
    separator: str
    names: Sequence[str]
    header: Sequence[str]
    """As it is written; empty if there is none."""
    start: int
    """The first line that may hold data."""
    room: int
    """More cells than any row should have, titles included."""

    @property
    def most_rows(self) -> int:
        """Of a block."""
        return min(_MOST_CELLS // self.room, 2**16)


def tidied(data: bytes, separator: str) -> bytes:
    """Without spaces that only align columns, and with TSV quoted as DuckDB expects."""
    if separator == ALIGNED:
        return re.sub(rb'(?m)("[^"]*")|^ +| +$|( ) +', rb"\1\2", data)
    if b'"' not in data:
        return data
    text = data.decode()
    if ' "' in text and separator != " ":
        text = re.sub(rf'(?m)(^|{re.escape(separator)}) +"(?!")', r'\1"', text)
    if separator == "\t":  # databases quote nothing, so `"Best" deal` is just text
        text = re.sub(
            _TSV_CELL, lambda m: '"' + m[1].replace('"', '""') + '"' if m[1] else m[0], text
        )
    return text.encode()


def read_lines(
    source: SourceFile, layout: Layout, database: DuckDB, text: bytes, line: int
) -> RawBlock:
    """Text that is `tidied`, has a row on each line, and begins at `line`."""
    if columns := split(text, layout.separator[0], len(layout.names)):
        columns, lines = _data_rows(columns, line + np.arange(len(columns[0])), layout)
    else:
        parts = read_delimited(source, layout, database, [text.decode()], line)
        table = pa.concat_tables(part for part, _ in parts)
        *columns, numbers = (column.combine_chunks() for column in table.columns)
        lines = numbers.to_numpy()
    return RawBlock(lines, dict(zip(layout.names, columns, strict=True)), {})


def read_delimited(
    source: SourceFile, layout: Layout, database: DuckDB, texts: Iterable[str], line: int
) -> Iterator[tuple[pa.Table, float]]:
    """Any text that is `tidied`: its columns and then its lines, with the share that is read."""
    path, first, types = database.scratch(), line, {f"c{n}": "VARCHAR" for n in range(layout.room)}
    total, connection = _copy(texts, path), database.open()
    try:
        rows = connection.read_csv(str(path), columns=types, sep=layout.separator[0], **_DIALECT)
        for batch in rows.to_arrow_reader(layout.most_rows):
            columns, lines, line = _numbered(batch.columns, line, source, layout)
            columns, lines = _data_rows(columns, lines, layout)
            if (wrong := lines[_misfits(columns, source, layout)]).size:
                raise _fault(source, layout, path, first, wrong[0])
            kept = [*columns[: len(layout.names)], lines]
            yield pa.table(kept, list(map(str, range(len(kept))))), (line - first) / total
    except (duckdb.InvalidInputException, OSError) as error:
        if not (
            at := re.search(r"CSV Error on Line: (\d+)(?:\nOriginal Line: (.{,40}))?", str(error))
        ):
            raise
        raise _fault(source, layout, path, first, first + int(at[1]) - 1, at[2] or "") from None
    if line < first + total:  # DuckDB ends quietly at a quotation that is still open
        raise FileError(f"{source.at(max(line - 1, 1))}: {_QUOTE_FAULT}")
    path.unlink()


def _copy(texts: Iterable[str], path: Path) -> int:
    """In UTF-8 with one kind of line end, which is all that DuckDB reads. Returns the lines."""
    count = 0
    with path.open("w", encoding="utf-8") as file:
        for text in texts:
            if "\n\n" in text or text[0] == "\n":
                text = re.sub(r"(?m)^\n", f"{_EMPTY_LINE}\n", text)
            count += text.count("\n")
            file.write(text)
    return count


def _data_rows(columns: list[pa.Array], lines: Ints, layout: Layout) -> tuple[list[pa.Array], Ints]:
    """Without titles, blank rows and headers."""
    # Files that were joined with `cat` repeat their header, perhaps spelt otherwise.
    words = [r"[-_\s]*".join(map(re.escape, fold(name).split("_"))) for name in layout.header]
    kept = (lines >= layout.start) & ~_rows_of(columns, []) & ~_rows_of(columns, words)
    if kept.all():
        return columns, lines
    return [column.filter(kept).cast(pa.string()) for column in columns], lines[kept]


def _numbered(
    columns: list[pa.Array], line: int, source: SourceFile, layout: Layout
) -> tuple[list[pa.Array], Ints, int]:
    """With each row's first line, and the line after the last row."""
    heights = np.ones(len(columns[0]), np.int64)
    for n, (name, column) in enumerate(zip(layout.names, columns, strict=False)):
        if (data := column.buffers()[2]) and b"\n" in data.to_pybytes():
            breaks, marks = (
                np.asarray(pc.count_substring(column, text).fill_null(0))
                for text in ("\n", layout.separator[0])
            )
            heights += breaks
            if (opened := (breaks > 0) & (marks >= breaks * max(2, len(layout.names) - 1))).any():
                place = source.at(line + heights[: opened.argmax()].sum(), name)
                raise FileError(f"{place}: a quotation mark takes in the rows below; close it")
            columns[n] = pc.replace_substring(column, _EMPTY_LINE, "")
    return columns, line + heights.cumsum() - heights, line + int(heights.sum())


def _rows_of(columns: Sequence[pa.Array], patterns: Sequence[str]) -> Array:
    """Whether a row's first cells match these, and the rest are blank."""
    found = np.ones(len(columns[0]), bool)
    for n, column in enumerate(columns):
        whole = rf"(?i)^[\s\pZ{_EMPTY_LINE}]*{''.join(patterns[n : n + 1])}\s*$"
        if found.all() and isinstance(column, pa.DictionaryArray):
            found[:] = pc.match_substring_regex(column.dictionary, whole).take(column.indices)
        elif found.any():
            cells = column.filter(found).cast(pa.string())
            found[found] = pc.match_substring_regex(cells.fill_null(""), whole)
    return found


def _misfits(columns: Sequence[pa.Array], source: SourceFile, layout: Layout) -> Array:
    """Allow for separators at the end of a line, and nothing else that could shift columns."""
    named = [n for n, name in enumerate(layout.names) if not name.startswith("Unnamed: ")]
    needed = columns[0 if source.format == "criteo" else max(named, default=0)]
    return np.asarray(np.asarray(needed.is_null()) | ~_rows_of(columns[len(layout.names) :], []))


def _fault(
    source: SourceFile, layout: Layout, path: Path, first: int, row: int, start: str = ""
) -> FileError:
    """DuckDB counts a cell with line breaks as one line, so the row's `start` may lie lower."""
    with path.open(encoding="utf-8") as file:
        lines = (
            one for one in enumerate(file, first) if one[0] >= row and one[1].startswith(start)
        )
        line, text = next(lines, (row, '"'))
    names, found = layout.names, re.sub('"[^"]*"', "", text).count(layout.separator[0]) + 1
    cause = f"expected {len(names)} cells, found {found}; "
    if text.count('"') % 2 or found == len(names):
        cause = f"{_QUOTE_FAULT}, or the row is over 2 MB long"
    elif found < len(names):
        cause += f"the row ends before column {names[found]!r}"
    else:
        cause += f"put quotes round any value with {layout.separator[0]!r} in it"
    return FileError(f"{source.at(line)}: {cause}")
