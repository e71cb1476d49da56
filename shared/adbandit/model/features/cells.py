"""Compiled loops that take a file's distinct cells to tokens, and those to its rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.byte_lanes import WIDTH, copy_run
from adbandit.core.caches import prefetch_at
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import LONGEST, short_hash
from adbandit.core.texts import NONE, SIZE_BITS, Texts, bounds
from adbandit.model.features.tokens import KEY_MASK, TOKEN, Tokens

_QUOTE, _MINUS, _ZERO = b'"-0'
_MOST_DIGITS = 15  # that a float keeps
_RUN = WIDTH // 4  # words, of which a token has three
_TILE = 2**14  # cells, whose tokens stay in the cache until they are copied
_LINES, _LINE = 64, LONGEST + WIDTH  # texts that are hashed together, and the bytes for each
_PADDING = Tokens.from_rows([bytes(TOKEN.itemsize * (WIDTH // TOKEN.itemsize + 1))])


class CellTokens(NamedTuple):
    """Rows as their distinct cells' tokens, which is a quarter of the size of the rows' own."""

    items: Array
    starts: Ints
    firsts: Ints
    """Each column's first cell."""
    codes: Ints
    """(columns, rows): which of its column's cells each row has."""

    @classmethod
    def of(cls, columns: Sequence[tuple[Tokens, Ints]], rows: int) -> "CellTokens":
        """For each column, its cells and its codes."""
        sizes = [len(cells) for cells, _ in columns]
        kind = np.uint16 if max(sizes, default=0) <= 2**16 else np.uint32
        codes = np.empty((len(columns), rows), kind)
        for own, (_, given) in zip(codes, columns, strict=True):
            own[:] = given
        whole = Tokens.join([*(cells for cells, _ in columns), _PADDING])
        starts = whole.starts.astype(np.uint32)
        return cls(whole.items, starts, np.cumsum([0, *sizes])[:-1], codes)

    def take(self, rows: Ints) -> "CellTokens":
        return self._replace(codes=self.codes.take(rows, axis=1))

    def after(self, heads: Tokens) -> Tokens:
        """Each row's head, then the tokens of its cells."""
        cells = words_of(Tokens(self.items, self.starts))
        tile = _TILE // (len(self.codes) + 1) + 1
        words, ends = _gather(words_of(heads), cells, self.firsts, self.codes, tile)
        return Tokens(words.view(TOKEN), ends)


def plain_strings(values: Texts) -> Texts | None:
    """Without their quotes, if these JSON values are all strings with no escape."""
    data, spans = values.arrays
    plain = b"\\" not in values.data and _unquote(data, spans)
    return Texts(values.data, spans) if plain else None


def whole_numbers(values: Texts) -> Floats | None:
    """Of those that are present, if these JSON values are all whole numbers, spelt as by `str`."""
    found = np.empty(len(values))
    return found[:count] if (count := _read_whole(*values.arrays, found)) >= 0 else None


def keys_after(stem: str, values: Texts) -> Array:
    """`key_of(stem + value)`, for those that are present. The stem is not empty."""
    head = np.frombuffer(stem.encode(), np.uint8)
    keys, done = _keys_after(head, *values.arrays)
    if not done:
        own = values[values.present]
        keys = own.after(Texts.of([stem])[np.zeros(len(own), int)]).hashes
    return np.asarray(keys & KEY_MASK)


def words_of(tokens: Tokens) -> tuple[Array, Ints]:
    items, starts = tokens.arrays
    return items.view(np.uint32), starts


@compiled_step
def copy_tokens(words: Array, first: int, count: int, into: Array, place: int) -> int:
    """Returns the place after them."""
    source, target = np.uint64(3 * first), np.uint64(3 * place)
    for i in range(np.uint64(3 * count)):
        into[target + i] = words[source + i]
    return place + count


@compiled
def _unquote(data: Array, spans: Ints) -> bool:
    for n, span in enumerate(spans):
        if span != NONE:
            if data[span >> SIZE_BITS] != _QUOTE:
                return False
            spans[n] += (1 << SIZE_BITS) - 2
    return True


@compiled
def _read_whole(data: Array, spans: Ints, into: Floats) -> int:
    """Returns how many there are, or -1."""
    count = 0
    for span in spans:
        if span == NONE:
            continue
        start, stop = bounds(span)
        first, number = start + (data[start] == _MINUS), 0
        if not 0 < stop - first <= _MOST_DIGITS or (data[first] == _ZERO and stop - start > 1):
            return -1
        for at in range(first, stop):
            digit = np.int64(data[at]) - _ZERO
            if not 0 <= digit <= 9:
                return -1
            number = int(10 * number + digit)
        into[count], count = number if first == start else -number, count + 1
    return count


@compiled
def _keys_after(stem: Array, data: Array, spans: Ints) -> tuple[Array, bool]:
    """It gives up at a text that is too long for `short_hash`."""
    keys, count = np.empty(len(spans), np.uint64), 0
    if len(stem) > LONGEST:
        return keys, False
    # Reading a text just after it is written would stall, so several are written first.
    texts, sizes = np.empty(_LINES * _LINE, np.uint8), np.empty(_LINES, np.int64)
    for line in range(_LINES):
        for i, byte in enumerate(stem):
            texts[line * _LINE + i] = byte
    for first in range(0, len(spans), _LINES):
        lines = 0
        for n in range(first, min(first + _LINES, len(spans))):
            if spans[n] == NONE:
                continue
            (start, stop), at = bounds(spans[n]), lines * _LINE + len(stem)
            if len(stem) + stop - start > LONGEST:
                return keys, False
            if stop - start <= WIDTH <= len(data) - start:
                copy_run(data, start, texts, at)
            else:
                for i in range(stop - start):
                    texts[at + i] = data[start + i]
            sizes[lines], lines = len(stem) + stop - start, lines + 1
        for line in range(lines):
            keys[count + line] = short_hash(texts, line * _LINE, sizes[line])
        count += lines
    return keys[:count], True


@compiled
def _gather(
    heads: tuple[Array, Ints], cells: tuple[Array, Ints], firsts: Ints, codes: Ints, tile: int
) -> tuple[Array, Ints]:
    (head_words, head_starts), (words, starts), one = heads, cells, np.uint64(1)
    size, (width, rows) = head_starts[-1], codes.shape
    for column, first in enumerate(firsts):
        for code in codes[column]:
            cell = np.uint64(first + code)
            size += starts[cell + one] - starts[cell]
    found, ends = np.empty(3 * size + _RUN, np.uint32), np.zeros(rows + 1, np.int64)
    spans = np.empty((tile, width, 2), np.uint32)
    for top in range(0, rows, tile):
        # Cells are found by column, in which they lie nearly in order, and copied by row.
        for column in range(width):
            for n, code in enumerate(codes[column, top : top + tile]):
                cell = np.uint64(firsts[column] + code)
                spans[n, column, 0], spans[n, column, 1] = starts[cell], starts[cell + one]
                prefetch_at(words, 3 * starts[cell])
        for n in range(min(tile, rows - top)):
            first, stop = head_starts[top + n], head_starts[top + n + 1]
            at = 3 * copy_tokens(head_words, first, stop - first, found, ends[top + n])
            for column in range(width):
                source = 3 * np.int64(spans[n, column, 0])
                count = 3 * np.int64(spans[n, column, 1]) - source
                prefetch_at(found, at + 32 * _RUN)
                copy_run(words, source, found, at)  # what is too much, the next cell overwrites
                if count > _RUN:
                    for i in range(_RUN, count, _RUN):
                        copy_run(words, source + i, found, at + i)
                at += int(count)
            ends[top + n + 1] = at // 3
    return found[: 3 * size], ends
