"""Bayesian logistic regression with a diagonal Laplace posterior (Chapelle and Li 2011).

New rows are absorbed at once by the online update. That update forgets how weights depend on each
other, so recent rows stay in a memory, and `refit` finds the joint mode over them. Rows that leave
the memory live on as a diagonal normal.
"""

import numpy as np

from adbandit.arrays import Floats
from adbandit.config import ArmSettings
from adbandit.features.tokens import MOST_FIELDS
from adbandit.learning.bayes.columns import Columns
from adbandit.learning.bayes.design import Design
from adbandit.learning.bayes.drift import Drifted, follow
from adbandit.learning.bayes.forgetting import forgetting_rate
from adbandit.learning.bayes.memory import Memory
from adbandit.learning.bayes.priors import BIAS_GROUP, ID_GROUP, Priors
from adbandit.learning.bayes.solver import Likelihood, find_mode, learnt_shares
from adbandit.learning.rows import Rows
from adbandit.learning.state import State
from adbandit.snapshot import START_LOGIT, WideWeights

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
        design = design.renumbered(self._columns.find(design.terms.columns) + 1)
        means = np.concatenate([np.zeros(1, np.float32), self._columns.means])
        logits = design.matrix(self._priors.scales, len(means)).by_row(means)
        return logits + rows.offsets + START_LOGIT

    def absorb(self, rows: Rows) -> Floats:
        """Returns the rows' logits from before they were learnt."""
        columns, design = self._columns, Design.of(rows, self._bits)
        self._priors.admit(design.terms.groups)
        design = columns.admit(design)
        used = np.zeros(len(columns), bool)
        used[design.terms.columns] = True
        local = design.renumbered((used.cumsum(dtype=np.int32) - 1).take(design.terms.columns))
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
        leaving = self.memory.excess()
        columns.rescale(priors.advance(columns.groups))
        offsets = rows.offsets + START_LOGIT + drifts.sum(axis=0)
        matrix = design.matrix(priors.scales, len(columns))
        data = Likelihood(matrix, offsets, rows.exposures, rows.clicks)
        walks = self._allow_for_change(data, leaving) if self._adaptive else []

        old = 1 + columns.old_precisions
        centre = columns.old_shifts / old - columns.anchors
        columns.means, logits = find_mode(data, old, centre, columns.means)
        residuals, curvature = data.derivatives(logits)
        columns.precisions = columns.old_precisions + data.precisions(curvature)
        if self._adaptive:
            learnt = learnt_shares(data, curvature, old, self._rng)
            alone = columns.precisions / (1 + columns.precisions)
            priors.propose(columns.groups, columns.means, learnt, alone)
        pull = residuals * data.variances(1 / (1 + columns.precisions))
        held_out: Floats = logits - pull / (1 + np.abs(pull) / 2)

        if leaving:
            self._retire(design.between(0, leaving), residuals[:leaving], curvature[:leaving])
        for walk in walks:
            walk.loosen(columns, leaving)
        return held_out[leaving:]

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
        design = design.renumbered(self._columns.find(design.terms.columns))
        self.memory.restore(rows, design, state["memory"]["drifts"])

    def _allow_for_change(self, data: Likelihood, leaving: int) -> list[Drifted]:
        """The base rate and each ad's own rate may drift. If more moves, old rows lose weight."""
        columns, (rows, design, drifts) = self._columns, self.memory.whole()
        terms, constants = design.terms, design.constants()
        walks = [
            follow(data, columns, float(self._priors.scales[group]), terms.columns[entries], past)
            for group, entries, past in (
                (BIAS_GROUP, constants, drifts[0]),
                (ID_GROUP, constants + 1, drifts[1]),
            )
            if terms.values[entries].any()
        ]
        of_ads = (columns.groups >= MOST_FIELDS) & (columns.groups != ID_GROUP)
        if rate := forgetting_rate(data, data.logits(columns.means), of_ads):
            weights = np.exp(np.linspace(-rate, 0, len(rows), dtype=np.float32))
            data.exposures, data.clicks = rows.exposures * weights, rows.clicks * weights
            columns.fade(float(np.exp(-rate * leaving / len(rows))))
        return walks

    def _retire(self, design: Design, residuals: Floats, curvature: Floats) -> None:
        """Replace the oldest rows by a diagonal normal with the same slope at the mode."""
        columns = self._columns
        matrix = design.matrix(self._priors.scales, len(columns))
        slope = matrix.by_column(residuals)
        precisions = matrix.squared.by_column(curvature)
        columns.old_precisions += precisions
        columns.old_shifts += precisions * (columns.means + columns.anchors) + slope
        if self._adaptive:
            in_logits = columns.old_precisions / _MOST_PRECISION
            squares = self._priors.scales.take(columns.groups) ** 2
            capped = (in_logits > squares) & (squares > 0)
            columns.fade(np.divide(squares, in_logits, np.ones_like(squares), where=capped))
        self.memory.drop(len(design))
