"""One or more files of any format as one table. They are read once, and kept on disk in blocks."""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.config import Settings
from adbandit.core.config.text import fold
from adbandit.datasets import labelled
from adbandit.datasets.blocks import Block, StoredBlock
from adbandit.datasets.cells import Shape, examine, verbatim
from adbandit.datasets.database import DuckDB
from adbandit.datasets.delimited import Layout, read_delimited
from adbandit.datasets.discovery import find_sources
from adbandit.datasets.header import CRITEO, find_layout
from adbandit.datasets.options import FileOptions
from adbandit.datasets.prefetch import prefetch
from adbandit.datasets.profile import Profile
from adbandit.datasets.records import read_json_lines, read_parquet, spread, typed_columns
from adbandit.datasets.source import FileError, RawBlock, SourceFile

Progress: TypeAlias = Callable[[float], None]
"""Called with the fraction of a pass that is done, from 0 to 1."""


class FileTable:
    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions,
        database: DuckDB,
        settings: Settings | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`settings` say how the events of an export are joined."""
        self.database, self._options, self.path = database, options, paths[0]
        self.warnings: list[str] = []
        self.sources = find_sources(paths, options, database, self.warnings)
        self.columns: dict[str, Profile] = {}
        """By folded name, in the order of the file."""
        self.rows, self.is_export = 0, False
        """`is_export`: it was written by `adbandit export`."""
        self.lacking: dict[SourceFile, list[Profile]] = {}
        """The columns that only other files have."""
        self._blocks: list[StoredBlock] = []
        self._first_layout: Layout | None = None
        self._separators: dict[SourceFile, str] = {}
        self._read_all(settings, progress or (lambda _: None))
        if not self.rows or not self.columns:
            raise FileError(f"{', '.join(map(str, paths))}: no rows of data")
        self._choose_kinds()

    def blocks(self) -> Iterator[Block]:
        return (stored.load() for stored in self._blocks)

    def at(self, row: int, column: str | None = None) -> str:
        block = next(one for one in reversed(self._blocks) if one.first <= row).load()
        return block.at(row - block.first, column)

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
        raise FileError(f"{flag}: {self.path} has no column {name!r}; {hint}")

    def listing(self) -> str:
        names = [column.name for column in self.columns.values()]
        shown = names if len(names) <= 20 else [*names[:16], "...", *names[-3:]]
        return f"the columns, numbered 0 to {len(names) - 1}, are {', '.join(shown)}"

    def choose_decimal_mark(self, column: Profile) -> None:
        """Is 1,234 a thousand? Ask the rest of its column, then the rest of its file."""
        numbers = [other for other in self.columns.values() if other.kind == "number"]
        for (source, shape), seen in column.first.items():
            if shape is not Shape.EITHER or column.kind != "number":
                continue
            given, usual = (
                self._options.decimal,
                "," if self._separators.get(source) == ";" else ".",
            )
            marks = {given} if given else _marks([column], source) or _marks(numbers, source)
            if not marks and usual in seen.cell:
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

    def _read_all(self, settings: Settings | None, progress: Progress) -> None:
        raw = [one for one in self.sources if labelled.is_raw_export(one)]
        files = [one for one in self.sources if one not in raw[1:]]
        had: dict[SourceFile, set[str]] = {}
        for n, source in enumerate(files):
            pieces = self._joined(raw, settings) if source in raw else self._pieces(source)
            for piece in pieces:
                if len(piece.lines):
                    had.setdefault(source, set()).update(self._add(piece, source))
                progress((n + piece.done) / len(files))
        lacking = []
        for source, keys in had.items():
            self.lacking[source] = [one for key, one in self.columns.items() if key not in keys]
            if absent := [
                c.name for c in self.lacking[source] if not c.name.startswith("Unnamed: ")
            ]:
                lacking.append(f"{source.path} lacks {', '.join(absent)}: read as missing")
        self.warnings += [] if self.is_export else lacking[:5]

    def _joined(self, exports: list[SourceFile], settings: Settings | None) -> Iterator[RawBlock]:
        first = 1
        for batch in labelled.from_exports(exports, self.database, settings, self.warnings):
            lines, first = np.arange(len(batch)) + first, first + len(batch)
            yield RawBlock(lines, {}, typed_columns(batch, exports[0], self.database), 1)

    def _pieces(self, source: SourceFile) -> Iterator[RawBlock]:
        if source.format == "parquet":
            return read_parquet(source, self.database, self._options.ignore)
        if source.format == "jsonl":
            return read_json_lines(source, self.database)
        layout = find_layout(source, self._options, self.warnings)
        self._separators[source] = layout.separator
        first = self._first_layout = self._first_layout or layout
        if not layout.header and len(layout.names) == len(first.names):
            layout = layout._replace(names=first.names)  # a later part of a file that was split
        return prefetch(read_delimited(source, layout, self.database))

    def _add(self, piece: RawBlock, source: SourceFile) -> Sequence[str]:
        """Returns the keys of its columns."""
        database, size, texts, typed = self.database, len(piece.lines), piece.texts, piece.typed
        names = [*texts, *typed]
        if labelled.is_labelled(names):
            self.is_export = True
            if "ad_id" in texts:
                typed["ad_id"] = labelled.unescaped(texts.pop("ad_id"), database)
        for name in ("context", "features"):
            if name in texts and not source.verbatim and _holds_objects(texts[name], database):
                typed |= spread(name, texts.pop(name), source, database)
        for name, value in source.partitions.items():
            if fold(name) not in map(fold, names):
                texts[name] = pa.repeat(value, size)
        merged: dict[str, tuple[str, pa.Array, bool]] = {}
        for name, array in (*texts.items(), *typed.items()):
            if (key := fold(name)) in merged:  # JSON keys that are spelt in two ways
                name, array = merged[key][0], pc.coalesce(array, merged[key][1])
            merged[key] = name, array, name in typed
        found = {
            key: verbatim(database, array, is_typed)
            for key, (name, array, is_typed) in merged.items()
            if source.is_verbatim(name)
        }
        for is_typed in (False, True):
            keys = [
                key for key, (*_, one) in merged.items() if one == is_typed and key not in found
            ]
            found |= zip(
                keys, examine(database, [merged[key][1] for key in keys], is_typed), strict=True
            )
        block = Block(source, self.rows, piece.lines, found)
        for key in [*(key for key in map(fold, names) if key in merged), *merged]:
            if key not in self.columns:
                self.columns[key] = column = Profile(merged[key][0])
                column.lacked_by(self.rows, self.sources[0])
        for column in self.columns.values():
            column.add(block)
        self._blocks.append(block.store(database.scratch()))
        self.rows += size
        return list(merged)

    def _choose_kinds(self) -> None:
        options, criteo = self._options, CRITEO[14:] * (self.sources[0].format == "criteo")
        known = {fold(name) for name in (*options.known_categorical, *criteo)}
        coded, sets = (
            [self.get(name) for name in names] for names in (options.categorical, options.sets)
        )
        for column in self.columns.values():
            separator = self._separator(column) if column in sets else ""
            column.choose_kind(
                column in coded or fold(column.feature) in known, separator, self.is_export
            )

    def _separator(self, column: Profile) -> str:
        """What separates a set's members. The first cell that has several may come late."""
        for mark in "|;":
            cells = (block.cells(column.name).texts for block in self.blocks())
            if any(pc.any(pc.match_substring(texts, mark)).as_py() for texts in cells):
                return mark
        return ","


def _holds_objects(texts: pa.Array, database: DuckDB) -> bool:
    query = """SELECT bool_and(text ^@ '{' AND json_valid(text)) FROM cells WHERE text <> ''"""
    return bool(database.run(query, cells=pa.table({"text": texts}))[0][0].as_py())


def _marks(columns: Sequence[Profile], source: SourceFile) -> set[str]:
    shapes = {".": Shape.POINT, ",": Shape.COMMA}
    return {mark for mark in shapes for c in columns if (source, shapes[mark]) in c.first}
