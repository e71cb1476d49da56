"""One prior deviation for each group of weights, fitted to the data (docs/model.md, 5-6)."""

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.features.tokens import CONSTANT, ID, MOST_FIELDS, OTHER, POSITION
from adbandit.model.features.vocabulary import GONE
from adbandit.training.bayes.design import new_groups
from adbandit.training.rows import Rows

BIAS_GROUP = CONSTANT
ID_GROUP = ID * MOST_FIELDS
NO_GROUP = OTHER * MOST_FIELDS + OTHER
"""Of a weight whose group is not known, until a row claims it. No real cross has it."""

_FIXED = {BIAS_GROUP: 4.0, POSITION: 1.0}  # variances
_ID_VARIANCE = 0.35
_TOTALS = np.array([0.5, 0.3, 0.15, 0.3])  # T of contexts, ads, ids x contexts, ads x contexts
_LEAST_INFORMATION, _MOST_INFORMATION = 0.3, 20.0  # the I of equation 6
_NARROWEST, _WIDEST = 1e-3, 3.0


def renumbered(groups: Ints, contexts: Ints, ads: Ints) -> Ints:
    """GONE where either field is."""
    ad, context = ads[groups // MOST_FIELDS], contexts[groups % MOST_FIELDS]
    moved = np.where((ad == GONE) | (context == GONE), GONE, ad * MOST_FIELDS + context)
    return moved.astype(np.int32)


def fitted_state(groups: Ints, scales: Floats) -> State:
    """The state of priors that were fitted elsewhere."""
    known = {"groups": np.insert(groups, 0, NO_GROUP), "scales": np.insert(scales, 0, 0)}
    information = np.full(len(groups) + 1, _MOST_INFORMATION / 4)
    return known | {"scores": np.zeros((len(groups) + 1, 2)), "information": information}


class Priors:
    """A group is a pair of fields: ad field x MOST_FIELDS + context field."""

    def __init__(self, arm: ArmSettings) -> None:
        self._variance, self._adaptive = arm.prior_variance, arm.learn_priors
        self.scales: Floats = np.zeros(MOST_FIELDS**2, np.float32)
        """By group; 0 for one that no row has had."""
        self.places: Ints = np.zeros(MOST_FIELDS**2, np.int32)
        """By group: where it is in `groups`, or 0."""
        self.groups: Ints = np.array([NO_GROUP], np.int32)
        self.scores: Floats = np.zeros((MOST_FIELDS**2, 2))
        """By group: the slope and the curvature of equation 6, which the filter adds up."""
        self._information: Floats = np.ones(1)

    def admit(self, rows: Rows) -> None:
        """Give the new groups of these rows their first scale."""
        if len(new := new_groups(rows, self.scales)):
            self.groups = np.concatenate([self.groups, new])
            self._information = np.append(self._information, [_LEAST_INFORMATION] * len(new))
            self.scales[new] = np.sqrt(self._before_data(self.groups, rows)[-len(new) :])
            self.places[self.groups] = np.arange(len(self.groups))

    def fit(self) -> Floats:
        """Equation 6. Returns the factor by which each group's scale has grown."""
        (slope, curvature), before = self.scores[self.groups].T, self.scales[self.groups]
        step = (slope / (self._information + curvature)).clip(-1, 1)
        # What a wider prior has told says less about a narrower one, so one that ran away returns.
        information = (self._information + curvature) * np.exp(step)
        self._information = information.clip(_LEAST_INFORMATION, _MOST_INFORMATION)
        after = (before * np.exp(step / 2)).clip(_NARROWEST, _WIDEST).astype(np.float32)
        after = np.where(np.isin(self.groups, [NO_GROUP, *_FIXED]), before, after)
        self.scales[self.groups], self.scores[self.groups] = after, 0
        return np.divide(after, before, np.ones(len(after)), where=before > 0, dtype=float)

    def renumber(self, contexts: Ints, ads: Ints) -> Ints:
        """Returns the places of the groups that remain."""
        state = self.state() | {"groups": renumbered(self.groups, contexts, ads)}
        kept = np.flatnonzero(state["groups"] != GONE)
        self.restore({name: values[kept] for name, values in state.items()})
        return kept

    def adopt(self, scales: Floats) -> None:
        ad, context = np.nonzero(scales)
        self.restore(
            fitted_state((ad * MOST_FIELDS + context).astype(np.int32), scales[ad, context])
        )

    def state(self) -> State:
        by_group = {"scales": self.scales[self.groups], "scores": self.scores[self.groups]}
        return by_group | {"groups": self.groups, "information": self._information}

    def restore(self, state: State) -> None:
        self.scales[self.groups] = self.places[self.groups] = self.scores[self.groups] = 0
        self.groups, self._information = state["groups"], state["information"]
        self.scales[self.groups], self.scores[self.groups] = state["scales"], state["scores"]
        self.places[self.groups] = np.arange(len(self.groups))

    def _before_data(self, groups: Ints, rows: Rows) -> Floats:
        """Equation 5: each kind of feature shares a total among the groups that a row has."""
        if not self._adaptive:
            return np.full(len(groups), self._variance)
        ad, context = np.divmod(groups, MOST_FIELDS)
        variances, (of_contexts, of_ads) = np.zeros(len(groups)), rows.presence()
        of_ads[0] = 1
        present = of_ads[ad] * of_contexts[context]
        kinds = ad == 0, context == 0, (ad == ID) & (context > 0), (ad > ID) & (context > 0)
        for kind, total in zip(kinds, _TOTALS, strict=True):
            variances[kind] = total / max(present[kind].sum(), 3)
        variances[groups == ID_GROUP] = _ID_VARIANCE
        variances *= self._variance
        for group, variance in _FIXED.items():
            variances[groups == group] = variance
        return variances
