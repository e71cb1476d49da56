"""Each row's features as the JSON object that a request would have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.arrays import Array, Ints
from adbandit.compiled import compiled
from adbandit.files.blocks import Block
from adbandit.files.cells import members
from adbandit.files.database import Database
from adbandit.files.profile import Profile

_OPEN, _COMMA, _CLOSE = b"{,}"


class Members(NamedTuple):
    """A feature's distinct `"name":value`, and which of them each row has."""

    texts: pa.Array
    codes: Ints


def members_of(columns: Sequence[Profile], block: Block, database: Database) -> dict[str, Members]:
    wanted = [(c.feature, block.cells(c.name), c.reading(block.source)) for c in columns]
    found = zip(wanted, members(database, wanted), strict=True)
    return {name: Members(texts, cells.codes) for (name, cells, _), texts in found}


def objects(features: Sequence[Members], rows: int) -> pa.Array:
    texts = pa.concat_arrays([pa.array([""]), *(one.texts.fill_null("") for one in features)])
    codes, first = np.zeros((len(features), rows), np.int32), 1
    for row, one in zip(codes, features, strict=True):
        row[:] = one.codes
        row += first
        first += len(one.texts)
    _, starts, data = texts.buffers()
    parts = np.frombuffer(starts, np.int32), np.frombuffer(data or b"\0", np.uint8)
    size = int(np.diff(parts[0]).take(codes).sum()) + codes.size + 2 * rows
    ends, joined = np.zeros(rows + 1, np.int64), np.empty(size, np.uint8)
    _join(*parts, codes, ends, joined)
    return pa.Array.from_buffers(
        pa.large_binary(), rows, [None, *map(pa.py_buffer, (ends, joined))]
    )


@compiled
def _join(starts: Ints, data: Array, codes: Ints, ends: Ints, joined: Array) -> None:
    """Arrow's own `binary_join_element_wise` takes three times as long."""
    size, one = np.uint64(0), np.uint64(1)
    for row in range(codes.shape[1]):
        first = size
        for code in codes[:, row]:
            start, length = np.uint64(starts[code]), np.uint64(starts[code + 1] - starts[code])
            if length:
                joined[size], size = _COMMA, size + one
                for i in range(length):
                    joined[size + i] = data[start + i]
                size += length
        size = max(size, first + one)
        joined[first], joined[size], size = _OPEN, _CLOSE, size + one
        ends[row + 1] = size
