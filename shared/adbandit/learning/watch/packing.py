"""Structs as arrays of bytes, which is how a checkpoint holds them."""

from typing import TypeVar

import msgspec
import numpy as np

from adbandit.arrays import Array

T = TypeVar("T")


def pack(value: object) -> Array:
    return np.frombuffer(msgspec.json.encode(value), np.uint8)


def unpack(packed: Array, kind: type[T]) -> T:
    return msgspec.json.decode(packed.tobytes(), type=kind)
