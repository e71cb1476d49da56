"""The refit: solving for a young model's weights on all its rows at once (docs/model.md, 9).

The filter sees each row once, so it only comes near this posterior mode.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from adbandit.core.arrays import Array, Ints
from adbandit.core.caches import AHEAD, hashed_zeros, prefetch
from adbandit.core.compiled import compiled
from adbandit.model.snapshot import START_LOGIT
from adbandit.training.bayes.design import blocks, sizes
from adbandit.training.bayes.drift import Drift
from adbandit.training.bayes.priors import Priors
from adbandit.training.bayes.solver import Likelihood, find_mode
from adbandit.training.bayes.weights import Arrays, WeightTable
from adbandit.training.rows import Rows

_NEWEST = 128  # rows of the last epoch; each earlier one is twice as long as the next
_NEGLIGIBLE = 0.02  # logits of drift
_COLUMNS = np.dtype([("own", "<u4"), ("latest", "<u4")])
"""1 + a bucket's column for today's weight, and 1 + that of its latest epoch; 0 for none."""


def refit(
    table: WeightTable, priors: Priors, drift: Drift, rows: Rows, day: float, rough: bool = False
) -> None:
    """`rows` are all that the table has learnt by this day. `rough` is the solver's.

    A weight that drifts has one more unknown in each epoch: how far it then lay from today's.
    """
    if not (np.diff(rows.times) >= 0).all():  # a late click joins its impression
        rows = rows.take(rows.times.argsort(kind="stable"))
    doublings = _NEWEST * 2 ** np.arange(len(rows).bit_length())
    starts = np.unique([0, len(rows), *(len(rows) - doublings).clip(0)])
    middles = rows.times[(starts[:-1] + starts[1:]) // 2]
    kept = np.exp(-drift.forgotten(priors, middles, day) / 2)
    apart = np.sqrt(1 - kept**2)
    apart[apart * priors.scales[priors.groups] < _NEGLIGIBLE] = 0
    kept[apart == 0] = 1
    matrix, buckets, own = _matrix(rows, table.bits, priors, (starts, kept, apart))
    data = Likelihood(matrix, rows.offsets + START_LOGIT, rows.exposures, rows.clicks)
    means = table.cells["mean"]
    means[buckets[own]] = find_mode(data, (means[buckets] * own).astype(np.float32), rough)[own]


def _matrix(rows: Rows, bits: int, priors: Priors, drift: Arrays) -> tuple[csr_array, Ints, Array]:
    """Also each column's bucket, and whether it is today's weight."""
    starts, kept, apart = drift
    most = int(sizes(rows).sum()) * (1 + bool(apart.any()))
    indptr, data = np.zeros(len(rows) + 1, np.int32), np.empty(most, np.float32)
    (indices, buckets), own = np.empty((2, most), np.int32), np.empty(most, bool)
    known, width = hashed_zeros(2 << bits, _COLUMNS), 0
    for (first, stop), *shares in zip(pairwise(starts), kept, apart, strict=True):
        epoch, into = (priors.places, *shares), (indptr[first:], indices, data, buckets, own)
        before = width
        for block in blocks(rows.between(first, stop), priors.scales, bits):
            width = _fill(block, epoch, known, before, width, into)
    matrix = csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), (len(rows), width))
    return matrix, buckets[:width], own[:width]


@compiled
def _fill(block: Arrays, epoch: Arrays, known: Array, before: int, width: int, into: Arrays) -> int:
    """Of the `width` columns so far, those `before` are of other epochs. Returns the new width."""
    (rows, starts, buckets, groups, values), (places, kept, apart) = block, epoch
    indptr, indices, data, of_columns, own = into
    size, one = np.uint64(indptr[rows[0]]), np.uint64(1)
    for i, row in enumerate(rows):
        for j in range(starts[i], starts[i + 1]):
            prefetch(known, buckets, j + AHEAD)
            columns, place, x = known[buckets[j]], np.uint32(places[groups[j]]), values[j]
            if not columns["own"]:
                of_columns[width], own[width], columns["own"] = buckets[j], True, width + 1
                width += 1
            indices[size], data[size], size = columns["own"] - 1, x * kept[place], size + one
            if apart[place]:
                if columns["latest"] <= before:
                    of_columns[width], own[width], columns["latest"] = buckets[j], False, width + 1
                    width += 1
                indices[size], data[size] = columns["latest"] - 1, x * apart[place]
                size += one
        indptr[row + 1] = size
    return width
