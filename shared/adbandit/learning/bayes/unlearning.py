"""Taking rows back out of the regression (docs/model.md, "Retractions").

Rows in the memory are struck out, and the next refit is as if they had never been. Older ones
survive only in a normal around a mode that they have moved, from which no subtraction leads back.
So an ad that they have moved far forgets its own weights, and learns its honest totals again.
"""

from dataclasses import replace

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.features.tokens import ID, MOST_FIELDS
from adbandit.learning.bayes.design import Design
from adbandit.learning.bayes.filter import filter_rows
from adbandit.learning.bayes.memory import Memory
from adbandit.learning.bayes.priors import ID_GROUP, Priors
from adbandit.learning.bayes.weights import Table, Weights
from adbandit.learning.rows import Rows
from adbandit.learning.totals import AdTotals, is_large, sums_by_ad

_STAND_INS, _MOST_CLICKS = 16, 200  # rows for an ad's old totals; more clicks would outweigh drift


class Unlearning:
    """One batch of rows, with the counts that are to go."""

    def __init__(self, table: Table, priors: Priors, memory: Memory, bits: int) -> None:
        self._table, self._priors, self._memory, self._bits = table, priors, memory, bits
        self._weights = table.read()

    def run(self, rows: Rows, totals: AdTotals, rng: np.random.Generator) -> float:
        """Returns how many of the clicks had moved their ads far."""
        old, (ads, excess, left) = self._memory.strike(rows), totals.take_back(rows)
        weights, scale = self._weights, max(float(self._priors.scales[ID_GROUP]), 1e-3)
        used, places = self._table.among(ads)
        known = np.isin(ads, self._table.buckets[used])
        ads, excess, left, ids = ads[known], excess[known], left[:, known], used[places[known]]
        clicks = np.maximum(left[1], weights.old_precisions[ids] / scale**2 - excess.clip(min=0))
        far, (shown, clicked) = is_large(excess, clicks), sums_by_ad(old, ads, self._bits)
        step = (clicked - shown * left[1] / left[0].clip(min=1)) / (clicks + 1) / scale
        weights.means[ids] -= excess / (clicks + 1) / scale * ~far
        weights.old_shifts[ids] -= step * (1 + weights.old_precisions[ids]) * ~far
        # Without whole totals to learn again, an ad keeps its past wherever striking out will do.
        if (again := far & (totals.whole | (clicked > 0))).any():
            self._relearn(rows, old, ads[again], left[:, again], rng)
        else:
            self._write()
        return float(np.abs(excess[far]).sum())

    def _relearn(
        self, rows: Rows, old: Rows, ads: Ints, left: Floats, rng: np.random.Generator
    ) -> None:
        chosen = np.flatnonzero(np.isin(rows.id_buckets(self._bits), ads))
        rows, others = rows.take(chosen), self._memory.whole()[0] if self._memory else rows
        own = np.flatnonzero(np.isin(others.id_buckets(self._bits), ads) & bool(self._memory))
        self._fade(old.take(chosen))
        for part in filter(len, (rows, others.take(own))):
            places = self._table.among(Design.of(part, self._bits).buckets)[0]
            _wipe(self._weights, places[self._weights.groups[places] // MOST_FIELDS == ID])
        self._write()
        if self._memory:
            self._memory.forget_drift(own)
            left = (left - sums_by_ad(others, ads, self._bits)).clip(min=0)
        stand_ins = self._stand_ins(rows, others, left, rng)
        for part in filter(len, (stand_ins, others.take(own))):
            filter_rows(part, self._table, self._priors)
        self._table.mark()
        self._memory.add_oldest(stand_ins)

    def _fade(self, old: Rows) -> None:
        """A shared weight loses the share of its evidence that these clicks were."""
        design = Design.of(old, self._bits)
        used, places = self._table.among(design.buckets)
        if len(used):
            theirs = design.matrix(self._priors.scales, places).squared.by_column(old.clicks)
            kept = np.ones(len(self._weights), np.float32)
            precisions = self._weights.old_precisions[used[: len(theirs)]]
            kept[used[: len(theirs)]] = (1 - 2 * theirs / (precisions + 1e-9)).clip(0, 1)
            self._weights.fade(kept)

    def _stand_ins(self, rows: Rows, others: Rows, left: Floats, rng: np.random.Generator) -> Rows:
        """Each ad in a few usual contexts, with its totals from before the memory."""
        counts = np.ceil(left[1]).clip(1, _STAND_INS).astype(int) * (left[0] >= 1)
        first = np.unique(rows.id_buckets(self._bits), return_index=True)[1]
        usual = np.flatnonzero(others.exposures > 0)
        picks = rng.choice(usual if len(usual) else len(others), counts.sum())
        each = left / counts.clip(min=1) * (_MOST_CLICKS / left[1].clip(min=_MOST_CLICKS))
        exposures, clicks = each.repeat(counts, axis=1).astype(np.float32)
        made = replace(rows.take(first.repeat(counts)), contexts=others.contexts.take(picks))
        return replace(made, exposures=exposures, clicks=clicks, keys=np.zeros_like(made.keys))

    def _write(self) -> None:
        self._table.write(self._weights)
        self._memory.marked = len(self._memory)


def _wipe(weights: Weights, places: Ints) -> None:
    for name, values in vars(weights).items():
        if name != "groups":
            values[places] = 0
