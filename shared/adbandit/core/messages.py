"""What ranks send each other: MessagePack, with NumPy arrays. Reading it runs no sender's code.

Tuples and sets arrive as lists, and NumPy's scalars as Python's.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

_NUMBERS, _OBJECTS = 1, 2


def dump(value: object) -> bytes:
    return _ENCODER.encode(value)


def load(data: bytes | memoryview) -> Any:
    return _DECODER.decode(data)


def _pack(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a {type(value).__name__} cannot be sent to another worker")
    if value.dtype == object:
        return msgspec.msgpack.Ext(_OBJECTS, dump((value.shape, value.ravel().tolist())))
    data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return msgspec.msgpack.Ext(_NUMBERS, dump((dtype_to_descr(value.dtype), value.shape, data)))


def _unpack(code: int, data: memoryview) -> object:
    if code == _OBJECTS:
        shape, items = load(data)
        return np.fromiter(items, object, len(items)).reshape(shape)
    kind, shape, numbers = _ARRAY.decode(data)
    described: Any = kind if isinstance(kind, str) else list(map(tuple, kind))
    return np.frombuffer(numbers, descr_to_dtype(described)).reshape(shape).copy()


_ENCODER, _DECODER = (
    msgspec.msgpack.Encoder(enc_hook=_pack),
    msgspec.msgpack.Decoder(ext_hook=_unpack),
)
_ARRAY = msgspec.msgpack.Decoder(tuple[Any, list[int], memoryview])
