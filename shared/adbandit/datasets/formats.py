"""Recognising a file's format and text encoding from its content."""

import csv
import re
from dataclasses import replace
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from adbandit.core.config.text import encoding_of, is_wide
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import HEAD_BYTES, FileError, SourceFile

FORMATS = ("csv", "tsv", "jsonl", "parquet", "criteo")
# How files begin that would be misread as CSV, and what to say of them.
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


def recognise(source: SourceFile, options: FileOptions, copy: Path, notes: list[str]) -> SourceFile:
    """Fill in its format and encoding. A spreadsheet is first written to `copy` as CSV."""
    given, source = (options.format or "").lower(), replace(source, verbatim=options.verbatim)
    with source.data() as data:
        sample = head = data.read(HEAD_BYTES)
        if given == "parquet" or (not given and head.startswith(b"PAR1")):
            return replace(source, format="parquet")
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return replace(source, file=_first_sheet(source, copy, notes), format="csv")
        if not options.encoding and not is_wide(head):  # ASCII says nothing, and may go on for long
            sample += data.readline()
            while sample and sample.isascii():
                sample = data.read(HEAD_BYTES)
            sample += data.readline()  # which ends its last character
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


def _first_sheet(source: SourceFile, path: Path, notes: list[str]) -> Path:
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
