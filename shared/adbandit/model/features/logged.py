"""The trainer's fast encoder: logged JSON straight to tokens, mostly without decoding it.

A compiled scan cuts each text into its members, `"name":value`, and finds them by their hash. Only
a member that is new is parsed and encoded. The tokens are the ranker's, in another order.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled
from adbandit.core.hashing import distinct
from adbandit.core.texts import Texts
from adbandit.core.wire.features import read_features, read_values
from adbandit.core.wire.validation import UNREADABLE
from adbandit.model.features.cells import CellTokens, copy_tokens, words_of
from adbandit.model.features.columns import runs
from adbandit.model.features.encoder import Side
from adbandit.model.features.members import cut
from adbandit.model.features.pairs import Comparable
from adbandit.model.features.tokens import TOKEN, Tokens

_SMALLEST_INDEX, _LARGEST_INDEX, _MOST_TOKENS = 2**12, 2**21, 2**22
_RAW_ITEMS = msgspec.json.Decoder(list[msgspec.Raw]).decode


class LoggedSide:
    def __init__(self, side: Side | Comparable) -> None:
        self._side = side
        self._forget(_SMALLEST_INDEX)

    def encode_all(self, heads: Tokens, texts: Texts) -> tuple[Tokens, Array]:
        """Each row's `heads`, then the tokens of its text; and which texts hold no features."""
        if self._starts[self._count] > _MOST_TOKENS or len(self._index) > _LARGEST_INDEX:
            self._forget(min(len(self._index), _LARGEST_INDEX))
        firsts, owners = distinct(texts.fingerprints())  # a slate shares its context; ads recur
        data, (starts, hashes, places) = texts.data, cut(*texts[firsts].arrays)
        while not (found := _look_up(hashes, self._index, self._count))[2]:
            size = len(self._index)  # it is half full
            self._forget(size if self._count and size >= _LARGEST_INDEX else 4 * size)
        members, new = found[0], places[found[1]]
        order = new[:, 0].argsort(kind="stable")
        changes = np.flatnonzero(np.diff(new[order, 0], prepend=~new[order[:1], 0])).tolist()
        encoded = np.empty(len(new), object)
        for first, stop in pairwise([*changes, len(new)]):
            rows = order[first:stop]
            encoded[rows] = self._encode(data, *new[rows, 1:].T.tolist())
        self._remember(encoded.tolist())
        known = self._words, self._starts, self._invalid
        own, firsts, bad = _gather(known, starts, members)
        words, ends = _after_heads(words_of(heads), own, firsts, owners)
        return Tokens(words.view(TOKEN), ends), bad[owners]

    def encode_places(self, heads: Tokens, places: Array) -> Tokens:
        """As `encode_all`, for rows of `Columns`."""
        found = self.cells(places)
        parts = [cells.after(heads.between(rows.start, rows.stop)) for cells, rows in found]
        return parts[0] if len(parts) == 1 else Tokens.join(parts)

    def cells(self, places: Array) -> Iterator[tuple[CellTokens, slice]]:
        """Of the rows that lie in each `Columns`."""
        for columns, rows in runs(places):
            yield columns.encoded(self._encode_column).take(places["row"][rows]), rows

    def _encode_column(self, spelt: str, values: Texts) -> Tokens:
        if isinstance(self._side, Side) and (plain := self._side.encode_plain(spelt, values)):
            return plain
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


@compiled
def _look_up(hashes: Ints, index: Array, known: int) -> tuple[Ints, Ints, bool]:
    """Each member's number, where the new ones first stand, and whether the index had room."""
    members, new = np.empty_like(hashes), np.empty_like(hashes)
    count, mask = 0, len(index) - 1
    for i, digest in enumerate(hashes):
        place = (digest >> 32) & mask
        while index[place, 1] and index[place, 0] != digest:
            place = (place + 1) & mask
        if not index[place, 1]:
            if 2 * (known + count) >= len(index):
                return members, new, False
            new[count], count = i, count + 1
            index[place, 0], index[place, 1] = digest, known + count
        members[i] = index[place, 1] - 1
    return members, new[:count], True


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
            size = copy_tokens(words, firsts[i], sizes[i], found, size)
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
        size = copy_tokens(head_words, firsts[row], firsts[row + 1] - firsts[row], found, size)
        ends[row + 1] = size = copy_tokens(words, starts[own], sizes[own], found, size)
    return found, ends
