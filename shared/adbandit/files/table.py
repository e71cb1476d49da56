"""One or more files of any format as one table, examined in a first pass over every row."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from adbandit.config.text import fold
from adbandit.files.cells import Shape
from adbandit.files.delimited import CRITEO, Layout, find_layout, read_delimited, repeated
from adbandit.files.options import FileOptions
from adbandit.files.profile import Profile
from adbandit.files.records import read_json_lines, read_parquet
from adbandit.files.source import Block, Cell, FileError, Source, open_stream

Progress: TypeAlias = Callable[[float], None]
"""Is told the share of a pass that is done, from 0 to 1."""

FORMATS = ("csv", "tsv", "jsonl", "parquet", "criteo")
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
    b"\xfd7zX": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
}


class Table:
    def __init__(
        self, paths: Sequence[Path], options: FileOptions, progress: Progress | None = None
    ) -> None:
        self.sources = [Source(path, _format_of(path, options.format)) for path in paths]
        self.columns: dict[str, Profile] = {}
        """By folded name, in the order of the file."""
        self.rows = 0
        self.warnings = [
            f"{path} is given {count} times, and its rows count each time"
            for path, count in Counter(path.resolve() for path in paths).items()
            if count > 1
        ]
        self._layouts: dict[Source, Layout] = {}
        for source in self.sources:
            if not source.typed:
                self._layouts[source] = self._layout(source, options)
        self._scan(progress)
        if not self.rows or not self.columns:
            raise FileError(f"{', '.join(map(str, paths))}: no rows of data")

    def _layout(self, source: Source, options: FileOptions) -> Layout:
        layout = find_layout(source, options.columns, filter(None, [options.label, options.ad_id]))
        for line, cells in layout.titles:
            title = " ".join(filter(None, cells))[:60]
            self.warnings.append(f"{source.at(line)}: skipped as a title: {title!r}")
        if layout.header and options.columns and not self._same(layout.names, options.columns):
            raise FileError(f"--columns is for files without a header, and {source.path} has one")
        ignored = set(map(fold, options.ignore))
        if twice := repeated(name for name in options.columns if fold(name) not in ignored):
            raise FileError(f"--columns gives the name {twice!r} to several columns")
        first = next(iter(self._layouts.values()), layout)
        if layout.header is None and len(layout.names) == len(first.names):
            return layout._replace(names=first.names)  # a later part of a file that was split
        return layout

    @staticmethod
    def _same(names: Sequence[str], others: Sequence[str]) -> bool:
        return list(map(fold, names)) == list(map(fold, others))

    def _scan(self, progress: Progress | None) -> None:
        had: dict[Source, set[str]] = {}
        for block in self.blocks(progress):
            had.setdefault(block.source, set()).update(block.columns)
            for name in block.columns:
                if fold(name) not in self.columns:
                    self.columns[fold(name)] = column = Profile(name)
                    if self.rows:  # the rows before it lack it
                        column.add(Block(self.sources[0], [1], {}, 0))
            for column in self.columns.values():
                column.add(block)
            self.rows += len(block.lines)
        for source, names in had.items():
            absent = [c.name for c in self.columns.values() if c.name not in names]
            if absent := [name for name in absent if not name.startswith("Unnamed: ")]:
                self.warnings.append(f"{source.path} lacks {', '.join(absent)}: read as missing")

    def blocks(self, progress: Progress | None = None) -> Iterator[Block]:
        sizes = [source.path.stat().st_size for source in self.sources]
        for n, source in enumerate(self.sources):
            for block in self._read(source):
                yield self._respell(block)
                if progress:
                    progress((sum(sizes[:n]) + block.done * sizes[n]) / sum(sizes))

    def _read(self, source: Source) -> Iterator[Block]:
        if source.format == "parquet":
            return read_parquet(source)
        if source.format == "jsonl":
            return read_json_lines(source)
        return read_delimited(source, self._layouts[source])

    def _respell(self, block: Block) -> Block:
        """Each column keeps the spelling that it was first seen in."""
        spelt = {key: column.name for key, column in self.columns.items()}
        columns: dict[str, Sequence[Cell]] = {}
        for found, cells in block.columns.items():
            name = spelt.setdefault(fold(found), found)
            if name in columns:
                pairs = zip(columns[name], cells, strict=True)
                cells = [old if new is None else new for old, new in pairs]
            columns[name] = cells
        return block._replace(columns=columns)

    def get(self, name: str) -> Profile | None:
        """A column by its name, by its name within a request, or by its number."""
        for key in (fold(name), f"features.{fold(name)}", f"context.{fold(name)}"):
            if key in self.columns:
                return self.columns[key]
        count = len(self.columns)
        if re.fullmatch(r"-?\d{1,6}", name.strip()) and -count <= int(name) < count:
            return list(self.columns.values())[int(name)]
        return None

    def find(self, name: str, flag: str) -> Profile:
        if column := self.get(name):
            return column
        close = difflib.get_close_matches(fold(name), self.columns, 1, 0.75)
        hint = f"did you mean {self.columns[close[0]].name!r}?" if close else self.listing()
        raise FileError(f"{flag}: {self.sources[0].path} has no column {name!r}; {hint}")

    def listing(self) -> str:
        names = [column.name for column in self.columns.values()]
        shown = names if len(names) <= 20 else [*names[:16], "...", *names[-3:]]
        return f"the columns, numbered 0 to {len(names) - 1}, are {', '.join(shown)}"

    def settle(self, categorical: Sequence[Profile]) -> None:
        criteo = CRITEO[14:] if self.sources[0].format == "criteo" else ()
        for column in self.columns.values():
            column.settle(column in categorical or column.name in criteo)

    def settle_decimals(self, column: Profile, decimal: str | None) -> None:
        """Is 1,234 a thousand? Ask the rest of its column, then the rest of its file."""
        numbers = [other for other in self.columns.values() if other.kind == "number"]
        for (source, shape), seen in column.first.items():
            if shape is not Shape.EITHER or column.kind != "number":
                continue
            marks = {decimal} if decimal else _marks([column], source) or _marks(numbers, source)
            usual = "," if self._layouts[source].separator == ";" else "."
            if not marks and usual in str(seen.cell):
                marks = {usual}
                if usual == ",":
                    cause = f"{seen.cell!r} is read as a fraction; --decimal . says otherwise"
                    self.warnings.append(f"{seen.place}: {cause}")
            if len(marks) != 1:
                raise FileError(
                    f"{seen.place}: {seen.cell!r} could be a fraction or have a thousands mark; "
                    "give the decimal mark with --decimal . or --decimal ,"
                )
            column.decimal[source] = marks.pop()


def _marks(columns: Sequence[Profile], source: Source) -> set[str]:
    shapes = {".": Shape.POINT, ",": Shape.COMMA}
    return {mark for mark in shapes for c in columns if (source, shapes[mark]) in c.first}


def _format_of(path: Path, given: str | None) -> str:
    """By content, since names lie."""
    if given is not None and given.lower() not in FORMATS:
        raise FileError(f"--format is one of {', '.join(FORMATS)}, not {given!r}")
    with open_stream(path) as stream:
        magic = stream.data.read(4)
        if magic in _FOREIGN:
            raise FileError(f"{path} is {_FOREIGN[magic]}")
        if given or magic == b"PAR1":
            return (given or "parquet").lower()
        stream.data.seek(0)
        with stream.text() as text:
            start = text.read(4096).lstrip()
    if re.match(r"\[\s*\{", start):
        raise FileError(f"{path} is a JSON array; write one object a line, as `jq -c '.[]'` does")
    if start.count("\0") > 4:
        raise FileError(f"{path} is binary, and not CSV, TSV, JSON Lines or Parquet")
    named = {".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]}
    return "jsonl" if named or start.startswith("{") else "csv"
