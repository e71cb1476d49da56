"""Recognising rows that a model has learnt before, also in a file that has grown or moved on.

The rows are cut into stretches at places that their own content decides, as in a backup that skips
what it has. A model keeps a hash of each stretch.
"""

from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.datasets.log import ClickLog

_STRETCH, _CONTEXT = 32, 16  # changes of row: in a stretch on average, and that decide a cut
_FEWEST = 8  # known stretches in a row; fewer can be chance, where rows take few values
_MOST = 1_000_000  # that a model keeps
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Fingerprints:
    def __init__(self, log: ClickLog) -> None:
        hashes, times = _mixed(log.hashes()), log.column("time")
        for column in (times, log.column("shown"), log.column("clicks")):
            hashes = _mixed(hashes + np.nan_to_num(column).view(np.uint64))
        # Rows of one time come in no order that another file would repeat.
        self._timed = bool(np.ptp(times) > 0)
        self._order = np.lexsort([hashes, times]) if self._timed else np.arange(len(times))
        hashes = hashes[self._order]
        cuts = _cuts_by_time(times[self._order]) if self._timed else _cuts_by_content(hashes)
        self._borders = np.concatenate([[0], cuts, [len(hashes)]])
        spans = [*pairwise(self._borders.tolist()), (0, len(hashes))]
        found = (xxh3_64_intdigest(hashes[a:b].data) for a, b in spans)
        self._prints = np.fromiter(found, np.uint64).view(np.int64)
        """Of each stretch, and last of the whole."""

    def new_rows(self, learnt: Ints) -> Array:
        *known, whole = np.isin(self._prints, learnt)
        starts = np.flatnonzero(np.diff(known, prepend=not known[0], append=not known[-1]))
        many_rows = np.diff(self._borders[starts]) >= _FEWEST * _STRETCH
        long = np.repeat((np.diff(starts) >= _FEWEST) | many_rows & self._timed, np.diff(starts))
        new = np.empty(len(self._order), bool)
        new[self._order] = ~np.repeat(known & long | whole, np.diff(self._borders))
        return new

    def added_to(self, learnt: Ints) -> Ints:
        return np.concatenate([learnt[~np.isin(learnt, self._prints)], self._prints])[-_MOST:]


def _cuts_by_content(hashes: Array) -> Ints:
    changes = np.flatnonzero(np.diff(hashes)) + 1
    repeats = np.diff(changes, append=len(hashes)).astype(np.uint64)
    sums = _mixed(hashes[changes] + repeats).cumsum()
    chosen = _mixed(sums[_CONTEXT:] - sums[:-_CONTEXT]) % np.uint64(_STRETCH) == 0
    return np.asarray(changes[_CONTEXT:][chosen])


def _cuts_by_time(times: Floats) -> Ints:
    """Where the time changes; the more rows the last one had, the likelier."""
    changes = np.flatnonzero(np.diff(times)) + 1
    draws = _mixed(times[changes - 1].view(np.uint64)) % np.uint64(_STRETCH)
    return np.asarray(changes[draws.astype(int) < np.diff(changes, prepend=0)])


def _mixed(values: Array) -> Array:
    values = (values ^ values >> np.uint64(32)) * _MIXER
    return np.asarray(values ^ values >> np.uint64(29))
