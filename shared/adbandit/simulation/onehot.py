"""The papers' encoding: quantile bins for numbers, one column for each common value, and the
hashing trick for the rest. For ground truths and research agents; served models have their own.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

from adbandit.core.wire.schema import Features

BINS = 10


class Bins:
    """Quantile bins, fitted to the numbers in some rows."""

    def __init__(self, rows: Iterable[Features]) -> None:
        numbers = defaultdict(list)
        for row in rows:
            for name, value in row.items():
                if isinstance(value, int | float) and not isinstance(value, bool):
                    numbers[name].append(float(value))
        self._edges = {name: _edges(values) for name, values in numbers.items()}

    def apply(self, row: Features) -> dict[str, str | list[str]]:
        """The row with every value a category or a set of them."""
        binned: dict[str, str | list[str]] = {}
        for name, value in row.items():
            if isinstance(value, str):
                binned[name] = value
            elif isinstance(value, list):
                binned[name] = list(map(str, value))
            elif isinstance(value, bool):
                binned[name] = str(value).lower()
            elif value is not None:
                binned[name] = f"q{bisect_right(self._edges.get(name, ()), value)}"
        return binned


def _edges(values: list[float]) -> list[float]:
    """A value that fills several bins, such as a count of 0, gets one bin to itself."""
    cuts = np.quantile(values, np.arange(1, BINS) / BINS, method="lower")
    edges, repeats = np.unique(cuts, return_counts=True)
    alone = (repeats > 1) | (edges == min(values))
    return sorted([*edges.tolist(), *np.nextafter(edges[alone], np.inf).tolist()])


class OneHot:
    """Fitted to features alone, never to outcomes."""

    def __init__(self, rows: Sequence[Features], most: int) -> None:
        self._bins = Bins(rows)
        counts = Counter(chain.from_iterable(map(self._tokens, rows)))
        self._own = {token: i for i, (token, _) in enumerate(counts.most_common(most // 2))}
        self._shared = min(most // 2, max(1, len(counts) - len(self._own)))
        self.width = len(self._own) + self._shared

    def columns(self, row: Features) -> list[int]:
        own = self._own
        return [
            own[token] if token in own else len(own) + xxh3_64_intdigest(token) % self._shared
            for token in self._tokens(row)
        ]

    def matrix(self, rows: Sequence[Sequence[int]]) -> csr_array:
        """(rows, width), from what `columns` gave."""
        ends = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        columns = np.fromiter(chain.from_iterable(rows), np.int32, ends[-1])
        ones = np.ones(len(columns), np.float32)
        return csr_array((ones, columns, ends), shape=(len(rows), self.width))

    def _tokens(self, row: Features) -> Iterator[bytes]:
        for name, value in self._bins.apply(row).items():
            for item in [value] if isinstance(value, str) else value:
                yield f"{name}={item}".encode()
