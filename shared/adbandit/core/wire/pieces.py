"""Cutting large JSON into pieces, so that a reader can stop at the first fault.

pydantic and msgspec build a whole array or object before they judge it. At 16 MiB that can be
millions of values, and gigabytes of errors.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import msgspec
import numpy as np

from adbandit.core.arrays import Array

PIECE_BYTES = 16 * 1024

_RAW = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def well_formed(body: bytes) -> bytes:
    """The body as the other functions need it. Raises what msgspec raises.

    pydantic reads NaN and Infinity, and msgspec does not. They become `[0]`, which like them is
    fine where a value is ignored, and nowhere else.
    """
    with suppress(msgspec.DecodeError):
        return bytes(_RAW.decode(body))
    if b"NaN" in body or b"Infinity" in body:
        bare = b"".join(block.tobytes() for block in _without_strings(body))
        for word in (b"NaN", b"-Infinity", b"Infinity"):
            bare = bare.replace(word, b"[0]".ljust(len(word)))
        signs = np.frombuffer(bare, np.uint8)
        body = np.where(signs, signs, np.frombuffer(body, np.uint8)).tobytes()
    return bytes(_RAW.decode(body))


def pieces(whole: bytes) -> Iterator[bytes]:
    """An array as arrays, or an object as objects. One over `PIECE_BYTES` has a single member."""
    if len(whole) <= PIECE_BYTES:
        yield whole
        return
    opening, closing = whole[:1], whole[-1:]
    start, offset, depth = 1, 0, 0
    for block in _without_strings(whole):
        braces = block | 0x20  # square brackets become curly
        steps = (braces == ord("{")).view(np.int8) - (braces == ord("}")).view(np.int8)
        depths = (steps.cumsum(dtype=np.int16) if steps.any() else np.zeros(1, np.int16)) + depth
        commas = np.flatnonzero((block == ord(",")) & (depths == 1)) + offset
        for cut in sorted({*commas[:1].tolist(), *commas[-1:].tolist()}):
            yield opening + whole[start:cut] + closing
            start = cut + 1
        offset, depth = offset + len(block), depths.item(-1)
    yield opening + whole[start:]


def items(array: bytes) -> Iterator[bytes]:
    for piece in pieces(array):
        yield from map(bytes, _ITEMS.decode(piece))


def members(piece: bytes) -> dict[str, bytes]:
    return {name: bytes(raw) for name, raw in _MEMBERS.decode(piece).items()}


def trimmed(fields: Mapping[str, bytes], trim: Callable[[bytes], bytes]) -> bytes:
    """The object of these members, with `trim` applied to each."""
    return msgspec.json.encode({name: msgspec.Raw(trim(raw)) for name, raw in fields.items()})


def emptied(value: bytes) -> bytes:
    """An array or object without its members; anything else as it is."""
    return value[:1] + value[-1:] if value[:1] in b"[{" else value


def _without_strings(data: bytes) -> Iterator[Array]:
    """Blocks of the bytes, with zeros for what is in a string."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"\0\0").replace(b'\\"', b"\0\0")
    signs, inside = np.frombuffer(data, np.uint8), False
    for start in range(0, len(signs), PIECE_BYTES):
        block = signs[start : start + PIECE_BYTES]
        quotes = block == ord('"')
        quoted = (np.logical_xor.accumulate(quotes) if quotes.any() else quotes) ^ inside
        inside = quoted.item(-1)
        yield block * ~quoted
