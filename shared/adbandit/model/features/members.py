"""Cutting JSON objects into their members, `"name":value`, without decoding them."""

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import distinct
from adbandit.core.texts import Texts, bounds

_QUOTE, _ESCAPE, _COMMA, _COLON, _OPEN = b'"\\,:{'
_DEPTH = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def tally(texts: Texts, weights: Floats) -> tuple[list[bytes], Ints, Floats]:
    """Each distinct member as an object, with the count and the weight of the texts that have it.

    The strings of one name are taken as one, and the first stands for them.
    """
    data, spans = texts.arrays
    starts, hashes, places = cut(data, spans)
    is_string = data.take(places[:, 2] + 1, mode="clip") == _QUOTE if len(data) else False
    firsts, owners = distinct(np.where(is_string, places[:, 0], hashes))
    objects = [
        (b"{%b}" if colon >= start else b"%b") % texts.data[start:stop]
        for _, start, colon, stop in places[firsts].tolist()
    ]
    sums = np.bincount(owners, weights.repeat(np.diff(starts))).astype(float)
    return objects, np.bincount(owners), sums


@compiled
def cut(data: Array, spans: Ints) -> tuple[Ints, Ints, Ints]:
    """Where each text's members start, their hashes, and for each a row of four places.

    Those are the hash of its name, its start, its colon and its stop. A text that is no object is
    one member, whose colon lies before it.
    """
    most = len(spans)
    for span in spans:
        start, stop = bounds(span)
        for place in range(np.uint64(start), np.uint64(stop)):
            most += data[place] == _COMMA
    starts, hashes = np.zeros(len(spans) + 1, np.int64), np.empty(most, np.int64)
    places, count = np.empty((most, 4), np.int64), 0
    for text, span in enumerate(spans):
        start, stop = bounds(span)
        count = _cut(data, start, stop, hashes, places, count)
        starts[text + 1] = count
    return starts, hashes[:count], places[:count]


@compiled_step
def _cut(data: Array, start: int, stop: int, hashes: Ints, places: Ints, count: int) -> int:
    """Adds one text's members."""
    whole = stop == start or data[start] != _OPEN
    first, last = (start, stop) if whole else (start + 1, stop - 1)
    colon, name, digest, depth, quoted, escaped = first - 1, 0, 1, int(whole), False, False
    i = first
    while i <= last:
        while quoted and i < last:  # most bytes are here, so it is a loop of its own
            byte = np.int64(data[np.uint64(i)])
            quoted, escaped = escaped or byte != _QUOTE, byte == _ESCAPE and not escaped
            digest, i = _mixed(digest, int(byte)), i + 1
        byte = np.int64(data[np.uint64(i)] if i < last else _COMMA)
        if byte == _COMMA and (not depth or i == last):
            if whole or colon >= first:
                hashes[count], places[count, 0] = _mixed(digest, whole), name
                places[count, 1], places[count, 2], places[count, 3] = first, colon, i
                count += 1
            first, digest = i + 1, 1
        else:
            if byte == _COLON and colon < first and not whole:
                colon, name = i, digest
            quoted, depth = byte == _QUOTE, depth + _DEPTH[byte]
            digest = _mixed(digest, int(byte))
        i += 1
    return count


@compiled_step
def _mixed(digest: int, byte: int) -> int:
    return (digest ^ byte) * 0x2545F4914F6CDD1D
