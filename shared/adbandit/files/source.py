"""What every format's reader shares: opening a file, and the blocks of cells that it yields."""

import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias, cast

from adbandit.config.text import as_text
from adbandit.errors import AdbanditError

BLOCK_ROWS = 5_000

Cell: TypeAlias = str | int | float | tuple[str, ...] | None
"""Hashable, so that each distinct cell of a block is examined once. Booleans are their text."""


class FileError(AdbanditError, ValueError):
    """A click file cannot be read, or could be read in more than one way."""


class Source(NamedTuple):
    path: Path
    format: str

    @property
    def typed(self) -> bool:
        """Whether the format itself tells 7 from "7"."""
        return self.format in ("jsonl", "parquet")

    def at(self, line: int, column: str | None = None) -> str:
        place = f"{self.path}, {'row' if self.format == 'parquet' else 'line'} {line}"
        return place if column is None else f"{place}, column {column!r}"


class Block(NamedTuple):
    """Consecutive rows of one file, by column."""

    source: Source
    lines: Sequence[int]
    columns: Mapping[str, Sequence[Cell]]
    done: float
    """The share of the file that has been read."""

    def cells(self, name: str) -> Sequence[Cell]:
        return self.columns.get(name) or [None] * len(self.lines)

    def at(self, name: str, cell: Cell) -> str:
        """Where `cell` first appears in a column."""
        return self.source.at(self.lines[self.cells(name).index(cell)], name)


class Stream(NamedTuple):
    data: IO[bytes]
    """Decompressed."""
    disk: IO[bytes]
    size: int

    def done(self) -> float:
        return self.disk.tell() / self.size

    def text(self) -> IO[str]:
        return as_text(self.data)


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    if not path.exists():
        raise FileError(f"{path}: no such file")
    if not path.is_file():
        what = "a folder; name the files in it" if path.is_dir() else "a pipe; save it to a file"
        raise FileError(f"{path} is {what}")
    with path.open("rb") as disk:
        data = cast(IO[bytes], gzip.open(disk)) if disk.peek(2)[:2] == b"\x1f\x8b" else disk  # noqa: SIM115
        try:
            yield Stream(data, disk, max(path.stat().st_size, 1))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"{path}: the gzip data is damaged or cut short ({error})") from None
