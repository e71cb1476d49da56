"""Recognising rows that a model has learnt before, also in a file that has grown or moved on.

The rows are cut into stretches at places that their own content decides, as in a backup that skips
what it has. A model keeps a hash of each stretch.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Ints
from adbandit.core.outcomes import Outcomes

_STRETCH, _CONTEXT = 32, 16  # changes of row: in a stretch on average, and that decide a cut
_FEWEST = 8  # known stretches in a row; fewer can be chance, where rows take few values
_MOST = 1_000_000  # that a model keeps
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Fingerprints:
    def __init__(self, batches: Iterable[Outcomes]) -> None:
        parts = [(_hashes(rows), rows.time) for rows in batches]
        hashes, times = (np.concatenate(column) for column in zip(*parts, strict=True))
        # Rows of one time come in no order that another file would repeat.
        self._order = np.lexsort([hashes, times]) if np.ptp(times) > 0 else np.arange(len(times))
        hashes = hashes[self._order]
        changes = np.flatnonzero(np.diff(hashes)) + 1
        sums = _mixed(
            hashes[changes] + np.diff(changes, append=len(hashes)).astype(np.uint64)
        ).cumsum()
        cuts = _mixed(sums[_CONTEXT:] - sums[:-_CONTEXT]) % np.uint64(_STRETCH) == 0
        self._borders = np.concatenate([[0], changes[_CONTEXT:][cuts], [len(hashes)]])
        spans = [*pairwise(self._borders.tolist()), (0, len(hashes))]
        found = (xxh3_64_intdigest(hashes[a:b].data) for a, b in spans)
        self._prints = np.fromiter(found, np.uint64).view(np.int64)
        """Of each stretch, and last of the whole."""

    def new_rows(self, learnt: Ints) -> Array:
        *known, whole = np.isin(self._prints, learnt)
        starts = np.flatnonzero(np.diff(known, prepend=not known[0], append=not known[-1]))
        long = np.repeat(np.diff(starts) >= _FEWEST, np.diff(starts))
        new = np.empty(len(self._order), bool)
        new[self._order] = ~np.repeat(known & long | whole, np.diff(self._borders))
        return new

    def added_to(self, learnt: Ints) -> Ints:
        return np.concatenate([learnt[~np.isin(learnt, self._prints)], self._prints])[-_MOST:]


def _hashes(rows: Outcomes) -> Array:
    ids = ((name or "").encode() for name in rows.ad_id.tolist())
    texts = map(b"\0".join, zip(ids, rows.context.tolist(), rows.ad.tolist(), strict=True))
    hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(rows))
    for column in (rows.time, rows.position, rows.shown, rows.clicks):
        hashes = _mixed(hashes + np.nan_to_num(column.astype(float)).view(np.uint64))
    return hashes


def _mixed(values: Array) -> Array:
    values = (values ^ values >> np.uint64(32)) * _MIXER
    return np.asarray(values ^ values >> np.uint64(29))
