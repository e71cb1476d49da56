"""Finding the files of rows in the given folders and archives, and leaving out copies."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from adbandit.datasets.database import DuckDB
from adbandit.datasets.formats import FORMATS, recognise
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import HEAD_BYTES, READ_BYTES, FileError, Location, SourceFile

_NO_DATA = r"(?i)[._~][^=]*|(readme|licen[sc]e)(-[a-z]+)?(\.(md|rst|txt))?|thumbs\.db"
_PACKING = r"\.(gz|zstd?|bz2|xz)$|(?<=/)([^/.]+)[^/]*\.zip/(?=\2\b)"
_LAKES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", ".metadata.json": "Iceberg"}


def find_sources(
    paths: Sequence[Path], options: FileOptions, database: DuckDB, notes: list[str]
) -> list[SourceFile]:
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
    sources = [recognise(one, options, database.scratch(), notes) for one in sources]
    if names := dict.fromkeys("*.crc" if one.suffix == ".crc" else str(one) for one in skipped):
        notes.append(f"skipped as empty, hidden or no data: {', '.join(names)}")
    return sources


def _walk(path: Path, file: Location, top: Path, skipped: list[Path]) -> Iterator[SourceFile]:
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
    with (source := SourceFile(path, file, _partitions(path, top))).data() as data:
        head = data.read(HEAD_BYTES)
    if not head.strip() and len(head) < HEAD_BYTES:
        skipped.append(path)
    elif head.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path):
        archive = zipfile.Path(path)
        is_book = any((archive / name).exists() for name in ("xl/workbook.xml", "content.xml"))
        yield from [source] if is_book else _walk(path, archive, top, skipped)
    else:
        yield source


def _partitions(file: Path, top: Path) -> dict[str, str]:
    """Hive's `column=value` folders. Above the given path, the second other folder ends them."""
    above = [folder for folder in file.parents if top not in folder.parents]
    end = [folder for folder in above if "=" not in folder.name][1:2]
    text = file.relative_to(end[0] if end else file.anchor).as_posix()
    pairs = re.findall(r"([^/=]+)=(?:__HIVE_DEFAULT_PARTITION__)?([^/]*)/", text)
    return {unquote(name): unquote(value) for name, value in pairs}


def _refuse_lakes(paths: list[Path]) -> None:
    """A data lake keeps the files that newer ones replaced, so rows would count twice."""
    above = {folder for path in paths for folder in path.absolute().parents if len(paths) > 1}
    for mark, name in _LAKES.items():
        for path in (*paths, *(folder / mark for folder in above if (folder / mark).exists())):
            if path.name.endswith(mark):
                cause = f"the files of a table of {name} include old and deleted rows"
                raise FileError(f"{path}: {cause}; export the table as plain Parquet")


def _distinct(sources: list[SourceFile], notes: list[str]) -> list[SourceFile]:
    """A file may be given twice, or lie beside a compressed copy. The longer one is kept."""
    longest: dict[str, SourceFile] = {}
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


def _begins_with(source: SourceFile, start: SourceFile) -> bool:
    with source.data() as whole, start.data() as part:
        return all(whole.read(len(one)) == one for one in iter(lambda: part.read(READ_BYTES), b""))
