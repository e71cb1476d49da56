"""Bayesian logistic regression with a diagonal Laplace posterior (docs/model.md, 2-6).

New rows go through a filter at once. The filter forgets how weights depend on each other, so recent
rows stay in a memory, and `refit` finds the joint mode over them. Rows that leave the memory live
on as a second diagonal normal.
"""

from collections.abc import Sequence

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.checkpoint import State
from adbandit.config import ArmSettings
from adbandit.features.tokens import MOST_FIELDS
from adbandit.features.vocabulary import GONE
from adbandit.learning.bayes.design import Design
from adbandit.learning.bayes.drift import Drifted, follow
from adbandit.learning.bayes.filter import add_evidence, filter_rows
from adbandit.learning.bayes.forgetting import forgetting_rate
from adbandit.learning.bayes.memory import Memory
from adbandit.learning.bayes.priors import (
    BIAS_GROUP,
    ID_GROUP,
    NO_GROUP,
    Priors,
    renumbered,
    tail_precisions,
)
from adbandit.learning.bayes.replica import Evidence, Loan
from adbandit.learning.bayes.solver import Likelihood, find_mode, learnt_shares
from adbandit.learning.bayes.unlearning import Unlearning
from adbandit.learning.bayes.weights import Table, Weights
from adbandit.learning.rows import Rows
from adbandit.learning.totals import AdTotals
from adbandit.snapshot import START_LOGIT, WideWeights

_MOST_PRECISION = 2000.0  # of a weight in logits, so that no history is too long to outweigh
_HALF_LIFE = 14 * 86400.0  # of what has left the memory
_MANY_CLICKS = 10


class Regression:
    def __init__(self, arm: ArmSettings, rng: np.random.Generator, steady: bool = False) -> None:
        """If `steady`, the order of rows says nothing of time, so they only fade as they age."""
        self._arm, self._steady, self._totals = arm, steady, AdTotals(arm.hash_bits)
        self._bits, self._adaptive, self._rng = arm.hash_bits, arm.learn_priors, rng
        self._table, self._priors = Table(arm.hash_bits), Priors(arm)
        self.memory = Memory(arm.replay_rows)

    @property
    def exposures(self) -> float:
        """All that it has learnt, as far as it knows."""
        return self._totals.exposures

    def logits(self, rows: Rows) -> Floats:
        design = Design.of(rows, self._bits)
        means = self._table.cells["mean"][design.buckets]
        return self._likelihood(rows, design, np.arange(len(means), dtype=np.int32)).logits(means)

    def absorb(self, rows: Rows) -> Floats:
        """Returns the rows' logits from before they were learnt."""
        self._totals.add(rows)
        if not self._arm.replay_rows:
            return self._absorb_as_one_batch(rows)
        memory = self.memory
        if not memory:
            memory.measure(Design.of(rows, self._bits).size / len(rows))
        # With no refit to retire them, old rows are left to the filter as it was after them.
        if len(memory) - memory.marked >= memory.room / 2 or len(memory) > 2 * memory.room:
            if len(memory) > memory.room and memory.marked:
                self._table.retire_to_mark()
                memory.drop(memory.marked)
            self._table.mark()
            memory.marked = len(memory)
        memory.add(rows)
        return filter_rows(rows, self._table, self._priors)

    def lend(self) -> Loan:
        return Loan(self._arm, *self._table.in_use(), self._priors.state())

    def merge(self, evidence: Sequence[Evidence]) -> None:
        """The memory's rows are older than those, so they leave it."""
        for one in evidence:
            self._priors.include(one.priors)
            self._totals.include(one.totals)
            add_evidence(self._table, *one[:4])
        self._table.mark()
        self._table.retire_to_mark()
        self.memory.drop(len(self.memory))
        self.memory.marked = 0

    def unlearn(self, rows: Rows) -> bool:
        """Returns whether they had led the whole model astray, its drift and priors included."""
        filter_rows(rows, self._table, self._priors, learn=False)
        work = Unlearning(self._table, self._priors, self.memory, self._bits)
        if astray := work.run(rows, self._totals, self._rng) >= _MANY_CLICKS:
            self.memory.forget_drift()
        return astray

    def fit_priors(self, rows: Rows) -> None:
        """One step from the filter alone, at a small share of a refit's cost. `rows` are recent."""
        if self._adaptive:
            weights = self._table.read()
            self._priors.propose(weights, _learnt_alone(weights), rows)
            weights.rescale(self._priors.advance(weights.groups))
            self._write(weights)

    def refit(self) -> Floats:
        """Returns, for each row left in the memory, its logit had it been left out of the fit."""
        everything, priors, memory = self._table.read(), self._priors, self.memory
        rows, drifts = memory.whole()
        design = Design.of(rows, self._bits)
        memory.measure(design.size / len(rows))
        leaving = max(len(rows) - memory.room, 0)
        ratios, means = priors.advance(everything.groups), everything.means
        everything.rescale(ratios)
        everything.means = means / ratios  # the last mode is the best start
        # Only the weights that these rows use need solving for.
        used, places = self._table.among(design.buckets)
        weights, data = everything.take(used), self._likelihood(rows, design, places)
        data.offsets += drifts.sum(axis=0)
        moving = self._adaptive and not self._steady
        walks = self._follow(data, weights, design, places) if moving else []
        kept = _forget(data, weights, leaving) if moving else 1.0
        for part in (everything, weights):
            part.fade(kept)
        data.cover_clicks(places[design.constants() + 1])
        everything.means, everything.precisions[:] = everything.centres(), everything.old_precisions

        own = tail_precisions(weights) if self._adaptive else np.ones_like(weights.means)
        old = own + weights.old_precisions
        weights.means, logits = find_mode(data, old, weights.centres(own), weights.means)
        residuals, curvature = data.derivatives(logits)
        weights.precisions = (old - 1 + data.precisions(curvature)).clip(min=0)
        if self._adaptive:
            everything.put(used, weights)
            learnt = _learnt_alone(everything)
            learnt[used] = learnt_shares(data, curvature, old, self._rng)
            priors.propose(everything, learnt, rows)
        pull = residuals * data.variances(1 / (1 + weights.precisions))
        held_out: Floats = logits - pull / (1 + np.abs(pull) / 2)

        if leaving:
            oldest = np.arange(len(rows)) < leaving
            _retire(data, weights, residuals * oldest, curvature * oldest)
            memory.drop(leaving)
        for walk in walks:
            walk.loosen(weights, leaving)
        everything.put(used, weights)
        if self._adaptive:
            everything.cap(_MOST_PRECISION * priors.scales.take(everything.groups) ** 2)
        self._write(everything)
        return held_out[leaving:]

    def age(self, seconds: float) -> None:
        if self._adaptive:
            self._table.fade(0.5 ** (seconds / _HALF_LIFE))
        if self._steady:
            self.memory.fade(0.5 ** (seconds / _HALF_LIFE))

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self.memory.renumber(contexts, ads)
        self._priors.renumber(contexts, ads)
        weights = self._table.read()
        weights.groups = renumbered(weights.groups, contexts, ads)
        gone = weights.groups == GONE
        for values in vars(weights).values():
            values[gone] = 0
        weights.groups[gone] = NO_GROUP
        self._write(weights)
        if self.memory:  # where rows are too wide to cross in full, others may now be crossed
            filter_rows(self.memory.whole()[0], self._table, self._priors, learn=False)

    def export(self) -> WideWeights:
        table, scales = self._table, self._priors.scales.reshape(MOST_FIELDS, MOST_FIELDS)
        buckets, used = table.in_use()
        means, variances = used["mean"].copy(), 1 / (1 + used["precision"])
        return WideWeights(
            self._bits, True, scales, buckets, means, variances, self._totals.export()
        )

    def adopt(self, wide: WideWeights) -> None:
        self._table.adopt(wide.buckets, NO_GROUP, wide.means, 1 / wide.variances - 1)
        self._priors.adopt(wide.scales)
        self._totals.adopt(wide.totals)

    def state(self) -> State:
        return {
            "columns": self._table.state(),
            "priors": self._priors.state(),
            "memory": self.memory.state(),
            "totals": self._totals.state(),
        }

    def restore(self, state: State) -> None:
        self._table.restore(state["columns"])
        self._priors.restore(state["priors"])
        self.memory.restore(state["memory"])
        self._totals.restore(state.get("totals"))

    def _write(self, weights: Weights) -> None:
        self._table.write(weights)
        self.memory.marked = len(self.memory)

    def _likelihood(self, rows: Rows, design: Design, places: Ints) -> Likelihood:
        matrix = design.matrix(self._priors.scales, places)
        return Likelihood(matrix, rows.offsets + START_LOGIT, rows.exposures, rows.clicks)

    def _absorb_as_one_batch(self, rows: Rows) -> Floats:
        """The online algorithm of Chapelle and Li (2011), for an arm with no memory."""
        before = filter_rows(rows, self._table, self._priors, learn=False)
        design, cells = Design.of(rows, self._bits), self._table.cells
        buckets, places = np.unique(design.buckets, return_inverse=True)
        data, means = (
            self._likelihood(rows, design, places.astype(np.int32)),
            cells["mean"][buckets],
        )
        cells["mean"][buckets], logits = find_mode(
            data, 1 + cells["precision"][buckets], means, means
        )
        cells["precision"][buckets] += data.precisions(data.derivatives(logits)[1])
        return before

    def _follow(
        self, data: Likelihood, weights: Weights, design: Design, places: Ints
    ) -> list[Drifted]:
        """The base rate and each ad's own rate may drift."""
        drifts, constants = self.memory.whole()[1], design.constants()
        return [
            follow(data, weights, float(self._priors.scales[group]), places[entries], past)
            for group, entries, past in (
                (BIAS_GROUP, constants, drifts[0]),
                (ID_GROUP, constants + 1, drifts[1]),
            )
            if design.values[entries].any()
        ]


def _learnt_alone(weights: Weights) -> Floats:
    shares: Floats = weights.precisions / (1 + weights.precisions)
    return shares


def _forget(data: Likelihood, weights: Weights, leaving: int) -> float:
    """If more than the rates of ads moves, old rows lose weight. Returns what retired ones keep."""
    of_ads = (weights.groups >= MOST_FIELDS) & (weights.groups != ID_GROUP)
    rate, count = forgetting_rate(data, data.logits(weights.means), of_ads), len(data.clicks)
    kept = np.exp(np.linspace(-rate, 0, count, dtype=np.float32))
    data.exposures, data.clicks = data.exposures * kept, data.clicks * kept
    return float(np.exp(-rate * leaving / count))


def _retire(data: Likelihood, weights: Weights, residuals: Floats, curvature: Floats) -> None:
    """Equation 6: replace rows by a diagonal normal with the same slope at the mode."""
    precisions = data.precisions(curvature)
    weights.old_precisions += precisions
    weights.old_shifts += precisions * (weights.means + weights.anchors)
    weights.old_shifts += data.matrix.by_column(residuals)
