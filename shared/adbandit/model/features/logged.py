"""The trainer's fast encoder: logged JSON straight to tokens, mostly without decoding it.

A compiled scan cuts each text into its members, `"name":value`, and finds them by their hash. Only
a member that is new is parsed and encoded. The tokens are the ranker's, in another order.
"""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import distinct
from adbandit.core.texts import SIZE_BITS, Texts, bounds
from adbandit.core.wire.features import read_features, read_values
from adbandit.core.wire.validation import UNREADABLE
from adbandit.model.features.columns import runs
from adbandit.model.features.encoder import Side
from adbandit.model.features.pairs import Comparable
from adbandit.model.features.tokens import TOKEN, Tokens

_SMALLEST_INDEX, _LARGEST_INDEX, _MOST_TOKENS = 2**12, 2**21, 2**22
_TILE = 128
_MANY = 64  # values; fewer are as quick one by one
_QUOTE, _ESCAPE, _COMMA, _COLON, _OPEN = b'"\\,:{'
_RAW_ITEMS = msgspec.json.Decoder(list[msgspec.Raw]).decode
_DEPTH = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class LoggedSide:
    def __init__(self, side: Side | Comparable) -> None:
        self._side = side
        self._forget(_SMALLEST_INDEX)

    def encode_all(self, heads: Tokens, texts: Texts) -> tuple[Tokens, Array]:
        """Each row's `heads`, then the tokens of its text; and which texts hold no features."""
        if self._starts[self._count] > _MOST_TOKENS or len(self._index) > _LARGEST_INDEX:
            self._forget(min(len(self._index), _LARGEST_INDEX))
        firsts, owners = distinct(texts.hashes)  # a slate repeats its context, and ads recur
        data, arrays = texts.data, texts[firsts].arrays
        while (found := _scan(*arrays, self._index, self._count))[0][-1] < 0:
            size = len(self._index)  # it is half full
            self._forget(size if self._count and size >= _LARGEST_INDEX else 4 * size)
        starts, members, new = found
        order = new[:, 0].argsort(kind="stable")
        changes = np.flatnonzero(np.diff(new[order, 0], prepend=~new[order[:1], 0])).tolist()
        encoded = np.empty(len(new), object)
        for first, stop in pairwise([*changes, len(new)]):
            rows = order[first:stop]
            encoded[rows] = self._encode(data, *new[rows, 1:].T.tolist())
        self._remember(encoded.tolist())
        known = self._words, self._starts, self._invalid
        own, firsts, bad = _gather(known, starts, members)
        words, ends = _after_heads(_words(heads), own, firsts, owners)
        return Tokens(words.view(TOKEN), ends), bad[owners]

    def encode_places(self, heads: Tokens, places: Array) -> Tokens:
        """As `encode_all`, for rows of `Columns`."""
        parts = []
        for columns, rows in runs(places):
            tokens, cells = columns.encoded(self._encode_column)
            own, picks = heads.between(rows.start, rows.stop), places["row"][rows].copy()
            words, ends = _gather_cells(_words(own), _words(tokens), cells, picks)
            parts.append(Tokens(words.view(TOKEN), ends))
        return parts[0] if len(parts) == 1 else Tokens.join(parts)

    def _encode_column(self, spelt: str, values: Texts) -> Tokens:
        if isinstance(self._side, Side) and (strings := _plain_strings(values)):
            return self._side.encode_strings(spelt, strings)
        array = b"[%b]" % b",".join([value or b"null" for value in values])
        try:
            return self._side.encode_column(spelt, read_values(array))
        except UNREADABLE:
            texts = (msgspec.json.encode({spelt: raw}) for raw in _RAW_ITEMS(array))
            return Tokens.from_rows([self._slowly(text) or b"" for text in texts])

    def _forget(self, size: int) -> None:
        self._index = np.zeros((size, 2), np.int64)
        """Rows of a member's hash and 1 + its number, by open addressing."""
        self._count, self._words = 0, np.zeros(0, np.uint32)
        """How many members are known, and their tokens, at three words each."""
        self._starts, self._invalid = np.zeros(size, np.int64), np.zeros(size, bool)

    def _encode(
        self, data: bytes, starts: list[int], colons: list[int], stops: list[int]
    ) -> Sequence[bytes | None]:
        """Members of one name. A text that is no object comes whole, with its colon before it."""
        values = [data[colon + 1 : stop] for colon, stop in zip(colons, stops, strict=True)]
        name = data[starts[0] : max(colons[0], starts[0])]
        try:
            spelt = msgspec.json.decode(name, type=str)
            return self._side.encode_new(spelt, read_values(b"[%b]" % b",".join(values)))
        except UNREADABLE:
            return [self._slowly(b"{%b:%b}" % (name, one) if name else one) for one in values]

    def _slowly(self, text: bytes) -> bytes | None:
        try:
            return self._side.encode(read_features(text))
        except ValidationError:
            return None

    def _remember(self, encoded: list[bytes | None]) -> None:
        new = slice(self._count, self._count + len(encoded))
        self._count, self._invalid[new] = new.stop, [tokens is None for tokens in encoded]
        added, used = Tokens.from_rows([one or b"" for one in encoded]), self._starts[new.start]
        self._starts[new.start : new.stop + 1] = used + added.starts
        if (size := 3 * self._starts[new.stop]) > len(self._words):
            self._words = np.pad(self._words, (0, size))
        self._words[3 * used : size] = added.items.view(np.uint32)


def _plain_strings(values: Texts) -> Texts | None:
    """Without their quotes, if these JSON values are many, and all are strings with no escape."""
    present = values.present
    if present.sum() < _MANY or b"\\" in values.data:
        return None
    if (values.arrays[0][values.spans[present] >> SIZE_BITS] != _QUOTE).any():
        return None
    return Texts(values.data, values.spans + ((1 << SIZE_BITS) - 2) * present)


def _words(tokens: Tokens) -> tuple[Array, Ints]:
    items, starts = tokens.arrays
    return items.view(np.uint32), starts


@compiled
def _scan(data: Array, spans: Ints, index: Array, known: int) -> tuple[Ints, Ints, Ints]:
    """Where each text's members start, their numbers, and the new ones' names and places.

    The last start is negative if the index has filled up.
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
    new, mask = 0, len(index) - 1
    for i in range(count):  # apart from the cutting, so that the cache misses overlap
        place = (hashes[i] >> 32) & mask
        while index[place, 1] and index[place, 0] != hashes[i]:
            place = (place + 1) & mask
        if not index[place, 1]:
            if 2 * (known + new) >= len(index):
                starts[-1] = -1
                break
            places[new], new = places[i], new + 1
            index[place, 0], index[place, 1] = hashes[i], known + new
        hashes[i] = index[place, 1] - 1
    return starts, hashes[:count], places[:new]


@compiled_step
def _cut(data: Array, start: int, stop: int, hashes: Ints, places: Ints, count: int) -> int:
    """Adds each member's hash, and that of its name with its start, colon and stop."""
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


@compiled
def _gather(known: tuple[Array, ...], starts: Ints, members: Ints) -> tuple[Array, Ints, Array]:
    """Each text's tokens, where those start, and whether it is invalid."""
    words, places, invalid = known
    firsts, sizes = places[members], places[members + 1]
    sizes -= firsts
    found = np.empty(3 * sizes.sum(), np.uint32)
    ends, bad, size = np.zeros(len(starts), np.int64), np.zeros(len(starts) - 1, np.bool_), 0
    for row in range(len(bad)):
        for i in range(starts[row], starts[row + 1]):
            bad[row] |= not sizes[i] and invalid[members[i]]
            size = _copy_tokens(words, firsts[i], sizes[i], found, size)
        ends[row + 1] = size
    return found, ends, bad


@compiled
def _after_heads(
    heads: tuple[Array, ...], words: Array, starts: Ints, owners: Ints
) -> tuple[Array, Ints]:
    """Each row's head, then the tokens of its text."""
    (head_words, firsts), sizes, size = heads, np.diff(starts), 0
    found = np.empty(3 * (firsts[-1] + sizes[owners].sum()), np.uint32)
    ends = np.zeros(len(owners) + 1, np.int64)
    for row, own in enumerate(owners):
        size = _copy_tokens(head_words, firsts[row], firsts[row + 1] - firsts[row], found, size)
        ends[row + 1] = size = _copy_tokens(words, starts[own], sizes[own], found, size)
    return found, ends


@compiled_step
def _copy_tokens(words: Array, first: int, count: int, into: Array, place: int) -> int:
    source, target = np.uint64(3 * first), np.uint64(3 * place)
    for i in range(np.uint64(3 * count)):
        into[target + i] = words[source + i]
    return place + count


@compiled
def _gather_cells(
    heads: tuple[Array, ...], known: tuple[Array, ...], cells: Ints, rows: Ints
) -> tuple[Array, Ints]:
    """Each row's head, then the tokens of its cells."""
    (head_words, head_starts), (words, places) = heads, known
    sizes, ends = np.diff(head_starts), np.zeros(len(rows) + 1, np.int64)
    lengths = np.diff(places).astype(np.int32)
    for column in cells:
        for n, row in enumerate(rows):
            sizes[n] += lengths[np.uint64(column[np.uint64(row)])]
    ends[1:] = sizes.cumsum()
    found = np.empty(3 * ends[-1], np.uint32)
    # A column at a time for a few rows, so that both what is read and what is written stay cached.
    for first in range(0, len(rows), _TILE):
        tile = rows[first : first + _TILE]
        free = 3 * ends[first : first + len(tile)]
        for n in range(len(tile)):
            for word in range(3 * head_starts[first + n], 3 * head_starts[first + n + 1]):
                found[free[n]] = head_words[word]
                free[n] += 1
        for column in cells:
            for n, row in enumerate(tile):
                cell, at = column[np.uint64(row)], free[n]
                source, stop = 3 * places[np.uint64(cell)], 3 * places[np.uint64(cell + 1)]
                while source < stop:
                    for word in range(3):
                        found[np.uint64(at + word)] = words[np.uint64(source + word)]
                    source, at = source + 3, at + 3
                free[n] = at
    return found, ends
