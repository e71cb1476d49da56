"""The first worker cuts the files into pieces, and deals them out. Each parses those it gets.

So only the first needs the files, and all workers are sure to read the same rows.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.core.config import Settings
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets import labelled
from adbandit.datasets.database import DuckDB
from adbandit.datasets.delimited import Layout, read_delimited, read_lines, tidied
from adbandit.datasets.discovery import find_sources
from adbandit.datasets.header import find_layout
from adbandit.datasets.options import FileOptions
from adbandit.datasets.prefetch import prefetch
from adbandit.datasets.records import json_objects, parquet_batches, spread, typed_columns
from adbandit.datasets.sharing import exchanged, findings
from adbandit.datasets.source import FileError, RawBlock, SourceFile
from adbandit.datasets.splitting import count_lines, is_line_by_line


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    file: int
    line: int
    layout: Layout | None
    """Of delimited text."""
    done: float
    """The share of all files that has been read."""
    data: bytes | pa.Table
    """Whole lines, or columns. Columns of delimited text end with one of their lines."""


class Dealer:
    """Every rank makes one, and has the same `sources` and `separators`."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions,
        database: DuckDB,
        settings: Settings | None,
        process_group: ProcessGroup,
    ) -> None:
        self._options, self._database, self._settings = options, database, settings
        self._process_group = process_group
        self.warnings: list[str] = []
        """Complete once all is dealt."""
        self.separators: dict[SourceFile, str] = {}
        self.sources: list[SourceFile] = []
        self._first_layout: Layout | None = None

        def find() -> list[tuple[Any, ...]] | None:
            count_lines(b"")  # the first compiled call is slow, so all ranks make it at once
            if process_group.rank:
                return None
            self.sources = find_sources(paths, options, database, self.warnings)
            return [
                (os.fsencode(one.path), one.partitions, one.format, one.encoding, one.verbatim)
                for one in self.sources
            ]

        (found,) = findings(process_group, find)
        for name, *rest in found if process_group.rank else ():
            self.sources.append(SourceFile(path := Path(os.fsdecode(name)), path, *rest))

    def rounds(self) -> Iterator[tuple[Piece | None, float]]:
        """This rank's piece in each round, if it has one, and the share that has been dealt."""
        group = self._process_group
        pieces = iter(()) if group.rank else self._cut_all()
        while True:
            dealt, fault = list[Piece](), None
            try:
                while len(dealt) < group.size and (piece := next(pieces, None)):
                    dealt.append(piece)
            except FileError as error:  # the pieces before it may hold an earlier one
                fault = str(error)
            heads, fault = group.broadcast(([piece[:-1] for piece in dealt], fault))
            if heads:
                data = [piece.data for piece in dealt] + [None] * (group.size - len(dealt))
                yield self._own(heads, exchanged(group, data)[0]), heads[-1][-1]
            if fault:
                raise FileError(fault)
            if len(heads) < group.size:
                self.warnings = group.broadcast(self.warnings)
                return

    def parse(self, piece: Piece) -> RawBlock:
        source, database = self.sources[piece.file], self._database
        _, line, layout, _, data = piece
        if layout and isinstance(data, bytes):
            return read_lines(source, layout, database, data, line)
        if isinstance(data, bytes):
            lines, rows = json_objects(source, database, data.decode(), line)
            return RawBlock(lines, {}, dict(spread("", rows, source, database)))
        if layout:
            *columns, numbers = (column.combine_chunks() for column in data.columns)
            return RawBlock(numbers.to_numpy(), dict(zip(layout.names, columns, strict=True)), {})
        typed = typed_columns(data, source, database, self._options.ignore)
        return RawBlock(line + np.arange(len(data)), {}, typed)

    def _own(self, heads: Sequence[Sequence[Any]], data: bytes | pa.Table) -> Piece | None:
        own = None
        for rank, (file, line, layout, done) in enumerate(heads):
            if layout := layout and Layout(*layout):
                self.separators[self.sources[file]] = layout.separator
            if rank == self._process_group.rank:
                own = Piece(file, line, layout, done, data)
        return own

    def _cut_all(self) -> Iterator[Piece]:
        raw = [one for one in self.sources if labelled.is_raw_export(one)]
        files = [one for one in self.sources if one not in raw[1:]]
        for n, source in enumerate(files):
            file = self.sources.index(source)
            for piece in self._joined(file, raw) if source in raw else self._cut(file):
                yield piece._replace(done=(n + piece.done) / len(files))

    def _joined(self, file: int, exports: list[SourceFile]) -> Iterator[Piece]:
        line = 1
        for batch in labelled.from_exports(exports, self._database, self._settings, self.warnings):
            yield Piece(file, line, None, 1, pa.table(batch))
            line += len(batch)

    def _cut(self, file: int) -> Iterator[Piece]:
        source, line = self.sources[file], 1
        if source.format == "parquet":
            for batch, done in parquet_batches(source):
                yield Piece(file, line, None, done, pa.table(batch))
                line += len(batch)
        elif source.format == "jsonl":
            for data, done in source.pieces():
                yield Piece(file, line, None, done, data)
                line += count_lines(data)
        else:
            layout = find_layout(source, self._options, self.warnings)
            first = self._first_layout = self._first_layout or layout
            if not layout.header and len(layout.names) == len(first.names):
                layout = layout._replace(names=first.names)  # a later part of a split file
            yield from prefetch(self._cut_delimited(file, layout), self._process_group.size)

    def _cut_delimited(self, file: int, layout: Layout) -> Iterator[Piece]:
        source, line, before = self.sources[file], 1, 0.0
        pieces = ((tidied(data, layout.separator), done) for data, done in source.pieces())
        for data, done in pieces:
            if not is_line_by_line(data, layout.separator[0]):
                # From here on, only parsing can tell where a row ends.
                rest = map(bytes.decode, chain([data], (data for data, _ in pieces)))
                for table, share in read_delimited(source, layout, self._database, rest, line):
                    yield Piece(file, line, layout, 1 - (1 - before) * (1 - share), table)
                return
            before = done
            for part, count in _in_parts(data, layout.most_rows):
                yield Piece(file, line, layout, done, part)
                line += count


def _in_parts(text: bytes, most: int) -> list[tuple[bytes, int]]:
    """Of at `most` so many lines, and how many each has."""
    if (count := count_lines(text)) <= most:
        return [(text, count)]
    starts = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)
    parts = np.array_split(np.arange(count), -(-count // most))
    return [(text[starts[part[0]] : starts[part[-1] + 1]], len(part)) for part in parts]
