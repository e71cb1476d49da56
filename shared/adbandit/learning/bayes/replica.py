"""The filter on one of several workers, and what it finds (docs/model.md, 20)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.checkpoint import State
from adbandit.config import ArmSettings
from adbandit.learning.bayes.filter import filter_rows
from adbandit.learning.bayes.priors import Priors
from adbandit.learning.bayes.weights import Table
from adbandit.learning.rows import Rows
from adbandit.learning.totals import AdTotals


class Loan(NamedTuple):
    """The weights from which all workers start."""

    arm: ArmSettings
    buckets: Ints
    cells: Array
    priors: State


class Evidence(NamedTuple):
    """A worker's rows as a diagonal normal. The first four have an entry for each weight."""

    buckets: Ints
    groups: Ints
    precisions: Floats
    shifts: Floats
    priors: State
    totals: Floats | None
    rows: int


class Replica:
    """Its `share` of the rows counts as much as all, as the others are learning much the same.

    Otherwise all would correct the same error of the common weights, and the sum would overshoot.
    """

    def __init__(self, loan: Loan, share: float) -> None:
        self._loan, self._share, self._rows = loan, share, 0
        self._table, self._priors = Table(loan.arm.hash_bits), Priors(loan.arm)
        self._table.place(loan.buckets, loan.cells)
        self._priors.restore(loan.priors)
        self._totals = AdTotals(loan.arm.hash_bits)

    def absorb(self, rows: Rows) -> Floats:
        """Returns the rows' logits from before they were learnt."""
        self._totals.add(rows)
        self._rows, times = self._rows + len(rows), np.float32(1 / self._share)
        tempered = replace(rows, exposures=rows.exposures * times, clicks=rows.clicks * times)
        return filter_rows(tempered, self._table, self._priors)

    def evidence(self) -> Evidence:
        (buckets, now), before = self._table.in_use(), self._loan.cells
        precisions, shifts = now["precision"].copy(), now["mean"] * (1 + now["precision"])
        precisions[: len(before)] -= before["precision"]
        shifts[: len(before)] -= before["mean"] * (1 + before["precision"])
        moved, share = np.flatnonzero((precisions != 0) | (shifts != 0)), self._share
        found = (
            buckets[moved],
            now["group"][moved],
            precisions[moved] * share,
            shifts[moved] * share,
        )
        return Evidence(*found, self._priors.state(), self._totals.export(), self._rows)
