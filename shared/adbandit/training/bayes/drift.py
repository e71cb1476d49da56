"""Estimating how quickly each group of weights drifts with time (docs/model.md, 8).

A sample of the best known weights is tracked by small Kalman filters, one for each candidate rate.
A group gets the rate whose filters have best predicted the rows that came next.
"""

import math

import numpy as np
from scipy.special import softmax

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import AHEAD, prefetch
from adbandit.core.compiled import compiled
from adbandit.core.stored.checkpoint import State
from adbandit.training.bayes.priors import BIAS_GROUP, ID_GROUP, Priors
from adbandit.training.bayes.weights import DAY, WeightTable, aged

RATES = 2e-9 * 4.0 ** np.arange(14)  # a second: from once in 16 years to once in 7 seconds
_PRIOR = -np.log(RATES / RATES[0]) / 2
# Of rates slower, and faster, than the best; so no history is too long to outweigh.
_LEAST_EVIDENCE = -4.0, -12.0
# Of a rate in one step. A change that several groups could explain goes to the first that follows
# it: the base rate, which has no limit, then the ids.
_RISE, _RISE_OF_IDS = 4.0, 256.0
_PLACES, _WORTH_WATCHING = 1 << 13, 0.25

WATCHED = np.dtype(
    [
        ("bucket", "<i4"),
        ("priority", "<f4"),  # 0 for an empty place
        ("mean", "<f8"),  # this and the next two are the cell's, after the last review
        ("precision", "<f8"),
        ("lead", "<f8"),
    ]
)


class Drift:
    def __init__(self) -> None:
        self._watched = np.zeros(_PLACES, WATCHED)
        self._filters = np.zeros((_PLACES, len(RATES), 2), np.float32)
        """Each watched weight's mean and precision under each rate."""
        self._evidence: Floats = np.zeros((0, len(RATES)))
        """For each group and rate, the log of its posterior odds."""
        self._rates: Floats = np.zeros(0)
        self._marks: Floats = np.array([-np.inf])
        self._since: Floats = np.zeros((0, 1))
        """Some days; and for each group, its rate x time since each."""

    def rates(self, priors: Priors) -> Floats:
        """For each group."""
        if count := len(priors.groups) - len(self._rates):
            new = np.tile(_PRIOR, (count, 1))
            self._evidence = np.vstack([self._evidence, new])
            self._rates = np.concatenate([self._rates, _mean_rates(new)])
            self._since = np.pad(self._since, ((0, count), (0, 0)))
        return self._rates

    def fit(self, table: WeightTable, priors: Priors, day: float, seconds: float) -> Floats:
        """The rates, given also the rows of the last `seconds`. The caller must then `remember`."""
        ids = priors.groups == ID_GROUP
        rise = np.select([priors.groups == BIAS_GROUP, ids], [np.inf, _RISE_OF_IDS], _RISE)
        most = rise * self.rates(priors)
        kept, evidence = np.exp(-RATES * seconds / 2), self._evidence
        best = evidence.argmax(axis=1)[:, None]
        slower = best > np.arange(len(RATES))
        least = np.where(slower, *_LEAST_EVIDENCE)
        # After a jump a slow filter could never win again, so it starts anew from the best one.
        starts = np.where(slower & (evidence <= least), best, np.arange(len(RATES)))
        _follow(self._watched, self._filters, table.cells, priors.places, kept, starts, evidence)
        # A group that forgets so fast that none of its weights is worth watching must not stay so.
        groups = table.cells["group"][self._watched["bucket"][self._watched["priority"] > 0]]
        evidence[~np.isin(priors.groups, groups)] = _PRIOR
        self._evidence = (evidence - evidence.max(axis=1, keepdims=True)).clip(least)
        # An ad's features and crosses follow much of its change, and so hide that from its id.
        hidden = math.sqrt(np.count_nonzero(priors.groups >= ID_GROUP))
        rates: Floats = np.minimum(_mean_rates(self._evidence) * np.where(ids, hidden, 1), most)
        self._rates, self._since = rates, self._since + rates[:, None] * seconds
        _choose(self._watched, self._filters, table.cells, table.in_use, day)
        return rates

    def mark(self, day: float) -> None:
        """Keep count of what is forgotten from now on."""
        self._marks = np.append(self._marks, day)
        self._since = np.pad(self._since, ((0, 0), (0, 1)))

    def forgotten(self, priors: Priors, days: Floats, today: float) -> Floats:
        """(days, groups): the r t of equation 7 since each of these days.

        A rate that was found late held before too. A jump is not undone when its rate has fallen.
        """
        lately = np.outer((today - days) * DAY, self.rates(priors))
        return np.asarray(np.maximum(lately, self._since.T[self._marks.searchsorted(days) - 1]))

    def note(self, table: WeightTable, priors: Priors, ratios: Floats | None = None) -> None:
        """Weights have moved, but not by new rows, so their filters move with them.

        Each group's unit has grown by its ratio.
        """
        ratios = np.ones(len(priors.groups)) if ratios is None else ratios
        _move(self._watched, self._filters, table.cells, priors.places, ratios)
        self.remember(table)

    def keep(self, places: Ints) -> None:
        """Only the groups in these places remain."""
        places = places[places < len(self._rates)]
        self._evidence, self._rates = self._evidence[places], self._rates[places]
        self._since = self._since[places]

    def state(self) -> State:
        used = self._watched["priority"] > 0
        own = {"watched": self._watched[used].view(np.uint8), "filters": self._filters[used]}
        own |= {"marks": self._marks, "since": self._since}
        return own | {"evidence": self._evidence, "rates": self._rates}

    def restore(self, state: State) -> None:
        watched = state["watched"].view(WATCHED)
        places = watched["bucket"] % _PLACES
        self._watched[places], self._filters[places] = watched, state["filters"]
        self._evidence, self._rates = state["evidence"], state["rates"]
        self._marks, self._since = state["marks"], state["since"]

    def remember(self, table: WeightTable) -> None:
        """Note where the watched weights stand."""
        _remember(self._watched, table.cells)


def _mean_rates(evidence: Floats) -> Floats:
    rates: Floats = (softmax(evidence, axis=1) @ np.sqrt(RATES)) ** 2
    return rates


@compiled
def _follow(
    watched: Array,
    filters: Floats,
    cells: Array,
    places: Ints,
    kept: Floats,
    starts: Ints,
    evidence: Floats,
) -> None:
    for w, one in enumerate(watched):
        if not one["priority"]:
            continue
        prefetch(cells, watched["bucket"], w + AHEAD)
        cell = cells[one["bucket"]]
        place, centre = places[cell["group"]], one["mean"]
        # What the rows since the last review have said of this weight, as a normal likelihood.
        # Its precision is that of the expected or of the observed clicks, whichever is more.
        told = max(cell["lead"] - one["lead"], cell["precision"] - one["precision"], 0)
        pull = (cell["mean"] - centre) * (1 + cell["precision"])
        for i in range(len(kept)):
            start = filters[w, starts[place, i]]
            mean, precision = aged(start[0], start[1], kept[i])
            gap, slope = mean - centre, pull - told * (mean - centre)
            step = slope / (1 + precision + told)
            if told or pull:
                fit = gap * (slope + told * gap / 2) + slope * step / 2
                evidence[place, i] += fit - math.log1p(told / (1 + precision)) / 2
            filters[w, i, 0], filters[w, i, 1] = mean + step, precision + told


@compiled
def _move(watched: Array, filters: Floats, cells: Array, places: Ints, ratios: Floats) -> None:
    for w, one in enumerate(watched):
        if one["priority"]:
            prefetch(cells, watched["bucket"], w + AHEAD)
            cell = cells[one["bucket"]]
            ratio = ratios[places[cell["group"]]]
            for i in range(filters.shape[1]):
                filters[w, i, 0] = (filters[w, i, 0] - one["mean"]) / ratio + cell["mean"]
                filters[w, i, 1] *= ratio**2


@compiled
def _remember(watched: Array, cells: Array) -> None:
    for one in watched:
        cell = cells[one["bucket"]]
        one["mean"], one["precision"], one["lead"] = cell["mean"], cell["precision"], cell["lead"]


@compiled
def _choose(watched: Array, filters: Floats, cells: Array, in_use: Ints, day: float) -> None:
    for old in watched:
        if old["priority"]:  # it counts double, as a change of weights loses what was followed
            old["priority"] = 2 * _priority(cells[old["bucket"]], day)
    for i, bucket in enumerate(in_use):
        prefetch(cells, in_use, i + AHEAD)
        cell = cells[bucket]
        if cell["precision"] <= _WORTH_WATCHING:  # as most are
            continue
        priority, one = _priority(cell, day), watched[bucket % _PLACES]
        if priority > one["priority"]:
            one["bucket"], one["priority"] = bucket, priority
            for own in filters[bucket % _PLACES]:
                own[0], own[1] = cell["mean"], cell["precision"]


@compiled
def _priority(cell: Array, day: float) -> float:
    """A weight tells more of drift the better it is known, for as long as it is in use."""
    priority: float = cell["precision"] / (1 + (day - cell["used"]) ** 2)
    return priority if priority > _WORTH_WATCHING else 0.0
