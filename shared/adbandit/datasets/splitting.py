"""Delimited text with one row on each line, and all rows of one width, which is read fastest.

A compiled loop cuts it, or Arrow if it has quotes. DuckDB reads the rest, and finds its faults.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import word

_LONGEST_LINE = 2_000_000  # bytes
_DISTINCT = pa.dictionary(pa.int32(), pa.string())
_NEWLINE = ord("\n")
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_PADDING = bytes(8)  # cells are read eight bytes at a time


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
    if b"\x01" in text:
        return None
    if b'"' not in text and separator.isascii():
        return _split_unquoted(text, ord(separator), width)
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == _NEWLINE)
    if np.diff(ends, prepend=0).max(initial=0) > _LONGEST_LINE:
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


def _split_unquoted(text: bytes, separator: int, width: int) -> list[pa.DictionaryArray] | None:
    data = np.frombuffer(text + _PADDING, np.uint8)
    rows = np.count_nonzero(data == _NEWLINE)
    borders, keys = np.empty((width + 1, rows), np.int32), np.empty((width, rows), np.uint64)
    if not text.endswith(b"\n") or not _cut(data, separator, borders, keys):
        return None
    columns = []
    for column, own in enumerate(keys):
        codes, starts, cells = _distinct(data, borders[column], borders[column + 1], own)
        texts = pa.StringArray.from_buffers(len(starts) - 1, *map(pa.py_buffer, (starts, cells)))
        columns.append(pa.DictionaryArray.from_arrays(codes, texts, safe=False))
    return columns


@compiled
def _cut(data: Array, separator: int, borders: Ints, keys: Ints) -> bool:
    """Whether all lines are as they should be. A cell lies between two `borders`, and has a key."""
    marks, width, end = np.empty(len(keys) + 1, np.int32), np.uint64(len(keys)), -1
    for row in range(keys.shape[1]):
        marks[0], count, at = end, np.uint64(1), np.uint64(end + 1)
        while data[at] != _NEWLINE and count <= width:
            marks[count] = at
            count, at = count + np.uint64(data[at] == separator), at + np.uint64(1)
        if count != width or np.int64(at) - end > _LONGEST_LINE:
            return False
        marks[count] = borders[count, row] = end = int(np.int64(at))
        for column in range(len(keys)):
            borders[column, row] = marks[column]
            keys[column, row] = _key(data, marks[column] + 1, marks[column + 1])
    return True


@compiled_step
def _key(data: Array, start: int, stop: int) -> np.uint64:
    key = np.uint64(stop - start) * _MIXER
    while stop - start > 8:
        key = (key ^ word(data, start, 8)) * _MIXER
        key, start = (key ^ key >> np.uint64(29)) * _MIXER, start + 8
        key ^= key >> np.uint64(32)
    unused = np.uint64(32 - 4 * (stop - start))  # half of such bits, as no shift takes all 64
    return np.uint64(key ^ word(data, start, 8) << unused << unused)


@compiled
def _distinct(data: Array, before: Ints, after: Ints, keys: Ints) -> tuple[Ints, Ints, Array]:
    """Which of the distinct cells each row has; and those cells' starts and bytes."""
    bits = int(np.log2(len(keys))) + 2
    table, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
    known, firsts = np.empty(len(keys) + 1, np.uint64), np.empty(len(keys), np.int32)
    codes, starts, count = np.empty(len(keys), np.int32), np.zeros(len(keys) + 1, np.int32), 0
    for row, key in enumerate(keys):
        slot = (key ^ key >> np.uint64(32)) * _MIXER >> np.uint64(64 - bits)
        while table[slot] and known[table[slot]] != key:
            slot = slot + np.uint64(1) & mask
        if not table[slot]:
            firsts[count], starts[count + 1] = row, starts[count] + after[row] - before[row] - 1
            table[slot], known[count + 1], count = count + 1, key, count + 1
        codes[row] = table[slot] - 1
    cells = np.empty(starts[count], np.uint8)
    for code in range(count):
        source, target = np.uint64(before[firsts[code]] + 1), np.uint64(starts[code])
        for i in range(np.uint64(starts[code + 1]) - target):
            cells[target + i] = data[source + i]
    return codes, starts[: count + 1], cells
