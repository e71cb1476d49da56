"""A file's features kept by column, so that each distinct cell is encoded only once."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.texts import SIZE_BITS, Texts
from adbandit.model.features.encoder import folded
from adbandit.model.features.tokens import KEY_MASK, TOKEN, Tokens, key_of, starts_of

PLACE = np.dtype([("columns", object), ("row", np.int64)])
"""What `Outcomes.context` and `Outcomes.ad` may hold for a row, in place of its JSON."""
Encode = Callable[[str, bytes], Tokens]
_MANY = 64  # values; fewer are as quick one by one
_PROBE = "Two words"


class Columns:
    def __init__(self, features: Mapping[str, tuple[Texts, Ints]], rows: int) -> None:
        """For each name: its distinct values, in JSON or None, and which of them each row has."""
        self._features, self._rows = features, rows
        self._encoded: dict[Encode, tuple[Tokens, Ints]] = {}

    def places(self) -> Array:
        found = np.zeros(self._rows, PLACE)  # `empty` takes six times as long with objects
        found["columns"], found["row"] = self, np.arange(self._rows)
        return found

    def encoded(self, encode: Encode) -> tuple[Tokens, Ints]:
        """The tokens of all distinct cells, and (names, rows): each row's cells among those."""
        if encode not in self._encoded:
            parts, first = [Tokens.from_rows([b""])], 1
            cells = np.empty((len(self._features), self._rows), np.int32)
            for own, (name, (values, codes)) in zip(cells, self._features.items(), strict=True):
                parts.append(_categories(name, values, encode) or encode(name, _array(values)))
                np.add(codes, first, out=own, dtype=np.int32, casting="unsafe")
                first += len(parts[-1])
            self._encoded[encode] = Tokens.join(parts), cells
        return self._encoded[encode]


def runs(places: Array) -> Iterator[tuple[Columns, slice]]:
    """The rows that lie in each `Columns`."""
    owners = places["columns"]
    changes = np.flatnonzero(owners[1:] != owners[:-1]) + 1
    for first, stop in pairwise([0, *changes.tolist(), len(places)]):
        yield owners[first], slice(first, stop)


def _array(values: Texts) -> bytes:
    return b"[%b]" % b",".join([value or b"null" for value in values])


def _categories(name: str, values: Texts, encode: Encode) -> Tokens | None:
    """The fast path, which hashes plain strings where they lie, and makes no object of any.

    It applies only where the encoder's own token for one string is such a hash.
    """
    own = values[values.present]
    if len(own) < _MANY or b"\\" in own.data:
        return None
    if (own.arrays[0][own.spans >> SIZE_BITS] != ord('"')).any():
        return None
    probe = encode(name, f'["{_PROBE}"]'.encode()).items
    for stem in (f"{side}{folded(name)}\0=" for side in "ca"):
        if probe["key"].tolist() == [key_of(stem + _PROBE)]:
            bare = Texts(own.data, own.spans + (1 << SIZE_BITS) - 2)
            stems = Texts.of([stem])[np.zeros(len(own), int)]
            items = probe.view("V12").repeat(len(own)).view(TOKEN)
            items["key"] = bare.after(stems).hashes & KEY_MASK
            return Tokens(items, starts_of(values.present))
    return None
