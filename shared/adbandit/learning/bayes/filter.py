"""One compiled pass over rows, which updates the weights after each (docs/model.md, 3-4)."""

import math

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.compiled import compiled
from adbandit.features.tokens import MOST_FIELDS
from adbandit.learning.bayes.design import Arrays, sides
from adbandit.learning.bayes.priors import NO_GROUP, Priors
from adbandit.learning.bayes.weights import Table
from adbandit.learning.rows import Rows
from adbandit.snapshot import START_LOGIT

_EMPTY = 0.01  # a bucket with less precision belongs to whichever group has it next


def filter_rows(rows: Rows, table: Table, priors: Priors, learn: bool = True) -> Floats:
    """Returns each row's logit from just before it was learnt.

    Unless it is to `learn`, it only takes the rows' buckets and groups into use.
    """
    contexts, ads, sizes = sides(rows)
    entries = tuple(np.empty(sizes.max(), kind) for kind in (np.int32, np.int32, np.float32))
    bits, new = len(table.cells).bit_length() - 2, np.zeros(MOST_FIELDS**2, bool)
    if _find_groups(contexts, ads, entries, priors.scales, new):
        priors.admit(np.flatnonzero(new).astype(np.int32), rows)
    logits, labels = rows.offsets + START_LOGIT, (rows.exposures * learn, rows.clicks * learn)
    model = priors.scales, table.cells, table.buckets
    table.count = _filter(contexts, ads, bits, entries, labels, logits, model, table.count)
    return logits


@compiled
def _expand(contexts: Arrays, ads: Arrays, row: int, bits: int, entries: Arrays) -> int:
    """Lists a row's buckets, groups and values (equation 1), and returns how many there are."""
    (starts, keys, fields, crossed, factors), (buckets, groups, values) = contexts, entries
    ad_starts, ad_keys, ad_fields, ad_crossed, ad_values = ads
    # Unsigned indices spare the test for negative ones.
    low, size, one = (1 << bits) - 1, np.uint64(0), np.uint64(1)
    for wanted in (True, False):  # the crossed tokens first, so that each ad token can sweep them
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            if crossed[i] == wanted:
                buckets[size], groups[size], values[size] = keys[i] & low, fields[i], factors[i]
                size += one
        if wanted:
            partners = size
    for j in range(np.uint64(ad_starts[row]), np.uint64(ad_starts[row + 1])):
        bucket, group, value = ad_keys[j] & low, ad_fields[j] * MOST_FIELDS, ad_values[j]
        buckets[size], groups[size], values[size] = bucket, group, value
        size += one
        if ad_crossed[j]:
            for i in range(partners):
                buckets[size + i], groups[size + i] = (
                    buckets[i] ^ bucket ^ (low + 1),
                    groups[i] + group,
                )
                values[size + i] = values[i] * value
            size += partners
    return int(size)


@compiled
def _find_groups(
    contexts: Arrays, ads: Arrays, entries: Arrays, scales: Floats, new: Array
) -> bool:
    """Marks those that have no prior yet, and says whether there are any."""
    found = False
    for row in range(len(contexts[0]) - 1):
        if row and _same_fields(contexts, row) and _same_fields(ads, row):
            continue
        size = _expand(contexts, ads, row, 0, entries)
        for group in entries[1][:size]:
            if not scales[group]:
                new[group] = found = True
    return found


@compiled
def _same_fields(side: Arrays, row: int) -> bool:
    """As in the row before."""
    starts, _, fields, crossed, _ = side
    size = starts[row + 1] - starts[row]
    same = size == starts[row] - starts[row - 1]
    for i in range(starts[row], starts[row + 1] if same else 0):
        same &= (fields[i] == fields[i - size]) & (crossed[i] == crossed[i - size])
    return bool(same)


@compiled
def _filter(
    contexts: Arrays,
    ads: Arrays,
    bits: int,
    entries: Arrays,
    labels: Arrays,
    logits: Floats,
    model: Arrays,
    count: int,
) -> int:
    """Returns the new number of buckets in use."""
    (buckets, groups, values), (scales, cells, used), one = entries, model, np.float32(1)
    for row in range(len(logits)):
        size = np.uint64(_expand(contexts, ads, row, bits, entries))
        logit, variance = logits[row], np.float32(0)
        for j in range(size):  # no branches, so that the cache misses overlap
            cell = cells[np.uint32(buckets[j])]
            values[j] = x = values[j] * scales[np.uint32(groups[j])]
            logit += x * cell["mean"]
            variance += x * x / (one + cell["precision"])
        logits[row] = logit
        slope, curvature = _at_mode(logit, float(variance), labels[0][row], labels[1][row])
        for j in range(size):
            cell = cells[np.uint32(buckets[j])]
            if not cell["used"]:
                used[count], count = buckets[j], count + 1
                cell["used"] = 1
            empty = (cell["precision"] < _EMPTY) | (cell["group"] == NO_GROUP)
            cell["group"] = groups[j] if empty else cell["group"]
            cell["mean"] += values[j] * np.float32(slope) / (one + cell["precision"])
            cell["precision"] += values[j] * values[j] * np.float32(curvature)
    return count


@compiled
def _at_mode(logit: float, variance: float, exposure: float, clicks: float) -> tuple[float, float]:
    """Equation 3, by Newton's method within a shrinking bracket."""
    low, high, slope, curvature = clicks - exposure, clicks, 0.0, 0.0
    for _ in range(40):
        rate = 1 / (1 + math.exp(-logit - variance * slope))
        excess, curvature = clicks - exposure * rate - slope, exposure * rate * (1 - rate)
        low, high = (max(slope, low), high) if excess > 0 else (low, min(slope, high))
        step = excess / (1 + variance * curvature)
        if abs(step * variance) < 1e-3:
            return slope + step, curvature
        step /= max(abs(step * variance), 1)  # the logistic is no parabola beyond one logit
        slope = slope + step if low <= slope + step <= high else (low + high) / 2
    return slope, curvature


def add_evidence(table: Table, *columns: Array) -> None:
    """Equation 20. The columns are buckets, groups, precisions and shifts."""
    table.count = _add(columns, table.cells, table.buckets, table.count)


@compiled
def _add(evidence: Arrays, cells: Array, used: Array, count: int) -> int:
    buckets, groups, precisions, shifts = evidence
    for i in range(len(buckets)):
        cell = cells[buckets[i]]
        if not cell["used"]:
            used[count], count, cell["used"] = buckets[i], count + 1, 1
        if cell["precision"] < _EMPTY or cell["group"] == NO_GROUP:
            cell["group"] = groups[i]
        shift = cell["mean"] * (1 + cell["precision"]) + shifts[i]
        cell["precision"] += precisions[i]
        cell["mean"] = shift / (1 + cell["precision"])
    return count
