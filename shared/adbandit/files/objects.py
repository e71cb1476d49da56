"""Each row's features as a request would have them: as JSON objects, or by column."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.arrays import Array, Ints
from adbandit.compiled import compiled
from adbandit.features.columns import Columns
from adbandit.files.blocks import Block
from adbandit.files.cells import values
from adbandit.files.database import Database
from adbandit.files.profile import Profile

_OPEN, _COMMA, _CLOSE = b"{,}"


class Members(NamedTuple):
    """A feature's distinct values in JSON, and which of them each row has."""

    texts: pa.Array
    codes: Ints


def members_of(columns: Sequence[Profile], block: Block, database: Database) -> dict[str, Members]:
    wanted = [(block.cells(column.name), column.reading(block.source)) for column in columns]
    found = zip(columns, wanted, values(database, wanted), strict=True)
    return {column.feature: Members(texts, cells.codes) for column, (cells, _), texts in found}


def places(features: Mapping[str, Members], rows: int) -> Array:
    def array(texts: pa.Array) -> bytes:
        whole = pa.ListArray.from_arrays([0, len(texts)], texts.fill_null("null"))
        return b"[%b]" % pc.binary_join(whole, ",").cast(pa.binary())[0].as_py()

    return Columns({n: (array(one.texts), one.codes) for n, one in features.items()}, rows).places()


def objects(features: Mapping[str, Members], rows: int) -> pa.Array:
    named = (pc.binary_join_element_wise(json.dumps(n), m.texts, ":") for n, m in features.items())
    texts = pa.concat_arrays([pa.array([""]), *named]).fill_null("")
    codes, first = np.zeros((len(features), rows), np.int32), 1
    for row, one in zip(codes, features.values(), strict=True):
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
