"""Bayesian logistic regression with a diagonal Laplace posterior (Chapelle and Li 2011).

New rows are absorbed at once by the online update. That update forgets how weights depend on each
other, so recent rows stay in a memory, and `refit` finds the joint mode over them. Rows that leave
the memory live on as a diagonal normal.
"""

from dataclasses import replace

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.config import ArmSettings
from adbandit.features.tokens import MOST_FIELDS
from adbandit.learning.bayes import drift
from adbandit.learning.bayes.columns import Columns
from adbandit.learning.bayes.design import Design
from adbandit.learning.bayes.memory import Memory
from adbandit.learning.bayes.priors import BIAS_GROUP, ID_GROUP, Priors
from adbandit.learning.bayes.solver import Likelihood, find_mode, solve
from adbandit.learning.rows import Rows
from adbandit.learning.state import State
from adbandit.snapshot import START_LOGIT, WideWeights
from adbandit.tune import T

_MOST_PRECISION = 2000.0  # of a weight in logits, so that no history is too long to outweigh
_HALF_LIFE = 14 * 86400.0  # of what has left the memory


class Regression:
    def __init__(self, arm: ArmSettings, rng: np.random.Generator) -> None:
        self._arm = arm
        self._bits, self._adaptive, self._rng = arm.hash_bits, arm.learn_priors, rng
        self._columns = Columns(arm.hash_bits)
        self._priors = Priors(arm)
        self.memory = Memory(arm.replay_rows)

    def logits(self, rows: Rows) -> Floats:
        design = Design.of(rows, self._bits)
        design = replace(design, columns=self._columns.find(design.columns) + 1)
        means = np.concatenate([np.zeros(1, np.float32), self._columns.means])
        logits: Floats = design.matrix(self._priors.scales, len(means)) @ means
        return logits + rows.offsets + START_LOGIT

    def absorb(self, rows: Rows) -> Floats:
        """Returns the rows' logits from before they were learnt."""
        columns, design = self._columns, Design.of(rows, self._bits)
        self._priors.admit(design.groups)
        design = columns.admit(design)
        used = np.zeros(len(columns), bool)
        used[design.columns] = True
        local = replace(design, columns=(used.cumsum(dtype=np.int32) - 1).take(design.columns))
        means, precisions = columns.means[used], columns.precisions[used]
        matrix = local.matrix(self._priors.scales, len(means))
        data = Likelihood(matrix, rows.offsets + START_LOGIT, rows.exposures, rows.clicks)
        columns.means[used], logits = find_mode(data, 1 + precisions, means, means)
        columns.precisions[used] += data.precisions(data.derivatives(logits)[1])
        self.memory.add(rows, design)
        return data.logits(means)

    def refit(self) -> Floats:
        """Returns, for each row left in the memory, its logit had it been left out of the fit."""
        columns, priors = self._columns, self._priors
        rows, design, drifts = self.memory.whole()
        columns.rescale(priors.advance(columns.groups))
        matrix = design.matrix(priors.scales, len(columns))
        offsets = rows.offsets + START_LOGIT + drifts.sum(axis=0)
        data = Likelihood(matrix, offsets, rows.exposures, rows.clicks)
        walks = []
        if self._adaptive and T("drift", 1):
            firsts = design.starts[:-1]
            for group, entries, past in (
                (BIAS_GROUP, firsts, drifts[0]),
                (ID_GROUP, firsts + rows.contexts.sizes, drifts[1]),
            ):
                if design.values[entries].any():
                    walks.append(self._follow(data, group, design.columns[entries], past))

        old = 1 + columns.old_precisions
        centre = columns.old_shifts / old - columns.anchors
        columns.means, logits = find_mode(data, old, centre, columns.means)
        residuals, curvature = data.derivatives(logits)
        columns.precisions = columns.old_precisions + data.precisions(curvature)
        learnt = columns.precisions / (1 + columns.precisions)
        if T("probe", 0):
            probe = (self._rng.integers(2, size=len(columns)) * 2 - 1).astype(np.float32)
            own = (curvature * (data.matrix @ probe)) @ data.matrix + columns.old_precisions * probe
            exact = probe * solve(data, curvature, old, own, int(T("probe", 0)))[0]
            priors.propose(columns.groups, columns.means, learnt, exact)
        else:
            priors.propose(columns.groups, columns.means, learnt, learnt)
        spread = data.variances(1 / (1 + columns.precisions))
        held_out = logits - residuals * spread / (1 + np.abs(residuals) * spread * T("loo", 0.5))

        leaving = self.memory.excess()
        if leaving:
            self._retire(design.between(0, leaving), residuals[:leaving], curvature[:leaving])
        for units, precisions, speed in walks:
            columns.precisions[units] = np.minimum(columns.precisions[units], precisions)
            loosened = 1 / (1 + columns.old_precisions[units] * speed * leaving)
            columns.old_precisions[units] *= loosened
            columns.old_shifts[units] *= loosened
        left: Floats = held_out[leaving:]
        return left

    def age(self, seconds: float) -> None:
        if self._adaptive:
            self._columns.fade(0.5 ** (seconds / _HALF_LIFE))

    def export(self) -> WideWeights:
        columns = self._columns
        scales = self._priors.scales.reshape(MOST_FIELDS, MOST_FIELDS)
        variances = 1 / (1 + columns.precisions)
        return WideWeights(self._bits, True, scales, columns.slots, columns.means.copy(), variances)

    def adopt(self, wide: WideWeights) -> None:
        self._columns, self._priors = Columns(self._bits), Priors(self._arm)
        self._columns.adopt(wide.slots, wide.means, 1 / wide.variances - 1)
        self._priors.adopt(wide.scales)
        self.memory = Memory(self._arm.replay_rows)

    def state(self) -> State:
        return {
            "columns": self._columns.state(),
            "priors": self._priors.state(),
            "memory": self.memory.state(),
        }

    def restore(self, state: State) -> None:
        self._columns.restore(state["columns"])
        self._priors.restore(state["priors"])
        if not state["memory"]:
            return
        rows = Rows.from_state(state["memory"]["rows"])
        design = Design.of(rows, self._bits)
        design = replace(design, columns=self._columns.find(design.columns))
        self.memory.restore(rows, design, state["memory"]["drifts"])

    def _follow(
        self, data: Likelihood, group: int, row_columns: Ints, past: Floats
    ) -> tuple[Ints, Floats, float]:
        """Let one group's weights drift: each row gets, as an offset, its weight then less now.

        Updates `past` and the offsets. Returns the group's columns, their present precisions, and
        the variance that they gain with each row.
        """
        columns, scale = self._columns, float(self._priors.scales[group])
        used = np.bincount(row_columns, minlength=len(columns)) > 0
        units, lengths = np.flatnonzero(used), drift.epochs(len(past))
        cells = np.arange(len(lengths)).repeat(lengths) * len(units)
        cells += (used.cumsum() - 1)[row_columns]
        residuals, curvature = data.derivatives(data.logits(columns.means))
        shifts, precisions = (
            np.bincount(cells, weights, len(lengths) * len(units)).reshape(len(lengths), -1)
            for weights in (residuals + curvature * past, curvature)
        )
        old = 1 + columns.old_precisions[units]
        start = scale * (columns.old_shifts[units] / old - columns.means[units])
        walk = drift.smooth(shifts, precisions, lengths, start, scale**2 / old, scale**2)
        # The smoother trusts a quadratic loss, which overshoots when a rate jumps.
        change = np.clip(walk.path.take(cells) - past, -1.5, 1.5)
        now = np.clip(walk.path[-1], -1.5, 1.5)
        change = (change - now.take(cells % len(units))).astype(np.float32)
        past += change
        data.offsets += change
        columns.means[units] += now / scale
        columns.anchors[units] = (walk.path[0] - now) / scale
        return units, scale**2 / walk.variances - 1, walk.speed / scale**2

    def _retire(self, design: Design, residuals: Floats, curvature: Floats) -> None:
        """Replace the oldest rows by a diagonal normal with the same slope at the mode."""
        columns = self._columns
        matrix = design.matrix(self._priors.scales, len(columns))
        slope = residuals @ matrix
        matrix.data **= 2
        precisions = curvature @ matrix
        columns.old_precisions += precisions
        columns.old_shifts += precisions * (columns.means + columns.anchors) + slope
        if self._adaptive:
            in_logits = columns.old_precisions / _MOST_PRECISION
            squares = self._priors.scales.take(columns.groups) ** 2
            capped = (in_logits > squares) & (squares > 0)
            columns.fade(np.divide(squares, in_logits, np.ones_like(squares), where=capped))
        self.memory.drop(len(design))
