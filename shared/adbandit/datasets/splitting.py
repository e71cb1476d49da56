"""Delimited text with one row on each line, and all rows of one width, which is read fastest.

A compiled loop cuts it, or Arrow if it has quotes. DuckDB reads the rest, and finds its faults.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from adbandit.core.arrays import Array, Ints
from adbandit.core.byte_lanes import (
    SHORT,
    WIDTH,
    copy_run,
    copy_short,
    count_bits,
    find_byte,
    lowest_bit,
)
from adbandit.core.caches import AHEAD, prefetch
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import word

_LONGEST_LINE = 2_000_000  # bytes
_DISTINCT = pa.dictionary(pa.int32(), pa.string())
_NEWLINE = ord("\n")
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TILE = 128  # rows, whose text stays in the cache while it is read by column


def count_lines(text: bytes) -> int:
    """Several times quicker than `bytes.count`."""
    whole = len(text) - len(text) % WIDTH
    return _count_lines(np.frombuffer(text, np.uint8, whole)) + text.count(b"\n", whole)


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
    data, rows = np.frombuffer(text + bytes(WIDTH), np.uint8), count_lines(text)
    marks, keys = np.empty(width * rows + 2 * WIDTH, np.int32), np.empty((width, rows), np.uint64)
    if not text.endswith(b"\n") or not _cut(data, separator, marks, keys):
        return None
    columns = []
    for column, own in enumerate(keys):
        codes, firsts = _distinct(own)
        buffers = map(pa.py_buffer, _cells(data, marks, firsts * width + column))
        texts = pa.StringArray.from_buffers(len(firsts), *buffers)
        columns.append(pa.DictionaryArray.from_arrays(codes, texts, safe=False))
    return columns


@compiled
def _count_lines(data: Array) -> int:
    count = 0
    for at in range(0, len(data), WIDTH):
        count += count_bits(find_byte(data, at, _NEWLINE))
    return count


@compiled
def _cut(data: Array, separator: int, marks: Ints, keys: Ints) -> bool:
    """Whether all lines are as they should be. A cell lies between two `marks`, and has a key."""
    (width, rows), at, count = keys.shape, 0, 1
    marks[0] = -1
    for first in range(0, rows, _TILE):
        stop = min(first + _TILE, rows)
        while count <= stop * width:
            if at >= len(data) - WIDTH:
                return False
            bits = find_byte(data, at, separator) | find_byte(data, at, _NEWLINE)
            place, count = count, count + count_bits(bits)
            while place < count:  # by the dozen, so that the loop's end is seldom mispredicted
                for _ in range(12):
                    marks[np.uint64(place)], place = at + lowest_bit(bits), place + 1
                    bits &= bits - np.uint64(1)
            at += WIDTH
        for row in range(first, stop):
            start, end = marks[row * width], marks[(row + 1) * width]
            if data[end] != _NEWLINE or end - start > _LONGEST_LINE:
                return False
        for column in range(width):
            own = keys[column]
            for row in range(first, stop):
                cell = np.uint64(row * width + column)
                own[np.uint64(row)] = _key(data, marks[cell] + 1, marks[cell + np.uint64(1)])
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
def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """Which of the distinct keys each row has, and the first row of each."""
    bits = int(np.log2(len(keys))) + 2
    table, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
    known, firsts = np.empty(len(keys) + 1, np.uint64), np.empty(len(keys), np.int32)
    codes, count = np.empty(len(keys), np.int32), np.uint32(0)
    for row, key in enumerate(keys):
        slot = (key ^ key >> np.uint64(32)) * _MIXER >> np.uint64(64 - bits)
        # An empty slot matches too. So only a collision takes a branch, and a new key does not.
        known[0] = key
        while known[table[slot]] != key:
            slot = slot + np.uint64(1) & mask
        new = np.uint32(table[slot] == 0)
        firsts[count], known[count + np.uint32(1)], count = row, key, np.uint32(count + new)
        table[slot] |= count * new
        codes[row] = table[slot] - 1
    return codes, firsts[:count]


@compiled
def _cells(data: Array, marks: Ints, wanted: Ints) -> tuple[Ints, Array]:
    """Their starts, and their bytes."""
    starts, sources = np.zeros(len(wanted) + 1, np.int32), np.empty(len(wanted), np.int32)
    for n, cell in enumerate(wanted):
        prefetch(marks, wanted, n + AHEAD)
        sources[n] = marks[cell] + 1
        starts[n + 1] = starts[n] + marks[cell + 1] - sources[n]
    cells = np.empty(starts[-1] + WIDTH, np.uint8)
    for n, source in enumerate(sources):
        prefetch(data, sources, n + AHEAD)
        size = starts[n + 1] - starts[n]
        if size <= SHORT:  # a whole run would fetch a second cache line
            copy_short(data, source, cells, starts[n])
        else:
            for i in range(0, size, WIDTH):
                copy_run(data, source + i, cells, starts[n] + i)
    return starts, cells[: starts[-1]]
