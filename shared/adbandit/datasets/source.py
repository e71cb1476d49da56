"""One file of rows, and reading its bytes or its text whatever the compression."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from adbandit.core.arrays import Ints
from adbandit.core.config.text import fold
from adbandit.core.errors import AdbanditError

Location = Path | zipfile.Path
READ_BYTES, HEAD_BYTES = 2**23, 2**16
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}


class FileError(AdbanditError, ValueError):
    """A click file cannot be read, or could be read in more than one way."""


@dataclass(frozen=True, eq=False)
class SourceFile:
    path: Path
    file: Location
    """Where its bytes are."""
    partitions: Mapping[str, str]
    """From folders named `column=value`."""
    format: str = ""
    encoding: str = "utf-8"
    verbatim: str = ""

    @property
    def typed(self) -> bool:
        return self.format in ("jsonl", "parquet")

    def is_verbatim(self, column: str) -> bool:
        """Parquet has a column for each member of a struct."""
        names = column, column.partition(".")[0] if self.typed else column
        return bool(self.verbatim) and any(re.fullmatch(self.verbatim, fold(n)) for n in names)

    def at(self, line: int, column: str | None = None) -> str:
        place = f"{self.path}, {'row' if self.format == 'parquet' else 'line'} {line}"
        return place if column is None else f"{place}, column {column!r}"

    @contextmanager
    def data(self) -> Iterator[IO[bytes]]:
        """Decompressed."""
        with self.file.open("rb") as file, self.file.open("rb") as again:
            head = again.read(10)
            unpack = next((f for magic, f in _COMPRESSIONS.items() if re.match(magic, head)), None)
            try:
                yield unpack(file) if unpack else file
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
                if getattr(error, "errno", None):  # of the disk, not of the data
                    raise
                cause = f"the compressed data is damaged or cut short ({error})"
                raise FileError(f"{self.path}: {cause}") from None

    def texts(self) -> Iterator[str]:
        """Pieces of whole lines. Files joined with `cat` keep their byte-order marks."""
        with self.data() as data, io.TextIOWrapper(data, self.encoding) as text:
            try:
                while piece := text.read(READ_BYTES) + text.readline():
                    yield piece.replace("\ufeff", "") + "\n" * (piece[-1] != "\n")
            except UnicodeError as error:
                cause = f"is not {self.encoding} throughout ({error}); give its --encoding"
                raise FileError(f"{self.path} {cause}, or save it as UTF-8") from None


class RawBlock(NamedTuple):
    """Consecutive rows of one file, before their cells are examined."""

    lines: Ints
    texts: dict[str, pa.Array]
    """Columns as a text file has them."""
    typed: dict[str, pa.Array]
    """Columns of JSON values, which tell 7 from "7"."""
    done: float
    """The share of the file that has been read."""
