"""What ranks send each other: MessagePack, and its arrays' bytes. Reading runs no sender's code.

Tuples and sets arrive as lists, and NumPy's scalars as Python's. Arrays are most of what is sent,
so neither end copies them.
"""

from math import prod
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

Pieces: TypeAlias = list[bytes | memoryview]
"""A message is these, end to end. Its length is a multiple of `ALIGNMENT`."""
ALIGNMENT = 16
_NUMBERS, _OBJECTS = 1, 2


def dump(value: object) -> Pieces:
    pieces: Pieces = []
    size = 0

    def add(data: bytes | memoryview) -> int:
        nonlocal size
        start, padding = size, bytes(-len(data) % ALIGNMENT)
        pieces.extend([data, padding])
        size += len(data) + len(padding)
        return start

    def pack(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a {type(value).__name__} cannot be sent to another worker")
        if value.dtype == object:
            items = value.shape, value.ravel().tolist()
            return msgspec.msgpack.Ext(_OBJECTS, msgspec.msgpack.encode(items))
        start = add(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        about = dtype_to_descr(value.dtype), value.shape, start
        return msgspec.msgpack.Ext(_NUMBERS, msgspec.msgpack.encode(about))

    start = add(rest := msgspec.msgpack.encode(value, enc_hook=pack))
    add(np.array([start, start + len(rest)], "<i8").tobytes())
    return pieces


def load(data: memoryview) -> Any:
    """Its arrays are views of `data`."""

    def unpack(code: int, about: memoryview) -> object:
        if code == _OBJECTS:
            shape, items = msgspec.msgpack.decode(about)
            return np.fromiter(items, object, len(items)).reshape(shape)
        kind, shape, start = msgspec.msgpack.decode(about)
        described: Any = kind if isinstance(kind, str) else list(map(tuple, kind))
        return np.frombuffer(data, descr_to_dtype(described), prod(shape), start).reshape(shape)

    start, stop = np.frombuffer(data[-ALIGNMENT:], "<i8").tolist()
    return msgspec.msgpack.decode(data[start:stop], ext_hook=unpack)
