"""One file of rows, and reading its bytes or its text whatever the compression."""

import bz2
import codecs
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
        with self._opened() as (data, _):
            yield data

    def texts(self) -> Iterator[tuple[str, float]]:
        """Pieces of whole lines, with the share of the file that has been read."""
        return ((piece.decode(), done) for piece, done in self.pieces())

    def pieces(self) -> Iterator[tuple[bytes, float]]:
        """As `texts`, in UTF-8."""
        at, rest = self.file, b""
        size = at.stat().st_size if isinstance(at, Path) else at.root.getinfo(at.at).file_size
        with self._opened() as (data, file):
            try:
                for more in _in_utf8(data, self.encoding):
                    end = (whole := rest + more).rfind(b"\n") + 1
                    rest = whole[end:]
                    if end:
                        yield whole[:end], min(file.tell() / size, 1)
            except UnicodeError as error:
                cause = f"is not {self.encoding} throughout ({error}); give its --encoding"
                raise FileError(f"{self.path} {cause}, or save it as UTF-8") from None
        if rest:
            yield rest + b"\n", 1

    def head(self) -> str:
        """Its first lines."""
        return next((text for text, _ in self.texts()), "")

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Decompressed, and as it is stored."""
        with self.file.open("rb") as file, self.file.open("rb") as again:
            head = again.read(10)
            unpack = next((f for magic, f in _COMPRESSIONS.items() if re.match(magic, head)), None)
            try:
                yield unpack(file) if unpack else file, file
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
                if getattr(error, "errno", None):  # of the disk, not of the data
                    raise
                cause = f"the compressed data is damaged or cut short ({error})"
                raise FileError(f"{self.path}: {cause}") from None


def _in_utf8(data: IO[bytes], encoding: str) -> Iterator[bytes]:
    """With one kind of line end. Most pieces end with one, and are ASCII that needs no decoding."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    usual = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "cp1252")
    while True:
        raw = data.read(READ_BYTES) + data.readline(HEAD_BYTES)
        if usual and raw.isascii() and b"\r" not in raw and decoder.getstate() == (b"", 0):
            yield raw
        else:  # files that were joined with `cat` keep their byte-order marks
            yield decoder.decode(raw, final=not raw).replace("\ufeff", "").encode()
        if not raw:
            return


class RawBlock(NamedTuple):
    """Consecutive rows of one file, before their cells are examined."""

    lines: Ints
    texts: dict[str, pa.Array]
    """Columns as a text file has them. They may be dictionary-encoded."""
    typed: dict[str, pa.Array]
    """Columns of JSON values, which tell 7 from "7"."""
