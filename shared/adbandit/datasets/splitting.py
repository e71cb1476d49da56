"""Delimited text with one row on each line, and all rows of one width, which Arrow reads fastest.

DuckDB reads the rest, and finds what is wrong with it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_LONGEST_LINE = 2_000_000  # bytes
_DISTINCT = pa.dictionary(pa.int32(), pa.string())


def is_line_by_line(text: bytes, separator: str) -> bool:
    """Whether every quotation is a whole cell within one line, so that each line is a row."""
    mark = f"\\x{ord(separator):02x}"
    cell = rf'"(?:[^"\n]|"")*"|[^"{mark}\n]*'
    whole = rf"\A(?:(?:{cell})[{mark}\n])*\z"
    return b'"' not in text or bool(pc.match_substring_regex([text], whole)[0].as_py())


def split(text: bytes, separator: str, width: int) -> list[pa.DictionaryArray] | None:
    """The columns of text that `is_line_by_line`. None if DuckDB would read it otherwise.

    That is so if a line has another width, is too long, or has the byte that stands for a null.
    """
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    if b"\x01" in text or np.diff(ends, prepend=0).max(initial=0) > _LONGEST_LINE:
        return None
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, _DISTINCT)),
        )
    except pa.ArrowInvalid:
        return None
    return [column.chunk(0) for column in table.columns]
