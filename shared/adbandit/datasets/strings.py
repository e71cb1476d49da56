"""Compiled loops over Arrow's strings, for the steps that every cell goes through."""

import string

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled
from adbandit.core.texts import NONE, SIZE_BITS, Texts

_QUOTE, _BACKSLASH, _SPACE, _MINUS, _ZERO, _NINE, _POWER = b'"\\ -09e'
_OPEN, _CLOSE = b"{}"
_MOST_DIGITS = 15  # that a float keeps
_DIGITS = np.array([chr(byte) in string.digits for byte in range(256)], np.int8)
_LETTERS = np.array([chr(byte) in string.ascii_letters for byte in range(256)], np.int8)


def are_plain_integers(texts: pa.Array, skipped: Array) -> bool:
    """Whether each is written just as JSON would write it."""
    return _are_integers(*_buffers(texts), skipped)


def obvious_kinds(texts: pa.Array) -> tuple[Array, Array]:
    """Which are plain whole numbers, and which mix digits and letters as no number does."""
    found = _kinds(*_buffers(texts))
    return found[0], found[1]


def as_texts(texts: pa.Array, raw: bool = False) -> Texts:
    """Of bytes if `raw`, or else of strings. A null is None."""
    starts, data = _buffers(texts)
    spans = np.subtract(starts[:-1], starts[0], dtype=int) << SIZE_BITS | starts[1:] - starts[:-1]
    if texts.null_count:
        spans[np.asarray(texts.is_null())] = NONE
    return Texts(data[starts[0] : starts[-1]].tobytes(), spans, raw)


def plain_json(texts: pa.Array, missing: Array, quoted: bool) -> pa.Array | None:
    """As they are or in quotes, and null where `missing`. None if JSON would escape any."""
    starts, data = _copy(*_buffers(texts), missing, quoted)
    if not len(starts):
        return None
    valid = np.packbits(~missing, bitorder="little")
    return pa.StringArray.from_buffers(len(texts), *map(pa.py_buffer, (starts, data, valid)))


def digests(texts: pa.Array, seed: int) -> Array:
    """A hash of each, or 0 for a null."""
    return np.asarray(_hash(*_buffers(texts), np.uint64(seed)) * np.asarray(texts.is_valid()))


def braced(members: pa.Array, picks: Ints) -> pa.Array:
    """For each column of `picks`, a JSON object. A member begins with its comma, or is empty."""
    buffers = map(pa.py_buffer, _join(*_buffers(members), picks))
    return pa.Array.from_buffers(pa.large_binary(), picks.shape[1], [None, *buffers])


def _buffers(texts: pa.StringArray) -> tuple[Ints, Array]:
    """Always read-only, or each loop would be compiled twice."""
    _, starts, data = (memoryview(one or b"").toreadonly() for one in texts.buffers())
    own = slice(texts.offset, texts.offset + len(texts) + 1)
    return np.frombuffer(starts, np.int32)[own], np.frombuffer(data, np.uint8)


@compiled
def _are_integers(starts: Ints, data: Array, skipped: Array) -> bool:
    for n in np.flatnonzero(~skipped):
        first, stop = starts[n], starts[n + 1]
        if first < stop and data[first] == _MINUS:
            first += 1
        if not 0 < stop - first <= _MOST_DIGITS or (data[first] == _ZERO and stop - starts[n] > 1):
            return False
        for at in range(first, stop):
            if not _ZERO <= data[at] <= _NINE:
                return False
    return True


@compiled
def _kinds(starts: Ints, data: Array) -> Array:
    found = np.zeros((2, len(starts) - 1), np.bool_)
    for n in range(len(starts) - 1):
        size, digits, letters, powers = starts[n + 1] - starts[n], 0, 0, 0
        for at in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
            byte = data[at]
            digits, letters = digits + _DIGITS[byte], letters + _LETTERS[byte]
            powers += byte | 32 == _POWER
        if digits == size:
            found[0, n] = 0 < size <= _MOST_DIGITS and (size == 1 or data[starts[n]] != _ZERO)
        found[1, n] = (digits > 0) & (digits + letters == size) & (letters > min(powers, 1))
    return found


@compiled
def _copy(starts: Ints, data: Array, missing: Array, quoted: bool) -> tuple[Ints, Array]:
    found = np.empty(starts[-1] - starts[0] + 2 * len(missing), np.uint8)
    ends, size, escapes = np.zeros(len(starts), np.int32), 0, False
    for n in range(len(missing)):
        if not missing[n]:
            found[size] = _QUOTE
            size += quoted
            for at in range(starts[n], starts[n + 1]):
                found[np.uint64(size)] = byte = data[np.uint64(at)]
                escapes |= (byte < _SPACE) | (byte == _QUOTE) | (byte == _BACKSLASH)
                size += 1
            found[size] = _QUOTE
            size += quoted
        ends[n + 1] = size
    return ends[: 0 if escapes else len(ends)], found[:size]


@compiled
def _hash(starts: Ints, data: Array, seed: np.uint64) -> Array:
    found, mixer = np.empty(len(starts) - 1, np.uint64), np.uint64(0x9E3779B97F4A7C15)
    for n in range(len(found)):
        digest = seed
        for at in range(starts[n], starts[n + 1]):
            digest = (digest ^ data[np.uint64(at)]) * mixer
        found[n] = (digest ^ digest >> np.uint64(32)) * mixer
    return found


@compiled
def _join(starts: Ints, data: Array, picks: Ints) -> tuple[Ints, Array]:
    rows, sizes, size = picks.shape[1], starts[1:] - starts[:-1], 0
    for members in picks:
        size += sizes[members].sum()
    found, ends = np.empty(size + 2 * rows, np.uint8), np.zeros(rows + 1, np.int64)
    for row in range(rows):
        size = ends[row]
        for member in picks[:, row]:
            for at in range(starts[member], starts[member + 1]):
                found[np.uint64(size)] = data[np.uint64(at)]
                size += 1
        size = max(size, ends[row] + 1)
        found[ends[row]], found[size], ends[row + 1] = _OPEN, _CLOSE, size + 1
    return ends, found[: ends[rows]]
