"""From paths to the files that hold rows: folders, archives, compression, formats and encodings."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from adbandit.arrays import Ints
from adbandit.config.text import encoding_of, is_wide
from adbandit.errors import AdbanditError
from adbandit.files.database import Database
from adbandit.files.options import FileOptions

FORMATS = ("csv", "tsv", "jsonl", "parquet", "criteo")
_PIECE, _SAMPLE = 2**23, 2**16  # bytes
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
_VOWPAL = re.compile(r"(?:shared|[-+\d.:]+)(?: [^|,;\t\n]*)? '?\w*\|(?:\w| [^|\n]*(?:\w:[-\d]|\n))")


class FileError(AdbanditError, ValueError):
    """A click file cannot be read, or could be read in more than one way."""


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    open: Callable[[], IO[Any]]
    """In binary mode."""
    partitions: Mapping[str, str] = field(default_factory=dict)
    """From folders named `column=value`."""
    format: str = ""
    encoding: str = "utf-8"
    note: str = ""
    """A guess that the user should know of."""

    @property
    def typed(self) -> bool:
        return self.format in ("jsonl", "parquet")

    def at(self, line: int, column: str | None = None) -> str:
        place = f"{self.path}, {'row' if self.format == 'parquet' else 'line'} {line}"
        return place if column is None else f"{place}, column {column!r}"

    @contextmanager
    def data(self) -> Iterator[IO[bytes]]:
        """Decompressed."""
        with self.open() as file:
            with self.open() as again:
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
                while piece := text.read(_PIECE) + text.readline():
                    yield piece.replace("\ufeff", "") + "\n" * (piece[-1] != "\n")
            except UnicodeError as error:
                cause = f"is not {self.encoding} throughout ({error}); give its --encoding"
                raise FileError(f"{self.path} {cause}, or save it as UTF-8") from None


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    lines: Ints
    texts: dict[str, pa.Array]
    """Columns as a text file has them."""
    typed: dict[str, pa.Array]
    """Columns of JSON values, which tell 7 from "7"."""
    done: float
    """The share of the file that has been read."""


def find_sources(paths: Sequence[Path], options: FileOptions, database: Database) -> list[Source]:
    if options.format is not None and options.format.lower() not in FORMATS:
        raise FileError(f"--format is one of {', '.join(FORMATS)}, not {options.format!r}")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise FileError(f"--encoding: {options.encoding!r} is unknown; try cp1251") from None
    found = (one for path in paths for file in _files(path) for one in _unpacked(file, database))
    return [_recognised(source, options) for source in _distinct(list(found))]


def _distinct(sources: list[Source]) -> list[Source]:
    """Without empty parts, and without `log.csv.gz` where it is a copy of `log.csv`."""
    if len(sources) == 1:
        return sources
    starts = {source: _start(source) for source in sources}
    by_path, kept = {source.path: source for source in sources}, {one: one for one in sources}
    for source, start in starts.items():
        plain = by_path.get(source.path.with_suffix(""))
        if start is None:
            del kept[source]
        elif plain and plain.path != source.path and starts[plain] == start:
            note = f"its copy {kept.pop(source).path.name} is left out"
            kept |= {plain: replace(plain, note=note)} if plain in kept else {}
    return list(kept.values()) or sources


def _start(source: Source) -> int | None:
    """A checksum of the first bytes; None if there are none."""
    with source.data() as data:
        head = data.read(_SAMPLE)
    return zlib.crc32(head) if head.strip() else None


def _files(path: Path) -> Iterator[Source]:
    if not path.exists():
        raise FileError(f"{path}: no such file")
    if not path.is_file() and not path.is_dir():
        raise FileError(f"{path} is a pipe; save it to a file")
    inside = [p for p in path.rglob("*") if p.is_file() and p.stat().st_size]
    names = _data_files([str(file.relative_to(path)) for file in inside])
    if path.is_dir() and not names:
        raise FileError(f"{path} is a folder with no files in it")
    for file in [path / name for name in names] or [path]:
        yield Source(file, partial(file.open, "rb"), _partitions(file, path))


def _data_files(names: list[str]) -> list[str]:
    """In natural order, without the likes of `_SUCCESS`, `.DS_Store` and `README`."""
    extra = re.compile(r"(?i)(?:^|/)(?:[._~][^=/]*(?:/|$)|readme|licen[sc]e)|/$")
    kept = (name for name in names if not extra.search(name))
    return sorted(kept, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def _partitions(file: Path, given: Path) -> dict[str, str]:
    """Above the path that was given, the second plain folder ends them."""
    found: dict[str, str] = {}
    plain = 0
    for folder in file.parents:
        name, _, value = folder.name.partition("=")
        if name and name != folder.name:
            value = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            found = {unquote(name): value} | found
        elif given not in folder.parents and (plain := plain + 1) > 1:
            break
    return found


def _unpacked(source: Source, database: Database) -> Iterator[Source]:
    with source.open() as file:
        magic = file.read(4)
    try:
        if magic == b"PK\x03\x04":
            names = zipfile.ZipFile(source.path).namelist()
            if not {"xl/workbook.xml", "content.xml"} & set(names):
                for name in _data_files(names):
                    member = zipfile.Path(source.path, name)
                    partitions = _partitions(source.path / name, source.path) | {
                        **source.partitions
                    }
                    yield Source(source.path / name, partial(member.open, "rb"), partitions)
                return
        yield _sheet(source, database) if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") else source
    except (zipfile.BadZipFile, CalamineError) as error:
        raise FileError(f"{source.path} is a damaged zip archive or spreadsheet: {error}") from None


def _sheet(source: Source, database: Database) -> Source:
    with source.open() as file, (path := database.scratch()).open("w", encoding="utf-8") as out:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.height]
        for row in sheets[0].to_python(skip_empty_area=False) if sheets else ():
            whole = (int(c) if isinstance(c, float) and c % 1 == 0 and c < 1e15 else c for c in row)
            csv.writer(out, lineterminator="\n").writerow(whole)
    note = f"only the first sheet is read, {sheets[0].name!r}" if len(sheets) > 1 else ""
    return replace(source, open=partial(path.open, "rb"), format="csv", note=note)


def _recognised(source: Source, options: FileOptions) -> Source:
    """By content, since names lie."""
    if source.format:
        return source
    given = (options.format or "").lower()
    with source.data() as data:
        head = data.read(4096)
        if given == "parquet" or (not given and head.startswith(b"PAR1")):
            return replace(source, format="parquet")
        sample = head if options.encoding or is_wide(head) else _beyond_ascii(head, data)
    if not (encoding := options.encoding or encoding_of(sample)):
        raise FileError(f"{source.path} is binary, or its encoding must be given with --encoding")
    start, note = head.decode(encoding, "ignore").lstrip("\ufeff \t\r\n"), source.note
    if encoding == "cp1252" and not options.encoding:
        words = re.findall(r"[^\s,;]*[^\0-\x7f][^\s,;]*", sample[:1000].decode(encoding, "ignore"))
        guess = f"read as Windows-1252, as in {' '.join(words[:3])[:60]!r}"
        note = f"{note}; " * bool(note) + f"{guess}; --encoding says otherwise"
    if re.match(r"\[\s*\{", start):
        raise FileError(
            f"{source.path} is a JSON array; write an object a line, as `jq -c '.[]'` does"
        )
    if start.count("\0") > 4:
        raise FileError(f"{source.path} is binary, and not CSV, TSV, JSON Lines or Parquet")
    if not given and _is_vowpal(start):
        raise FileError(
            f"{source.path} is in Vowpal Wabbit's format; give a table with named columns, "
            "or add --format csv if it is one"
        )
    named = {".jsonl", ".ndjson"} & {suffix.lower() for suffix in source.path.suffixes[-2:]}
    found = given or ("jsonl" if named or start.startswith("{") else "csv")
    return replace(source, format=found, encoding=encoding, note=note)


def _is_vowpal(start: str) -> bool:
    """`1|u de|a a1` differs from a table only in that each line has the same namespaces."""
    lines = start.splitlines()[:-1]
    tight = all(re.fullmatch(r"[-+\d.]+(\|\w+ [^|]+)+", line) for line in lines)
    spaces = {tuple(re.findall(r"\|(\w+) ", line)) for line in lines}
    return bool(_VOWPAL.match(start)) or (tight and len(lines) > 1 and len(spaces) == 1)


def _beyond_ascii(piece: bytes, rest: IO[bytes]) -> bytes:
    """The first lines that say anything about the encoding. They can lie gigabytes in."""
    sample = b""
    while len(sample) < _SAMPLE and (piece := piece + rest.read(_PIECE) + rest.readline()):
        if not piece.isascii():
            sample += b"\n".join([line for line in piece.splitlines() if not line.isascii()][:1000])
        piece = b""
    return sample
