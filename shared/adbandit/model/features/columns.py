"""A file's features kept by column, so that each distinct cell is encoded only once."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.texts import Texts
from adbandit.model.features.cells import CellTokens
from adbandit.model.features.tokens import Tokens

PLACE = np.dtype([("columns", object), ("row", np.int64)])
"""What `Outcomes.context` and `Outcomes.ad` may hold for a row, in place of its JSON."""
Encode = Callable[[str, Texts], Tokens]


class Columns:
    def __init__(self, features: Mapping[str, tuple[Texts, Ints]], rows: int) -> None:
        """For each name: its distinct values, in JSON or None, and which of them each row has."""
        self._features, self._rows = features, rows
        self._encoded: dict[Encode, CellTokens] = {}

    def places(self) -> Array:
        found = np.zeros(self._rows, PLACE)  # `empty` takes six times as long with objects
        found["columns"], found["row"] = self, np.arange(self._rows)
        return found

    def encoded(self, encode: Encode) -> CellTokens:
        if encode not in self._encoded:
            named = self._features.items()
            columns = [(encode(name, values), codes) for name, (values, codes) in named]
            self._encoded[encode] = CellTokens.of(columns, self._rows)
        return self._encoded[encode]


def runs(places: Array) -> Iterator[tuple[Columns, slice]]:
    """The rows that lie in each `Columns`."""
    owners = places["columns"]
    changes = np.flatnonzero(owners[1:] != owners[:-1]) + 1
    for first, stop in pairwise([0, *changes.tolist(), len(places)]):
        yield owners[first], slice(first, stop)
