"""One prior deviation for each group of wide weights, fitted to the data (docs/model.md, 7-8)."""

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.checkpoint import State
from adbandit.config import ArmSettings
from adbandit.features.tokens import CONSTANT, ID, MOST_FIELDS, OTHER, POSITION
from adbandit.features.vocabulary import GONE
from adbandit.learning.bayes.weights import Weights
from adbandit.learning.rows import Rows

BIAS_GROUP = CONSTANT
ID_GROUP = ID * MOST_FIELDS
NO_GROUP = OTHER * MOST_FIELDS + OTHER
"""For weights adopted from a snapshot, until a row claims them. No real cross has it."""

_DAMPING = 0.7  # groups that overlap would overshoot together
_ID_VARIANCE, _FREEDOM = 0.35, 4  # as expected before any data; of their t distribution
_TOTALS = np.array([0.5, 0.3, 0.15, 0.3])  # T of contexts, ads, ids x contexts, ads x contexts
_PULLS = np.array([1.0, 0.25])  # P of ids, and of the rest


def renumbered(groups: Ints, contexts: Ints, ads: Ints) -> Ints:
    """GONE where either field is."""
    ad, context = ads[groups // MOST_FIELDS], contexts[groups % MOST_FIELDS]
    moved = np.where((ad == GONE) | (context == GONE), GONE, ad * MOST_FIELDS + context)
    return moved.astype(np.int32)


def tail_precisions(weights: Weights) -> Floats:
    """Ids have Student's t as their prior: one that is clearly far out is pulled back less."""
    squares = weights.means**2 + 1 / (1 + weights.precisions)
    return np.where(
        weights.groups == ID_GROUP, (_FREEDOM + 1) / (_FREEDOM + squares), np.float32(1)
    )


class Priors:
    def __init__(self, arm: ArmSettings) -> None:
        self._variance, self._adaptive = arm.prior_variance, arm.learn_priors
        self.scales: Floats = np.zeros(MOST_FIELDS * MOST_FIELDS, np.float32)
        """By group; 0 for a group that no row has had."""
        self._groups: Ints = np.zeros(0, np.int32)
        self._next: Floats = np.zeros(0, np.float32)

    def admit(self, new: Ints, rows: Rows) -> None:
        self._groups = np.concatenate([self._groups, new])
        self.scales[new] = first = np.sqrt(self._expected(rows)[-len(new) :]).astype(np.float32)
        self._next = np.concatenate([self._next, first])

    def include(self, other: State) -> None:
        """The groups that only another worker has met."""
        new = self.scales[other["groups"]] == 0
        self._groups = np.concatenate([self._groups, other["groups"][new]])
        self._next = np.concatenate([self._next, other["scales"][new]])
        self.scales[other["groups"][new]] = other["scales"][new]

    def propose(self, weights: Weights, learnt: Floats, rows: Rows) -> None:
        """Equation 8: one Fisher scoring step on the log variances.

        `learnt` is the share of each weight's prior variance that the data have removed. Under
        the right prior, the squared means of a group add up to the same as these shares.
        """
        # That share if the other weights were known; it sizes the step.
        alone, groups = weights.precisions / (1 + weights.precisions), weights.groups.astype(int)
        excess, evidence = (
            np.bincount(groups, terms, self._groups.max() + 1)[self._groups]
            for terms in (weights.means**2 * tail_precisions(weights) - learnt, alone**2)
        )
        expected = self._expected(rows)
        logs = 2 * np.log(self.scales[self._groups], dtype=np.float64)
        # The hyperprior is normal in the log variance, around what we would expect.
        pull = np.where(self._groups == ID_GROUP, *_PULLS)
        step = (excess / 2 - pull * (logs - np.log(expected))) / (evidence / 2 + pull)
        fitted = np.exp(logs + np.clip(step * _DAMPING, -1, 1))
        fixed = np.isin(self._groups, (BIAS_GROUP, POSITION))
        variances = np.where(fixed, expected, np.clip(fitted, 1e-6, 9.0))
        self._next = np.sqrt(variances).astype(np.float32)

    def advance(self, groups: Ints) -> Floats:
        """Switch to the proposed scales; returns the factor by which each of `groups` grew."""
        before = self.scales.take(groups)
        self.scales[self._groups] = self._next
        return np.divide(self.scales.take(groups), before, np.ones_like(before), where=before > 0)

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        state, groups = self.state(), renumbered(self._groups, contexts, ads)
        self.scales[self._groups] = 0
        self.restore({name: v[groups != GONE] for name, v in (state | {"groups": groups}).items()})

    def adopt(self, scales: Floats) -> None:
        ad, context = np.nonzero(scales)
        groups = (ad * MOST_FIELDS + context).astype(np.int32)
        self.restore({"groups": groups, "scales": scales[ad, context], "next": scales[ad, context]})

    def state(self) -> State:
        return {"groups": self._groups, "scales": self.scales[self._groups], "next": self._next}

    def restore(self, state: State) -> None:
        self._groups, self._next = state["groups"], state["next"]
        self.scales[self._groups] = state["scales"]

    def _expected(self, rows: Rows) -> Floats:
        """Equation 7: each kind of feature shares a total among the groups that a row has."""
        if not self._adaptive:
            return np.full(len(self._groups), self._variance)
        ad, context = np.divmod(self._groups, MOST_FIELDS)
        variances, (of_contexts, of_ads) = np.zeros(len(self._groups)), rows.presence()
        of_ads[0] = 1
        present = of_ads[ad] * of_contexts[context]
        kinds = ad == 0, context == 0, (ad == ID) & (context > 0), (ad > ID) & (context > 0)
        for kind, total in zip(kinds, _TOTALS, strict=True):
            variances[kind] = total / max(present[kind].sum(), 3)
        variances[self._groups == ID_GROUP] = _ID_VARIANCE
        variances *= self._variance
        variances[self._groups == POSITION] = 1.0
        variances[self._groups == BIAS_GROUP] = 4.0
        return variances
