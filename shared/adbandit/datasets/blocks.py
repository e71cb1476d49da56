"""A `Block` is consecutive rows of one file, by column. It is kept on disk between passes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array, Ints
from adbandit.core.config.text import fold
from adbandit.datasets.cells import Cells, Shape
from adbandit.datasets.database import mapped
from adbandit.datasets.source import FileError, SourceFile


class Block(NamedTuple):
    source: SourceFile
    first: int
    """The number of its first row, among those of all the files."""
    lines: Ints
    columns: Mapping[str, Cells]
    """By folded name."""

    @classmethod
    def join(cls, parts: Sequence["Block"]) -> "Block":
        """Of one file."""
        keys = dict.fromkeys(key for part in parts for key in part.columns)
        columns = {key: Cells.join([part.cells(key) for part in parts]) for key in keys}
        lines = np.concatenate([part.lines for part in parts])
        return parts[0]._replace(lines=lines, columns=columns)

    def cells(self, name: str) -> Cells:
        if found := self.columns.get(fold(name)):
            return found
        shapes = np.array([Shape.MISSING], np.int8)
        return Cells(pa.array([""]), shapes, np.zeros(len(self.lines), np.int32))

    def at(self, row: int, column: str | None = None) -> str:
        return self.source.at(int(self.lines[row]), column)

    def text(self, row: int, column: str) -> str:
        cells = self.cells(column)
        return str(cells.texts[int(cells.codes[row])])

    def refuse(self, wrong: Array, column: str, what: str) -> None:
        """If any row is `wrong`, say that its cell is no such thing."""
        if wrong.any():
            row = int(wrong.argmax())
            raise FileError(f"{self.at(row, column)}: {self.text(row, column)!r} is no {what}")

    def take(self, rows: Array) -> "Block":
        if len(rows) == len(self.lines):
            return self
        columns = {key: cells.take(rows) for key, cells in self.columns.items()}
        return self._replace(lines=self.lines[rows], columns=columns)

    def packed(self) -> pa.Table:
        """As one row of lists, which Arrow maps back without copying."""
        parts = [self.lines]
        for texts, shapes, codes in self.columns.values():
            parts += [texts, shapes, codes.astype(np.min_scalar_type(len(texts)))]
        lists = [pa.ListArray.from_arrays([0, len(part)], pa.array(part)) for part in parts]
        return pa.table(lists, list(map(str, range(len(lists)))))

    def store(self, path: Path) -> None:
        table = self.packed()
        with pa.ipc.new_file(str(path), table.schema) as file:
            file.write(table)


class StoredBlock(NamedTuple):
    """Every worker knows of it, and the one that parsed it has it on disk."""

    source: SourceFile
    first: int
    rows: int
    keys: list[str]
    path: Path | None
    """None where it is another worker's."""

    def load(self) -> Block:
        assert self.path
        return self.unpacked(mapped(self.path))

    def unpacked(self, table: pa.Table) -> Block:
        lines, *parts = (column.chunk(0).values for column in table.columns)
        columns = {
            key: Cells(parts[3 * n], parts[3 * n + 1].to_numpy(), parts[3 * n + 2].to_numpy())
            for n, key in enumerate(self.keys)
        }
        return Block(self.source, self.first, lines.to_numpy(), columns)
