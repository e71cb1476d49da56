"""Each numerical step of docs/model.md, against a slow and plain one."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from scipy.sparse import csr_array
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

from adbandit.model.features import Encoder, EncoderState, Example
from adbandit.model.features.tokens import (
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    MOST_FIELDS,
    cross_halves,
    single_buckets,
)
from adbandit.model.snapshot import START_LOGIT
from adbandit.training.bayes import design, drift, solver
from adbandit.training.bayes.counts import in_turns
from adbandit.training.bayes.filter import filter_rows, posterior
from adbandit.training.bayes.priors import ID_GROUP, Priors
from adbandit.training.bayes.refit import refit
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.replay_buffer import ReplayBuffer
from adbandit.training.bayes.spells import draw_batches
from adbandit.training.bayes.weights import CELL, DAY, WeightTable, aged
from adbandit.training.rows import Rows
from tests.support.loop import arm_settings, encoded, examples, random_tokens, trained

BITS = 14
ARM = arm_settings().arms["default"]


@pytest.fixture(scope="module")
def rows():
    encoder = Encoder(trained(arm_settings(model="blr"), 600).snapshot(1, 0.0).encoder)
    return encoded(encoder, [c._replace(position=i % 3) for i, c in enumerate(examples(600))])


def entries(rows, i, scales):
    """Equation 1 for row i: its buckets, and the value in each."""
    own, theirs = (side.take(np.array([i])) for side in (rows.contexts, rows.ads))
    context, ad = own.items, theirs.items
    left = context[own.crossed_places(MOST_CROSSED_CONTEXT)]
    right = ad[theirs.crossed_places(MOST_CROSSED_AD)]
    crosses = single_buckets(left, BITS)[:, None] ^ cross_halves(right, BITS)
    scales = scales.reshape(MOST_FIELDS, MOST_FIELDS)
    sizes = scales[right["field"], left["field"][:, None]] * np.outer(left["value"], right["value"])
    buckets = [single_buckets(context, BITS), single_buckets(ad, BITS), crosses.ravel()]
    singles = [scales[0, context["field"]] * context["value"], scales[ad["field"], 0] * ad["value"]]
    return np.concatenate(buckets), np.concatenate([*singles, sizes.ravel()])


def of_ads(ids, clicks):
    """Rows with no features."""
    cases = [Example({}, str(ad), {}, click) for ad, click in zip(ids, clicks, strict=True)]
    return replace(encoded(Encoder(EncoderState()), cases), keys=np.arange(len(cases)))


def admitted(rows):
    (priors := Priors(ARM)).admit(rows)
    return WeightTable(BITS), priors


def test_the_design_is_the_matrix_of_singles_and_crosses(rows):
    rng = np.random.default_rng(0)
    scales, weights = rng.random(MOST_FIELDS**2, np.float32), rng.standard_normal(2 << BITS)
    written = [entries(rows, i, scales) for i in range(len(rows))]
    buckets, matrix = design.matrix(rows, scales, BITS)
    assert matrix @ weights[buckets] == pytest.approx(
        [weights[s] @ v for s, v in written], abs=1e-4
    )


def wide_rows(rng):
    """Many have more tokens than may be crossed."""
    sides = {"contexts": random_tokens(rng, 40, 90), "ads": random_tokens(rng, 40, 45)}
    return replace(of_ads(range(40), [0] * 40), **sides)


@pytest.mark.parametrize("size", [1, 1000, 10**6])
def test_blocks_of_any_size_hold_each_row_once_with_the_crosses_that_a_ranker_makes(size):
    rows = wide_rows(rng := np.random.default_rng(0))
    scales, found = rng.random(MOST_FIELDS**2, np.float32), {}
    for numbers, starts, buckets, _, values in design.blocks(rows, scales, BITS, size):
        for row, first, stop in zip(numbers, starts[:-1], starts[1:], strict=True):
            found[row] = sorted(zip(buckets[first:stop], values[first:stop], strict=True))
    wanted = [sorted(zip(*entries(rows, i, scales), strict=True)) for i in range(len(rows))]
    assert found == dict(enumerate(wanted))
    assert design.sizes(rows).tolist() == list(map(len, wanted))


def test_taking_rows_takes_their_tokens():
    rows, picks = wide_rows(np.random.default_rng(0)), np.array([39, 0, 7, 7, 38])
    found, wanted = rows.take(picks).contexts, rows.contexts.take(picks)
    assert found.items.tolist() == wanted.items.tolist()
    assert found.starts.tolist() == wanted.starts.tolist()


def test_the_replay_buffer_gives_any_of_the_newest_rows_that_fit(rows):
    buffer, whole = ReplayBuffer(2500), Rows.join([rows] * 6)
    whole = replace(whole, keys=np.arange(3600))
    for start, stop in pairwise([0, 5, 1200, 1210, 1300, 2900, 3600]):
        buffer.add(whole.between(start, stop))
    picks = np.random.default_rng(0).integers(2500, size=300)
    found, wanted = buffer.take(picks), whole.take(1100 + picks)
    assert found.keys.tolist() == wanted.keys.tolist()
    assert found.ads.items.tolist() == wanted.ads.items.tolist()
    assert buffer.clicks.tolist() == whole.clicks[1100:].tolist()
    assert buffer.whole().keys.tolist() == list(range(1100, 3600))


@pytest.mark.parametrize(("fresh", "first"), [(8000, 2000), (100, 6700)])
def test_a_spell_draws_the_newest_rows_once_and_weighs_them_to_their_click_rate(fresh, first):
    clicks = (np.arange(10_000) % 20 == 0).astype("f4")
    picks, weights = draw_batches(clicks, fresh, 5, 100, np.random.default_rng(0))
    assert len(np.unique(picks)) == 500 and first <= picks.min() < first + 100
    assert clicks[picks].sum(axis=1).tolist() == [33] * 5
    assert (weights.sum(), clicks[picks[0]] @ weights) == pytest.approx((100, 5))


def exact_slope(logit, variance, exposure, clicks):
    def excess(slope):
        return clicks - exposure * expit(logit + variance * slope) - slope

    return brentq(excess, clicks - exposure - 1, clicks + 1)


@pytest.mark.parametrize("logit", [-12.0, -3.0, 0.0, 8.0])
@pytest.mark.parametrize("variance", [1e-4, 0.5, 30.0])
@pytest.mark.parametrize("counts", [(1, 0), (1, 1), (0, 1), (500, 3), (10**6, 10**5)])
def test_a_rows_step_ends_at_its_own_mode(logit, variance, counts):
    exposures, clicks, offsets = np.array([[*counts, logit - START_LOGIT]], "f4").T
    row = replace(of_ads([0], [0]), exposures=exposures, clicks=clicks, offsets=offsets)
    table, priors = admitted(row)
    priors.scales *= np.sqrt(variance / posterior(row, table, priors.scales)[1][0])
    filter_rows(row, table, priors, 1.0)
    mode = logit + variance * exact_slope(logit, variance, *counts)
    assert posterior(row, table, priors.scales)[0] == pytest.approx([mode], abs=1e-3)


def test_the_filter_is_equations_3_and_4(rows):
    table, priors = admitted(rows)
    filter_rows(rows, table, priors, 1.0)
    means, precisions = np.zeros((2, 2 << BITS))
    for i in range(len(rows)):
        buckets, x = entries(rows, i, priors.scales)
        logit, variance = means[buckets] @ x + START_LOGIT, x**2 @ (1 / (1 + precisions[buckets]))
        slope = exact_slope(logit, variance, 1, rows.clicks[i])
        rate = expit(logit + slope * variance)
        for bucket, value in zip(buckets, x, strict=True):
            q = precisions[bucket]
            more = value**2 * slope * (1 - 2 * rate) * q / (1 + q)
            means[bucket] += value * slope / (1 + max(q + more / 2, 0))
            precisions[bucket] = max(q + value**2 * rate * (1 - rate) + more, 0)
    assert table.cells["mean"] == pytest.approx(means, abs=2e-3)
    assert table.cells["precision"] == pytest.approx(precisions, rel=5e-3, abs=1e-5)


@pytest.mark.parametrize("bits", [1, 4, BITS])
def test_entries_that_share_a_bucket_step_it_in_turn(rows, bits):
    table, priors, in_use = WeightTable(bits), admitted(rows)[1], {}
    # With equal scales, rounding would decide some votes.
    priors.scales[priors.groups] *= np.random.default_rng(0).uniform(0.5, 2, len(priors.groups))
    for i in range(60):
        row, day = rows.between(i, i + 1) if i % 4 else of_ads([i], [1]), 1 + i**2 / 1024
        *_, buckets, groups, x = next(design.blocks(row, priors.scales, bits))
        cells, scores = table.cells.copy(), np.zeros((MOST_FIELDS**2, 2))
        logit = cells["mean"][buckets] @ x + START_LOGIT
        variance = x**2 @ (1 / (1 + cells["precision"][buckets]))
        assert np.ravel(posterior(row, table, priors.scales)) == pytest.approx([logit, variance])
        slope, prior = exact_slope(logit, variance, 1, row.clicks[0]), expit(logit)
        rate, trust = expit(logit + slope * variance), 1 / (1 + variance * prior * (1 - prior))
        for bucket, group, value in zip(buckets, groups, x, strict=True):
            mean, q, owner, lead, used, pause = cells[bucket].tolist()
            lever = value * mean * (1 / (1 + q) if owner == group else 0.5)
            scores[group, 0] += trust * lever * (row.clicks[0] - prior)
            scores[group, 1] += trust * lever**2 * prior * (1 - prior)
            gain, more = value**2 * rate * (1 - rate), value**2 * slope * (1 - 2 * rate) * q
            mean += value * slope / (1 + max(q + more / (1 + q) / 2, 0))
            lead += gain if owner == group else -gain
            own = mean, max(q + gain + more / (1 + q), 0), owner if lead > 0 else group, abs(lead)
            cells[bucket] = *own, day, max(0.99 * pause, day - (used or day), 1 / 24)
            in_use[bucket] = True
        priors.scores[priors.groups] = 0
        filter_rows(row, table, priors, day, new=True)
        assert table.in_use.tolist() == list(in_use)
        for name in CELL.names:
            np.testing.assert_allclose(table.cells[name], cells[name], rtol=2e-3, atol=2e-3)
        found, wanted = priors.scores[priors.groups], scores[priors.groups]
        np.testing.assert_allclose(found, wanted, rtol=5e-3, atol=1e-3)


@pytest.mark.parametrize("deviation", [0.15, 1.0])
def test_a_prior_settles_near_the_true_deviation(deviation):
    rng, model = np.random.default_rng(0), Regression(ARM.model_copy(update={"replay_rows": 0}))
    rates, ids = expit(rng.normal(-1.5, deviation, 500)), rng.integers(500, size=60_000)
    model.partial_fit(of_ads(ids, rng.random(len(ids)) < rates[ids]))
    assert model.priors.scales[ID_GROUP] == pytest.approx(deviation, rel=0.25)


def test_ageing_is_the_same_in_any_steps_and_ends_at_the_prior():
    assert aged(*aged(2.0, 30.0, 0.9), 0.5) == pytest.approx(aged(2.0, 30.0, 0.45))
    mean, precision = aged(2.0, 30.0, 0.9)
    assert (mean, 1 / (1 + precision)) == pytest.approx((1.8, 0.81 / 31 + 0.19))
    assert aged(2.0, 30.0, 0.0) == (0, 0)


def test_the_evidence_for_a_rate_of_drift_is_the_likelihood_under_its_process(monkeypatch):
    monkeypatch.setattr(drift, "_LEAST_EVIDENCE", (-np.inf, -np.inf))
    (table, priors), found = admitted(of_ads([0], [0])), drift.Drift()
    seen, told, times = np.array([0.0, 0.1, 0.7, 0.9, 0.6]), 40.0, 1000.0 * np.arange(1, 6)
    table.restore(
        dict.fromkeys(CELL.names, 0) | {"buckets": [0], "mean": 0.2, "precision": 9, "used": 1}
    )
    found.fit(table, priors, 1.0, 0.0)
    before = found.state()["evidence"][priors.places[0]].copy()
    for value in seen:
        found.remember(table)
        cell = table.cells[0]
        cell["mean"] += told * (value - cell["mean"]) / (1 + cell["precision"] + told)
        cell["precision"] += told
        found.fit(table, priors, 1.0, 1000.0)

    def likelihood(rate):
        kept, apart = np.exp(-rate * times / 2), np.abs(np.subtract.outer(times, times))
        covariance = np.exp(-rate * apart / 2) - 0.9 * np.outer(kept, kept) + np.eye(5) / told
        return multivariate_normal(0.2 * kept, covariance).logpdf(seen)

    wanted = softmax(before + np.array([likelihood(rate) for rate in drift.RATES]))
    assert softmax(found.state()["evidence"][priors.places[0]]) == pytest.approx(wanted, abs=1e-4)


def test_the_filters_of_drift_move_and_scale_with_their_weights(rows):
    (table, priors), found = admitted(rows), drift.Drift()
    filter_rows(rows, table, priors, 1.0)
    for seconds in (0.0, 1000.0):
        found.fit(table, priors, 1.0, seconds)
        found.remember(table)
    before, old = found.state()["filters"], table.cells.copy()
    table.rescale(ratios := np.linspace(0.5, 2, len(priors.groups)), priors.places)
    found.note(table, priors, ratios)
    buckets = found.state()["watched"].view(drift.WATCHED)["bucket"][:, None]
    ratio, after = ratios[priors.places[old["group"][buckets]]], found.state()["filters"]
    wanted = (before[..., 0] - old["mean"][buckets]) / ratio + table.cells["mean"][buckets]
    assert len(buckets) > 1 and after[..., 0] == pytest.approx(wanted, abs=1e-6)
    assert after[..., 1] == pytest.approx(before[..., 1] * ratio**2)


def test_the_solvers_derivatives_are_those_of_the_dense_matrix():
    rng = np.random.default_rng(0)
    x = (rng.random((50, 12)) < 0.3) * rng.normal(size=(50, 12))
    (logits, clicks), direction = rng.random((2, 50), "f4"), rng.random(12, "f4")
    data = solver.Likelihood(csr_array(x, dtype="f4"), 0 * logits, np.full(50, 3, "f4"), clicks)
    hessian = x.T @ np.diag(3 * expit(logits) * expit(-logits)) @ x
    descent, diagonal, curvature = data.derivatives(logits)
    assert descent == pytest.approx((clicks - 3 * expit(logits)) @ x, abs=1e-4)
    assert diagonal == pytest.approx(hessian.diagonal(), abs=1e-4)
    product, along = data.times_hessian(curvature, direction)
    assert product == pytest.approx(hessian @ direction + direction, abs=1e-4)
    assert along == pytest.approx(x @ direction, abs=1e-5)


def test_the_solver_finds_the_mode():
    rng = np.random.default_rng(0)
    x = (rng.random((400, 12)) < 0.3) * rng.normal(size=(400, 12))
    exposures = rng.choice([1, 1, 1, 5], 400)
    clicks = rng.binomial(exposures, expit(x @ rng.normal(0, 0.7, 12) - 1))
    labels = np.array([-np.ones(400), exposures, clicks], "f4")

    def objective(w):
        return exposures @ np.logaddexp(0, x @ w - 1) - clicks @ (x @ w - 1) + w @ w / 2

    data = solver.Likelihood(csr_array(x, dtype="f4"), *labels)
    found = solver.find_mode(data, np.zeros(12, "f4"))
    assert found == pytest.approx(mode := minimize(objective, np.zeros(12)).x, abs=0.02)
    found = np.zeros(12, "f4")
    for _ in range(2):
        found = solver.find_mode(data, found, rough=True)
    assert found == pytest.approx(mode, abs=0.02)


@pytest.mark.parametrize(("rate", "wanted"), [(0, 0.19), (1e-4, 0.33)])
def test_a_refit_gives_a_drifting_weight_its_present_value(rate, wanted):
    clicks = np.concatenate([np.arange(2048) % 20 == 0, np.arange(2048) % 3 == 0])
    table, priors = admitted(rows := of_ads([0] * 4096, clicks))
    filter_rows(rows, table, priors, 1.0)
    (found := drift.Drift()).rates(priors)[:] = rate * (priors.groups == 0)
    refit(table, priors, found, replace(rows, times=np.arange(4096.0) / DAY), 4096 / DAY)
    buckets, x = entries(rows, 0, priors.scales)
    assert expit(START_LOGIT + table.cells["mean"][buckets] @ x) == pytest.approx(wanted, abs=0.02)


def test_a_reports_turns_add_up_to_its_counts():
    counts = {"exposures": np.array([900, 3, 7.5], "f4"), "clicks": np.array([30, 3, 0], "f4")}
    turns = list(in_turns(replace(of_ads(range(3), [0] * 3), **counts), 900, seed=0))
    for name, wanted in counts.items():
        assert sum(getattr(turn, name) for turn in turns) == pytest.approx(wanted)
    assert len(turns) > 1 and all((turn.clicks <= turn.exposures).all() for turn in turns)


def test_a_file_that_ends_with_a_round_is_refitted_too(rows, monkeypatch):
    model, refitted, ends = Regression(ARM), [], []
    monkeypatch.setattr("adbandit.training.bayes.regression.refit", lambda *_: refitted.append(1))
    model.after_round = lambda wide, _: ends.append(wide.seen)
    many = replace(Rows.join([rows] * 9), times=np.full(9 * len(rows), np.nan))
    model.partial_fit(many)
    model = Regression(ARM)
    model.partial_fit(many.between(0, ends[-1]))
    refitted.clear()
    model.end_source()
    model.end_source()
    assert refitted == [1]
