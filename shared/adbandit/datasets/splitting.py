"""The fast path for delimited text: one compiled pass from bytes to each column's distinct cells.

It takes only text with one row on each line, and all rows of one width. DuckDB reads the rest.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled

_QUOTE, _NEWLINE = b'"\n'


def is_line_by_line(text: bytes, separator: str) -> bool:
    """Whether every quotation is a whole cell within one line, so that each line is a row."""
    mark = f"\\x{ord(separator):02x}"
    cell = rf'"(?:[^"\n]|"")*"|[^"{mark}\n]*'
    whole = rf"\A(?:(?:{cell})[{mark}\n])*\z"
    return b'"' not in text or bool(pc.match_substring_regex([text], whole)[0].as_py())


def split(text: bytes, separator: str, width: int) -> list[pa.DictionaryArray] | None:
    """The columns of text that `is_line_by_line`. None if any line has another width."""
    data = np.frombuffer(text, np.uint8)
    rows = int(np.count_nonzero(data == _NEWLINE))
    hashes, starts = np.empty((width, rows), np.int64), np.zeros(rows * width + 1, np.int32)
    if not _find_cells(data, ord(separator), hashes, starts):
        return None
    columns = []
    for column in range(width):
        codes, firsts = _number_distinct(hashes[column])
        offsets, cells = _copy_cells(data, starts, firsts * width + column)
        texts = pa.StringArray.from_buffers(len(firsts), *map(pa.py_buffer, (offsets, cells)))
        columns.append(pa.DictionaryArray.from_arrays(codes, texts, safe=False))
    return columns


@compiled
def _find_cells(data: Array, separator: int, hashes: Ints, starts: Ints) -> bool:
    """Fills in each cell's hash, by column, and its start, by row."""
    width, rows = hashes.shape
    at, quoted = 0, False
    for row in range(rows):
        for column in range(width):
            digest, byte = 1, data[at]
            while byte != _NEWLINE and (byte != separator or quoted):
                quoted ^= byte == _QUOTE
                digest = (digest ^ int(np.int64(byte))) * 0x2545F4914F6CDD1D + 1
                at += 1
                byte = data[np.uint64(at)]
            if (byte == _NEWLINE) != (column == width - 1):
                return False
            at += 1
            hashes[column, row], starts[row * width + column + 1] = digest, at
    return True


@compiled
def _number_distinct(hashes: Ints) -> tuple[Ints, Ints]:
    """Each row's number among the distinct hashes, and the first row of each of those."""
    mask = (4 << int(np.log2(len(hashes)))) - 1
    index, known = np.full(mask + 1, -1, np.int32), np.empty(len(hashes), np.int64)
    codes, firsts, count = np.empty(len(hashes), np.int32), np.empty(len(hashes), np.int64), 0
    for row, digest in enumerate(hashes):
        place = (digest >> 40) & mask
        while index[place] >= 0 and known[index[place]] != digest:
            place = (place + 1) & mask
        if index[place] < 0:
            index[place], known[count], firsts[count] = count, digest, row
            count += 1
        codes[row] = index[place]
    return codes, firsts[:count]


@compiled
def _copy_cells(data: Array, starts: Ints, cells: Ints) -> tuple[Ints, Array]:
    """As Arrow's offsets and bytes, without the quotation marks that only enclose or escape."""
    found = np.empty((starts[cells + 1] - starts[cells]).sum(), np.uint8)
    offsets, size = np.zeros(len(cells) + 1, np.int32), 0
    for n, cell in enumerate(cells):
        at, stop = starts[cell], starts[cell + 1] - 1
        if data[at] == _QUOTE:
            at, stop = at + 1, stop - 1
        while at < stop:
            found[size] = data[at]
            size, at = size + 1, at + 1 + (data[at] == _QUOTE)
        offsets[n + 1] = size
    return offsets, found[:size]
