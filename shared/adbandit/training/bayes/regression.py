"""Bayesian logistic regression with a diagonal normal posterior (docs/model.md).

Each row goes through the filter at once. Every so many rows, a review ages the weights and fits
their priors. The model is "young" while the replay buffer holds all its rows, and until then it is
also refitted at the end of a round of rows: at first of each, then of ever fewer.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adbandit.core.arrays import Floats, Ints, sigmoid
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.features.tokens import MOST_FIELDS
from adbandit.model.features.vocabulary import GONE
from adbandit.model.snapshot import WideWeights
from adbandit.training.bayes.counts import in_turns, with_history
from adbandit.training.bayes.design import sizes
from adbandit.training.bayes.drift import Drift
from adbandit.training.bayes.filter import filter_rows, posterior
from adbandit.training.bayes.priors import ID_GROUP, NO_GROUP, Priors, renumbered
from adbandit.training.bayes.refit import refit
from adbandit.training.bayes.replay_buffer import ReplayBuffer
from adbandit.training.bayes.weights import DAY, WeightTable
from adbandit.training.rows import MOMENT, Rows
from adbandit.training.totals import AdTotals

_ENTRIES_A_ROW = 60  # a wider row counts as several, which bounds a refit's cost
_FEWEST, _GROWTH, _MOST = 32, 0.08, 40_000  # rows of a round, and their share of all so far
_ROUGH_FROM = 2000  # rows, beyond which a round's refit leaves its last digits to the next
_CHEAP_REFIT = 4000  # rows of ordinary width, beyond which a refit waits until they have doubled
_WEIGHTS_A_ROW = 64  # a review passes over all weights, so a large table has fewer
_USUAL, _HURRY, _AFTER = 512, 8, 900.0  # rows; it comes so many times sooner after these seconds
_LONGEST_STEP = 2 * DAY  # a rate that was fitted to minutes says little about an idle month
_COUNTERS = "day", "_aged", "_time", "seen", "_fresh", "_unreviewed", "_room"


class Regression:
    def __init__(self, arm: ArmSettings, period: float = MOMENT) -> None:
        """Changes that take under `period` seconds are not taken for drift."""
        self._adaptive, self._period = arm.learn_priors, period
        self.table, self.priors, self.drift = WeightTable(arm.hash_bits), Priors(arm), Drift()
        self.replay, self.totals = ReplayBuffer(arm.replay_rows), AdTotals(arm.hash_bits)
        self.after_round: Callable[[Regression, int], None] = lambda model, fresh: None
        """Is also given how many rows the round had."""
        self.day = self._aged = 1.0
        """By the model's own clock: now, and when the weights last aged."""
        self._time = math.nan
        """That of the last row before the last review."""
        self.seen = self._fresh = self._unreviewed = 0
        """Rows: in all, in this round, and since the last review."""
        self._capacity = self._room = arm.replay_rows
        """For further rows of ordinary width, while it is young."""
        self._owes_refit = False

    def partial_fit(self, rows: Rows) -> None:
        """In their order."""
        self.priors.admit(rows)
        if rows.times[-1] < self._time - DAY:  # the clock was set back
            self._time = math.nan
        rows = rows.mixed(self._time)
        counted = with_history(rows, self.totals, lambda some: sigmoid(self.posterior(some)[0]))
        self.totals.add(rows)
        while len(rows):
            self._time = rows.times.item(0) if math.isnan(self._time) else self._time
            affordable = max(self.table.count // _WEIGHTS_A_ROW, _USUAL)
            wanted = min(self._round() - self._fresh + self._unreviewed, affordable)
            counts = self._unreviewed + np.arange(1, min(len(rows), wanted) + 1)
            late = rows.times[: len(counts)] >= self._time + _AFTER
            due = (counts >= wanted) | late & (counts >= max(wanted / _HURRY, _FEWEST))
            count = int(due.argmax()) + 1 if due.any() else len(rows)
            self._filter(rows.between(0, count), counted.between(0, count))
            if due.any():
                self._review(rows.times.item(count - 1))
            rows, counted = (one.between(count, len(rows)) for one in (rows, counted))

    def end_source(self) -> None:
        """No time lies between the last rows and the next, which come from elsewhere."""
        self._time = math.nan
        if self._fresh:
            self.refit()
        elif self._owes_refit:
            self._fit(with_refit=True)

    def refit(self) -> None:
        """Now, and not at the end of the round. Only a young model can."""
        if self._is_young():
            self._end_round()

    def posterior(self, rows: Rows) -> tuple[Floats, Floats]:
        """The mean and the variance of each row's logit."""
        return posterior(rows, self.table, self.priors.scales)

    def held_out(self, rows: Rows) -> Floats:
        """For rows that it has learnt, about the logits that it would have without each."""
        logits, variances = self.posterior(rows)
        pull = (rows.clicks - rows.exposures * sigmoid(logits)) * variances
        return np.asarray(logits - pull / (1 + np.abs(pull) / 2))

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self.drift.keep(self.priors.renumber(contexts, ads))
        cells, buckets = self.table.cells, self.table.in_use
        cells["group"][buckets] = groups = renumbered(cells["group"][buckets], contexts, ads)
        gone = buckets[groups == GONE]
        cells[gone] = 0, 0, NO_GROUP, 0, self.day, 0
        self.drift.note(self.table, self.priors)
        self.replay.renumber(contexts, ads)
        if self._is_young():  # where rows are too wide to cross in full, others may now be crossed
            self.priors.admit(rows := self.replay.whole())
            nothing = replace(rows, exposures=0 * rows.exposures, clicks=0 * rows.clicks)
            filter_rows(nothing, self.table, self.priors, self.day)

    def export(self) -> WideWeights:
        buckets, priors = self.table.in_use.copy(), self.priors
        cells, scales = self.table.cells.take(buckets), priors.scales.reshape(MOST_FIELDS, -1)
        with np.errstate(all="ignore"):  # whoever asked finds out whether it has overflowed
            means, variances = np.array([cells["mean"], 1 / (1 + cells["precision"])], np.float32)
        ranks = np.zeros(len(priors.groups), np.min_scalar_type(len(priors.groups)))
        ranks[1 + priors.groups[1:].argsort()] = np.arange(1, len(ranks))
        known = self.totals.export(), ranks[priors.places[cells["group"]]]
        return WideWeights(self.table.bits, True, scales, buckets, means, variances, *known)

    def adopt(self, wide: WideWeights) -> None:
        self.priors.adopt(wide.scales)
        self.totals.adopt(wide.totals)
        precisions = 1 / wide.variances.astype(float) - 1
        cells = {"buckets": wide.buckets, "mean": wide.means, "precision": precisions}
        if wide.groups is None:
            ids = np.isin(wide.buckets, () if wide.totals is None else wide.totals[0])
            cells |= {"group": np.where(ids, ID_GROUP, NO_GROUP), "lead": precisions * ids}
        else:
            groups = self.priors.groups[wide.groups]
            cells |= {"group": groups, "lead": precisions * (groups != NO_GROUP)}
        self.table.restore(cells | {"used": self.day, "pause": 0})
        self.seen = _MOST if wide.totals is None else int(self.totals.exposures)
        self._room = 0 if len(wide.buckets) else self._room

    def state(self) -> State:
        return {key: part.state() for key, part in self._parts().items()} | {
            "own": [vars(self)[name] for name in _COUNTERS]
        }

    def restore(self, state: State) -> None:
        for key, part in self._parts().items():
            part.restore(state[key])
        vars(self).update(zip(_COUNTERS, state["own"], strict=True))

    def _parts(self) -> dict[str, WeightTable | Priors | Drift | ReplayBuffer | AdTotals]:
        """By their keys in a checkpoint."""
        return {
            "table": self.table,
            "priors": self.priors,
            "drift": self.drift,
            "memory": self.replay,
            "totals": self.totals,
        }

    def _is_young(self) -> bool:
        return self._room > 0 and 0 < len(self.replay) == self.seen

    def _round(self) -> int:
        return int(np.clip(_GROWTH * (self.seen - self._fresh), _FEWEST, _MOST))

    def _refit_is_due(self) -> bool:
        """At the end of a round. Each refit passes over all rows, so large ones are rarer."""
        doubled = self.seen.bit_length() > (self.seen - self._fresh).bit_length()
        used = self._capacity - self._room
        return used < _CHEAP_REFIT or (doubled and used < self._room)

    def _filter(self, rows: Rows, counted: Rows) -> None:
        for turn in in_turns(counted, int(rows.exposures.max()), self.seen):
            filter_rows(turn, self.table, self.priors, self.day, new=True)
        if self._room > 0:
            self._room -= int(np.maximum(sizes(rows) // _ENTRIES_A_ROW, 1).sum())
        days = self.day + np.nan_to_num(rows.times - self._time) / DAY
        self.replay.add(replace(rows, times=days))
        self.seen, self._fresh = self.seen + len(rows), self._fresh + len(rows)
        self._unreviewed += len(rows)

    def _review(self, now: float) -> None:
        self._unreviewed = 0
        if self._adaptive and not math.isnan(now):  # a file without times says nothing of drift
            self.day += (now - self._time) / DAY if now > self._time else 0.0
            self._age()
        if not now < self._time:  # a late row does not turn time back
            self._time = now
        if self._fresh >= self._round():
            self._end_round(self._refit_is_due(), rough=self.seen > _ROUGH_FROM)
        elif not self._is_young():
            self._fit(with_refit=False)

    def _age(self) -> None:
        seconds = (self.day - self._aged) * DAY
        seconds = min(seconds, _LONGEST_STEP) if seconds >= self._period else 0.0
        kept = np.exp(-self.drift.fit(self.table, self.priors, self.day, seconds) * seconds / 2)
        if seconds:
            if self.table.age(kept, self.priors.places, (self._aged, self.day)):
                self._room = 0  # a refit would bring back what absent ads have forgotten
            self._aged = self.day
        self.drift.remember(self.table)

    def _end_round(self, with_refit: bool = True, rough: bool = False) -> None:
        fresh, self._fresh, self._unreviewed = self._fresh, 0, 0
        self.table.in_use.sort(kind="stable")  # so that a review reads the table in order
        self._fit(with_refit, rough)
        if self.replay:
            self.after_round(self, fresh)

    def _fit(self, with_refit: bool, rough: bool = False) -> None:
        table, priors, young, ratios = self.table, self.priors, self._is_young(), None
        if self._adaptive:
            table.rescale(ratios := priors.fit(), priors.places)
        self._owes_refit = young and not with_refit
        if young and with_refit:
            refit(table, priors, self.drift, self.replay.whole(), self.day, rough)
        if young:
            self.drift.mark(self.day)
        self.drift.note(table, priors, ratios)
