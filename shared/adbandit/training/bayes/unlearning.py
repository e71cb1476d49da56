"""Taking rows back out of the regression (docs/model.md, "Retractions")."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from adbandit.core.arrays import Floats, Ints
from adbandit.model.features.tokens import ID, MOST_FIELDS
from adbandit.training.bayes import design
from adbandit.training.bayes.drift import Drift
from adbandit.training.bayes.filter import filter_rows
from adbandit.training.bayes.regression import Regression
from adbandit.training.rows import Rows
from adbandit.training.totals import LARGE_SHARE, is_large, sums_by_ad

_MANY_CLICKS = 5  # fewer are within reach of a step back, however few the ad has besides
_STAND_INS, _MOST_CLICKS = 256, 200  # rows for an ad's old totals; more clicks would outweigh drift


def unlearn(model: Regression, rows: Rows, rng: np.random.Generator) -> None:
    """`rows` have the counts that are to go."""
    model.priors.admit(rows)
    model.replay.strike(rows)
    ads, excess, left = model.totals.take_back(rows)
    far = is_large(excess, left[1]) & (np.abs(excess) >= _MANY_CLICKS)
    buckets, shares = _step_back(model, rows)
    if model.totals.whole and not (left[0] >= 0.5).all():
        _forget(model, rows, ads[left[0] < 0.5])
    if far.any():
        _relearn(model, rows, ads[far], left[:, far], buckets[shares > LARGE_SHARE], rng)


def _forget(model: Regression, rows: Rows, ads: Ints) -> None:
    """Nothing is left of these ads, so their ids are as new."""
    table = model.table
    rows = rows.take(np.flatnonzero(np.isin(rows.id_buckets(table.bits), ads)))
    buckets = design.matrix(rows, model.priors.scales, table.bits)[0]
    buckets = buckets[table.cells["group"][buckets] // MOST_FIELDS == ID]
    table.cells["mean"][buckets] = table.cells["precision"][buckets] = 0
    model.drift.note(table, model.priors)


def _step_back(model: Regression, rows: Rows) -> tuple[Ints, Floats]:
    """Equation 10. Returns the buckets, and the share of each one's evidence gone."""
    cells, rates = model.table.cells, expit(model.posterior(rows)[0])
    buckets, matrix = design.matrix(rows, model.priors.scales, model.table.bits)
    squares, precisions = matrix.power(2), cells["precision"][buckets]
    step = (rows.clicks - rows.exposures * rates) @ matrix / (1 + precisions)
    gone = (rows.exposures * rates * (1 - rates)) @ squares
    # The evidence may have aged since, so neither the step nor the precision may run away.
    reach = (1 + np.abs(cells["mean"][buckets])) * (cells["used"][buckets] > 0)
    cells["mean"][buckets] -= step.clip(-reach, reach)
    cells["precision"][buckets] -= np.minimum(gone, precisions / 2)
    model.drift.note(model.table, model.priors)
    return buckets, np.maximum(gone, rows.clicks @ squares) / (1 + precisions)


def _relearn(
    model: Regression,
    rows: Rows,
    ads: Ints,
    left: Floats,
    moved: Ints,
    rng: np.random.Generator,
) -> None:
    """No step leads back from where many clicks have taken an ad, so it starts anew.

    It learns its honest past again beside the other ads' recent rows, which correct the shared
    weights that had `moved`. Those rows have been learnt before, and make no weight surer.
    """
    table, scales, cells = model.table, model.priors.scales, model.table.cells
    replay = model.replay
    rows = rows.take(np.flatnonzero(np.isin(rows.id_buckets(table.bits), ads)))
    if replay:
        recent = replay.whole()
        left = (left - sums_by_ad(recent, ads, table.bits)).clip(min=0)
        lesson = Rows.join([recent, _stand_ins(rows, recent, left, table.bits, rng)])
    else:
        lesson = _stand_ins(rows, rows, left, table.bits, rng)
    own = np.isin(lesson.id_buckets(table.bits), ads)
    theirs = Rows.join([rows, lesson.take(np.flatnonzero(own))])
    buckets = design.matrix(theirs, scales, table.bits)[0]
    buckets = buckets[cells["group"][buckets] // MOST_FIELDS == ID]
    if model.totals.whole:  # or its past is known only from these weights
        cells["mean"][buckets] = cells["precision"][buckets] = 0
    in_use = table.in_use
    before = cells["precision"][in_use]
    if not own.all():
        cells["precision"][moved] = 0
    cells["precision"][buckets] = 0
    lesson = lesson.take(rng.permutation(len(lesson)))
    filter_rows(lesson, table, model.priors, model.day)
    others = ~np.isin(in_use, buckets)
    cells["precision"][in_use[others]] = before[others]
    if rows.clicks.sum() > LARGE_SHARE * lesson.clicks.sum():
        model.drift = Drift()  # so many have looked like drift
    model.refit()


def _stand_ins(rows: Rows, usual: Rows, left: Floats, bits: int, rng: np.random.Generator) -> Rows:
    """Each ad of `rows` in usual contexts, with its share of the exposures and clicks `left`."""
    counts = np.minimum(left[0], _STAND_INS).astype(int)
    first = np.unique(rows.id_buckets(bits), return_index=True)[1]
    shown = np.flatnonzero(usual.exposures > 0)
    picks = rng.choice(shown if len(shown) else len(usual), counts.sum())
    each = left / counts.clip(min=1) * (_MOST_CLICKS / left[1].clip(min=_MOST_CLICKS))
    exposures, clicks = each.repeat(counts, axis=1).astype(np.float32)
    made = replace(rows.take(first.repeat(counts)), contexts=usual.contexts.take(picks))
    return replace(made, exposures=exposures, clicks=clicks)
