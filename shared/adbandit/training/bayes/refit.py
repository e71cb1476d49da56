"""The refit: solving for a young model's weights on all its rows at once (docs/model.md, 9).

The filter sees each row once, so it only comes near this posterior mode.
"""

import numpy as np
from scipy.sparse import csr_array

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled
from adbandit.model.snapshot import START_LOGIT
from adbandit.training.bayes.design import Design, expand
from adbandit.training.bayes.drift import Drift
from adbandit.training.bayes.priors import Priors
from adbandit.training.bayes.solver import Likelihood, find_mode
from adbandit.training.bayes.weights import Arrays, WeightTable
from adbandit.training.rows import Rows

_NEWEST = 128  # rows of the last epoch; each earlier one is twice as long as the next
_NEGLIGIBLE = 0.02  # logits of drift


def refit(table: WeightTable, priors: Priors, drift: Drift, rows: Rows, day: float) -> None:
    """`rows` are all that the table has learnt by this day.

    A weight that drifts has one more unknown in each epoch: how far it then lay from today's.
    """
    rows = rows.take(rows.times.argsort(kind="stable"))  # a late click joins its impression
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
    means[buckets[own]] = find_mode(data, (means[buckets] * own).astype(np.float32))[own]


def _matrix(rows: Rows, bits: int, priors: Priors, drift: Arrays) -> tuple[csr_array, Ints, Array]:
    """Also each column's bucket, and whether it is today's weight."""
    design = Design(rows)
    most = int(design.sizes.sum()) * (1 + bool(drift[2].any()))
    indptr, data = np.zeros(len(rows) + 1, np.int32), np.empty(most, np.float32)
    (indices, buckets), own = np.empty((2, most), np.int32), np.zeros(most, bool)
    into, known = (indptr, indices, data, buckets, own), np.zeros((2 << bits, 2), np.int32)
    sides, groups = (design.contexts, design.ads, design.entries), (priors.scales, priors.places)
    width = _fill(*sides, bits, groups, drift, known, into)
    matrix = csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), (len(rows), width))
    return matrix, buckets[:width], own[:width]


@compiled
def _fill(
    contexts: Arrays,
    ads: Arrays,
    entries: Arrays,
    bits: int,
    priors: Arrays,
    drift: Arrays,
    known: Ints,
    into: Arrays,
) -> int:
    """`known` has 1 + each bucket's own column, and 1 + that of its latest epoch."""
    (buckets, groups, values), (scales, places), (starts, kept, apart) = entries, priors, drift
    (indptr, indices, data, of_columns, own), size, width = into, 0, 0
    for epoch in range(len(starts) - 1):
        before = width
        for row in range(starts[epoch], starts[epoch + 1]):
            for j in range(expand(contexts, ads, row, bits, entries)):
                bucket, place, x = buckets[j], places[groups[j]], values[j] * scales[groups[j]]
                if not known[bucket, 0]:
                    of_columns[width], own[width], known[bucket, 0] = bucket, True, width + 1
                    width += 1
                indices[size], data[size] = known[bucket, 0] - 1, x * kept[epoch, place]
                size += 1
                if apart[epoch, place]:
                    if known[bucket, 1] <= before:
                        of_columns[width], known[bucket, 1] = bucket, width + 1
                        width += 1
                    indices[size], data[size] = known[bucket, 1] - 1, x * apart[epoch, place]
                    size += 1
            indptr[row + 1] = size
    return width
