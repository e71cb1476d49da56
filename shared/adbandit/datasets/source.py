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
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from adbandit.core.arrays import Ints
from adbandit.core.config.text import encoding_of, is_wide
from adbandit.core.errors import AdbanditError
from adbandit.datasets.database import Database
from adbandit.datasets.options import FileOptions

_File = Path | zipfile.Path
FORMATS = ("csv", "tsv", "jsonl", "parquet", "criteo")
_PIECE, _HEAD = 2**23, 2**16  # bytes
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
_NO_DATA = r"(?i)[._~][^=]*|(readme|licen[sc]e)(-[a-z]+)?(\.(md|rst|txt))?|thumbs\.db"
_PACKING = r"\.(gz|zstd?|bz2|xz)$|(?<=/)([^/.]+)[^/]*\.zip/(?=\2\b)"
_LAKES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", ".metadata.json": "Iceberg"}
_FOREIGN = {
    r"\[\s*\{": "a JSON array; write an object a line, as `jq -c '.[]'` does",
    r"(?:[^\0]{0,999}\0){5}": "binary, and not CSV, TSV, JSON Lines or Parquet",
    r"(?:#.*\n|[-+\d.]+\s*\n)*[-+\d.]+(?:[ \t]+(?:qid|\d+):[-+\d.e:]+)+(?: #.*)?\s*(?:\n|$)": (
        "in libsvm's format; give a table with named columns, or --format csv if it is one"
    ),
    r"(?:shared|[-+\d.:]+)(?: [^|,;\t\n]*)? '?\w*\|(?:\w| [^|\n]*(?:\w:[-\d]|\n))"
    r"|[-+\d.]+(\|\w+ ).*\n(?:[-+\d.]+\1.*\n)+.*$": (
        "in Vowpal Wabbit's format; give a table with named columns, or --format csv if it is one"
    ),
}


class FileError(AdbanditError, ValueError):
    """A click file cannot be read, or could be read in more than one way."""


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    file: _File
    """Where its bytes are."""
    partitions: Mapping[str, str]
    """From folders named `column=value`."""
    format: str = ""
    encoding: str = "utf-8"

    @property
    def typed(self) -> bool:
        return self.format in ("jsonl", "parquet")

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


def find_sources(
    paths: Sequence[Path], options: FileOptions, database: Database, notes: list[str]
) -> list[Source]:
    """It adds to `notes` whatever it skips or guesses."""
    if options.format is not None and options.format.lower() not in FORMATS:
        raise FileError(f"--format is one of {', '.join(FORMATS)}, not {options.format!r}")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise FileError(f"--encoding: {options.encoding!r} is unknown; try cp1251") from None
    skipped: list[Path] = []
    sources = [one for path in paths for one in _walk(path, path, path, skipped)]
    if not sources:
        raise FileError(f"{', '.join(map(str, paths))} is empty, or has only hidden files")
    _refuse_lakes([*skipped, *(source.path for source in sources)])
    sources = _distinct(sources, notes)
    sources = [_recognised(one, options, database.scratch(), notes) for one in sources]
    if names := dict.fromkeys("*.crc" if one.suffix == ".crc" else str(one) for one in skipped):
        notes.append(f"skipped as empty, hidden or no data: {', '.join(names)}")
    return sources


def _walk(path: Path, file: _File, top: Path, skipped: list[Path]) -> Iterator[Source]:
    """Through folders and zip archives, with part 9 before part 10."""
    if file.is_dir():
        names = [child.name for child in file.iterdir()]
        for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)):
            if re.fullmatch(_NO_DATA, name):
                skipped.append(path / name)
            else:
                yield from _walk(path / name, file / name, top, skipped)
        return
    if not file.is_file():
        cause = "this is a pipe; save it to a file" if path.exists() else "no such file"
        raise FileError(f"{path}: {cause}")
    with (source := Source(path, file, _partitions(path, top))).data() as data:
        head = data.read(_HEAD)
    if not head.strip() and len(head) < _HEAD:
        skipped.append(path)
    elif head.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path):
        archive = zipfile.Path(path)
        is_book = any((archive / name).exists() for name in ("xl/workbook.xml", "content.xml"))
        yield from [source] if is_book else _walk(path, archive, top, skipped)
    else:
        yield source


def _partitions(file: Path, top: Path) -> dict[str, str]:
    """Above the path that was given, the second plain folder ends them."""
    above = [folder for folder in file.parents if top not in folder.parents]
    end = [folder for folder in above if "=" not in folder.name][1:2]
    text = file.relative_to(end[0] if end else file.anchor).as_posix()
    pairs = re.findall(r"([^/=]+)=(?:__HIVE_DEFAULT_PARTITION__)?([^/]*)/", text)
    return {unquote(name): unquote(value) for name, value in pairs}


def _refuse_lakes(paths: list[Path]) -> None:
    """Their folders keep the files that newer ones replaced, so rows would count twice."""
    above = {folder for path in paths for folder in path.absolute().parents if len(paths) > 1}
    for mark, name in _LAKES.items():
        for path in (*paths, *(folder / mark for folder in above if (folder / mark).exists())):
            if path.name.endswith(mark):
                cause = f"the files of a table of {name} include old and deleted rows"
                raise FileError(f"{path}: {cause}; export the table as plain Parquet")


def _distinct(sources: list[Source], notes: list[str]) -> list[Source]:
    """One name may come twice: given again, or packed beside itself, perhaps after it grew."""
    longest: dict[str, Source] = {}
    for source in list(sources):
        name = re.sub(_PACKING, "", source.path.resolve().as_posix())
        if (twin := longest.setdefault(name, source)) is source:
            continue
        whole, part = (twin, source) if _begins_with(twin, source) else (source, twin)
        if whole is twin or _begins_with(whole, part):
            sources.remove(part)
            longest[name], how = whole, "given 2 times" if whole.path == part.path else "read"
            notes.append(f"{whole.path} is {how}, and its copy {part.path.name} is left out")
        else:
            notes.append(f"{twin.path} and {source.path} differ, so both are read in full")
    return sources


def _begins_with(source: Source, start: Source) -> bool:
    with source.data() as whole, start.data() as part:
        return all(whole.read(len(one)) == one for one in iter(lambda: part.read(_PIECE), b""))


def _recognised(source: Source, options: FileOptions, copy: Path, notes: list[str]) -> Source:
    """By content, since names lie."""
    given = (options.format or "").lower()
    with source.data() as data:
        sample = head = data.read(_HEAD)
        if given == "parquet" or (not given and head.startswith(b"PAR1")):
            return replace(source, format="parquet")
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return replace(source, file=_first_sheet(source, copy, notes), format="csv")
        if not options.encoding and not is_wide(head):  # ASCII says nothing, and may go on for long
            sample += data.readline()
            while sample and sample.isascii():
                sample = data.read(_HEAD) + data.readline()
    if not (encoding := options.encoding or encoding_of(sample)):
        raise FileError(f"{source.path} is binary, or its encoding must be given with --encoding")
    if encoding == "cp1252" and not options.encoding:
        words = [one for one in re.split(r"[\s,;]", sample.decode(encoding)) if not one.isascii()]
        guess = f"read as Windows-1252, as in {' '.join(words[:3])[:60]!r}"
        notes.append(f"{source.path}: {guess}; --encoding says otherwise")
    start = head.decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
    for pattern, what in () if given else _FOREIGN.items():
        if re.match(pattern, start):
            raise FileError(f"{source.path} is {what}")
    named = {".jsonl", ".ndjson"} & {suffix.lower() for suffix in source.path.suffixes[-2:]}
    found = given or ("jsonl" if named or start.startswith("{") else "csv")
    return replace(source, format=found, encoding=encoding)


def _first_sheet(source: Source, path: Path, notes: list[str]) -> Path:
    """Writes it to `path` as CSV."""
    with source.data() as data, path.open("w", encoding="utf-8") as out:
        try:
            book = CalamineWorkbook.from_filelike(data)
            sheets = [one for one in map(book.get_sheet_by_name, book.sheet_names) if one.height]
        except CalamineError as error:
            raise FileError(f"{source.path} is a damaged archive or spreadsheet: {error}") from None
        for row in sheets[0].to_python(skip_empty_area=False) if sheets else ():
            whole = (int(c) if isinstance(c, float) and c % 1 == 0 and c < 1e15 else c for c in row)
            csv.writer(out, lineterminator="\n").writerow(whole)
    if others := ", ".join(repr(sheet.name) for sheet in sheets[1:]):
        notes.append(f"{source.path}: only the first sheet is read, and not {others}")
    return path
