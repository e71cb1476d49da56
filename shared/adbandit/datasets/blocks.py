"""A `Block` is consecutive rows of one file, by column. It is kept on disk between passes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array, Ints
from adbandit.core.config.text import fold
from adbandit.core.hashing import distinct
from adbandit.datasets.cells import Cells, Shape
from adbandit.datasets.database import mapped
from adbandit.datasets.source import FileError, SourceFile


class Block(NamedTuple):
    source: SourceFile
    first: int
    """The number of its first row, among those of all the files."""
    lines: Ints
    keys: Mapping[str, int]
    """The columns' numbers, by folded name."""
    texts: pa.Array
    shapes: Ints
    borders: Ints
    """Of each column's distinct cells. They lie end to end, as each array has a fixed cost."""
    codes: Ints
    """(columns, rows)."""

    @classmethod
    def of(cls, source: SourceFile, lines: Ints, columns: Mapping[str, Cells]) -> "Block":
        keys, parts = {key: n for n, key in enumerate(columns)}, columns.values()
        sizes = [len(part.shapes) for part in parts]
        codes = np.empty((len(keys), len(lines)), np.min_scalar_type(max(sizes, default=0)))
        for own, part in zip(codes, parts, strict=True):
            own[:] = part.codes
        texts = pa.concat_arrays([pa.array([], pa.string()), *(part.texts for part in parts)])
        shapes = np.concatenate([np.zeros(0, np.int8), *(part.shapes for part in parts)])
        return cls(source, 0, lines, keys, texts, shapes, np.cumsum([0, *sizes]), codes)

    @classmethod
    def join(cls, parts: Sequence["Block"]) -> "Block":
        """Of one file."""
        keys = dict.fromkeys(key for part in parts for key in part.keys)
        columns = {key: Cells.join([part._column(key) for part in parts]) for key in keys}
        return cls.of(parts[0].source, np.concatenate([part.lines for part in parts]), columns)

    def cells(self, name: str) -> Cells:
        return self._column(fold(name))

    def _column(self, key: str) -> Cells:
        if (n := self.keys.get(key)) is not None:
            own = slice(*self.borders[n : n + 2].tolist())
            return Cells(self.texts[own], self.shapes[own], self.codes[n])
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
        block = self._replace(lines=self.lines[rows], codes=self.codes.take(rows, axis=1))
        if len(rows) >= len(self.lines) / 2:
            return block
        # Only the cells that these rows have. They stay in the order of their columns.
        firsts, owners = distinct(cells := (block.codes + self.borders[:-1, None]).ravel())
        used, borders = cells[firsts], firsts.searchsorted(np.arange(len(self.borders)) * len(rows))
        codes = (owners.reshape(block.codes.shape) - borders[:-1, None]).astype(self.codes.dtype)
        texts, shapes = self.texts.take(used), self.shapes[used]
        return block._replace(texts=texts, shapes=shapes, borders=borders, codes=codes)

    def packed(self) -> pa.Table:
        """As one row of lists, which Arrow maps back without copying."""
        parts = self.texts, self.lines, self.shapes, self.borders, self.codes.ravel()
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
        texts, *parts = (column.chunk(0).values for column in table.columns)
        lines, shapes, borders, codes = (part.to_numpy() for part in parts)
        keys = {key: n for n, key in enumerate(self.keys)}
        codes = codes.reshape(len(keys), len(lines))
        return Block(self.source, self.first, lines, keys, texts, shapes, borders, codes)
