"""Each numerical step of docs/model.md, against a slow and plain one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.sparse import csr_array, eye_array
from scipy.special import expit
from scipy.stats import multivariate_normal

from adbandit.features import Encoder
from adbandit.features.tokens import MOST_FIELDS, cross_halves, single_buckets
from adbandit.joining.delay import Delay
from adbandit.learning.bayes import drift, solver
from adbandit.learning.bayes.design import Design, Matrix
from adbandit.learning.bayes.filter import _at_mode, filter_rows
from adbandit.learning.bayes.forgetting import forgetting_rate
from adbandit.learning.bayes.priors import Priors
from adbandit.learning.bayes.regression import _retire
from adbandit.learning.bayes.residual import Residual
from adbandit.learning.bayes.solver import Likelihood, find_mode, learnt_shares
from adbandit.learning.bayes.weights import Table, Weights
from adbandit.snapshot import START_LOGIT
from tests.support.loop import arm_settings, encoded, examples, trained

BITS = 14
ARM = arm_settings().arms["default"]


@pytest.fixture(scope="module")
def rows():
    encoder = Encoder(trained(arm_settings(model="blr"), 600).snapshot(1, 0.0).encoder)
    return encoded(encoder, [c._replace(position=i % 3) for i, c in enumerate(examples(600))])


def entries(rows, i, scales):
    """Equation 1 for row i: its buckets, and the value in each."""
    context, ad = (side.take(np.array([i])).items for side in (rows.contexts, rows.ads))
    left, right = (items[items["crossed"] > 0] for items in (context, ad))
    crosses = single_buckets(left, BITS)[:, None] ^ cross_halves(right, BITS)
    scales = scales.reshape(MOST_FIELDS, MOST_FIELDS)
    sizes = scales[right["field"], left["field"][:, None]] * np.outer(left["value"], right["value"])
    buckets = [single_buckets(context, BITS), single_buckets(ad, BITS), crosses.ravel()]
    singles = [scales[0, context["field"]] * context["value"], scales[ad["field"], 0] * ad["value"]]
    return np.concatenate(buckets), np.concatenate([*singles, sizes.ravel()])


def problem(count=400, width=12, seed=0, change=0):
    """A dense matrix, and its likelihood. The weights move by `change` halfway."""
    rng = np.random.default_rng(seed)
    x = (rng.random((count, width)) < 0.3) * rng.normal(size=(count, width))
    logits = x @ rng.normal(0, 0.7, width) - 1
    logits[count // 2 :] += x[count // 2 :] @ rng.normal(0, change, width)
    exposures = rng.choice([1.0, 1, 1, 5], count)
    clicks = rng.binomial(exposures.astype(int), expit(logits))
    matrix = Matrix(eye_array(count, format="csr", dtype="f4"), csr_array(x.astype("f4")))
    return x, Likelihood(matrix, *np.array([-np.ones(count), exposures, clicks], "f4"))


def mode(data, width=12):
    return find_mode(data, *np.array([np.ones(width), np.zeros(width), np.zeros(width)], "f4"))


def test_the_design_is_the_matrix_of_singles_and_crosses(rows):
    rng = np.random.default_rng(0)
    scales, design = rng.random(MOST_FIELDS**2, np.float32), Design.of(rows, BITS)
    weights = rng.standard_normal(design.buckets.max() + 1, np.float32)
    written = [entries(rows, i, scales) for i in range(len(rows))]
    matrix, squares = design.matrix(scales, design.buckets), np.zeros(len(weights))
    for buckets, values in written:
        np.add.at(squares, buckets, values**2)
    assert matrix.by_row(weights) == pytest.approx([weights[s] @ v for s, v in written], abs=1e-4)
    assert matrix.squared.by_column(np.ones(len(rows))) == pytest.approx(squares, rel=1e-4)
    assert design.size < sum(len(buckets) for buckets, _ in written) / 2


def exact_slope(logit, variance, exposure, clicks):
    def excess(slope):
        return clicks - exposure * expit(logit + variance * slope) - slope

    return brentq(excess, clicks - exposure - 1, clicks + 1)


@pytest.mark.parametrize("logit", [-12.0, -3.0, 0.0, 8.0])
@pytest.mark.parametrize("variance", [1e-4, 0.5, 30.0])
@pytest.mark.parametrize("counts", [(1, 0), (1, 1), (0, 1), (500, 3), (10**6, 10**5)])
def test_a_rows_step_ends_at_its_own_mode(logit, variance, counts):
    slope, _ = _at_mode(logit, variance, *map(np.float32, counts))
    assert slope * variance == pytest.approx(
        exact_slope(logit, variance, *counts) * variance, abs=1e-3
    )


def test_the_filter_is_equations_3_and_4(rows):
    table, priors = Table(BITS), Priors(ARM)
    found = filter_rows(rows, table, priors)
    means, precisions, wanted = np.zeros(2 << BITS), np.zeros(2 << BITS), []
    for i in range(len(rows)):
        buckets, x = entries(rows, i, priors.scales)
        logit, spread = means[buckets] @ x + START_LOGIT, x / (1 + precisions[buckets])
        slope = exact_slope(logit, spread @ x, 1, rows.clicks[i])
        rate = expit(logit + slope * spread @ x)
        np.add.at(means, buckets, slope * spread)
        np.add.at(precisions, buckets, rate * (1 - rate) * x**2)
        wanted.append(logit)
    assert found == pytest.approx(wanted, abs=2e-3)
    assert table.cells["mean"] == pytest.approx(means, abs=2e-3)
    assert table.cells["precision"] == pytest.approx(precisions, rel=2e-3)


def test_the_refit_finds_the_mode():
    x, data = problem()

    def objective(w):
        z = x @ w - 1
        return data.exposures @ np.logaddexp(0, z) - data.clicks @ z + w @ w / 2

    assert mode(data)[0] == pytest.approx(minimize(objective, np.zeros(12)).x, abs=0.02)


def test_learnt_shares_are_on_average_those_of_the_full_inverse(monkeypatch):
    monkeypatch.setattr(solver, "_CG_STEPS", 30)
    (x, data), rng = problem(40), np.random.default_rng(0)
    curvature = data.derivatives(mode(data)[1])[1]
    wanted = 1 - np.diag(np.linalg.inv(np.eye(12) + x.T * curvature @ x))
    found = [learnt_shares(data, curvature, np.ones(12, "f4"), rng) for _ in range(500)]
    assert np.mean(found, axis=0) == pytest.approx(wanted, abs=0.03)


def test_retiring_rows_keeps_the_mode_and_the_precisions():
    _, data = problem()
    means, logits = mode(data)
    weights = Weights(np.zeros(12, int), means, *np.zeros((4, 12), "f4"))
    (residuals, curvature), oldest = data.derivatives(logits), np.arange(400) < 300
    _retire(data, weights, residuals * oldest, curvature * oldest)
    data.exposures, data.clicks = data.exposures * ~oldest, data.clicks * ~oldest
    again, logits = find_mode(data, 1 + weights.old_precisions, weights.centres(), 0 * means)
    assert again == pytest.approx(means, abs=0.02)
    total = weights.old_precisions + data.precisions(data.derivatives(logits)[1])
    assert total == pytest.approx(data.matrix.squared.by_column(curvature), rel=0.02)


@pytest.mark.parametrize("deviation", [0.15, 1.0])
def test_a_prior_settles_at_the_mode_of_its_marginal_posterior(deviation, rows):
    rng, priors, group = np.random.default_rng(0), Priors(ARM), np.array([3], np.int32)
    priors.admit(group, rows)
    expected, information = priors.scales[3] ** 2, rng.uniform(5, 100, 300)
    seen = rng.normal(0, np.sqrt(deviation**2 + 1 / information))
    for _ in range(40):
        precisions = information * priors.scales[3] ** 2
        means = seen / priors.scales[3] * precisions / (1 + precisions)
        weights = Weights(group.repeat(300), means, precisions, *np.zeros((3, 300)))
        priors.propose(weights, precisions / (1 + precisions), rows)
        priors.advance(weights.groups)

    def loss(log):
        total = np.exp(log) + 1 / information
        return (np.log(total) + seen**2 / total).sum() / 2 + (log - np.log(expected)) ** 2 / 8

    wanted = np.exp(minimize_scalar(loss, bounds=(-9, 3)).x / 2)
    assert priors.scales[3] == pytest.approx(wanted, rel=0.01)


def test_the_smoother_is_the_posterior_of_a_random_walk():
    rng, lengths = np.random.default_rng(0), np.array([4000, 3000, 2000, 1000, 500])
    precisions = rng.uniform(5, 50, (5, 1))
    seen = np.array([[0.0], [0.1], [0.7], [0.9], [0.6]])
    walk = drift._smooth(seen * precisions, precisions, lengths, np.zeros(1), np.full(1, 0.2), 99)

    def prior(speed):
        return 0.2 + speed * np.minimum.outer(lengths.cumsum(), lengths.cumsum())

    noise = np.diag(1 / precisions[:, 0])
    odds = [multivariate_normal(cov=prior(s) + noise).pdf(seen[:, 0]) for s in drift._SPEEDS]
    speed = np.average(np.sqrt(drift._SPEEDS), weights=odds * np.exp(drift._SPEED_PRIOR)) ** 2
    covariance = np.linalg.inv(np.linalg.inv(prior(speed)) + np.linalg.inv(noise))
    assert walk.speed == pytest.approx(speed)
    assert walk.path == pytest.approx(covariance @ (seen * precisions))
    assert walk.variances == pytest.approx(covariance[-1, -1])


def test_a_weight_that_is_far_out_does_not_take_its_prior_along():
    matrix = Matrix(eye_array(400, format="csr", dtype="f4"), csr_array(np.ones((400, 1), "f4")))
    data = Likelihood(
        matrix, *np.array([np.zeros(400), np.ones(400), np.arange(400) % 9 == 0], "f4")
    )
    weights = Weights(np.zeros(1, int), np.full(1, 9, "f4"), *np.zeros((4, 1), "f4"))
    drift.follow(data, weights, 1.0, np.zeros(400, int), np.zeros(400, "f4"))
    assert abs(weights.centres()[0]) < 1


@pytest.mark.parametrize("change", [0, 1])
def test_old_rows_are_forgotten_only_where_that_predicts_the_newest_better(change):
    x, data = problem(8000, 60, change=change)
    rate = forgetting_rate(data, mode(data, 60)[1], np.ones(60, bool))
    assert (rate > 0) == bool(change)

    def newest_loss(rate):
        kept = np.exp(np.linspace(-rate, 0, 8000, dtype="f4")) * (np.arange(8000) < 7000)
        past = Likelihood(data.matrix, data.offsets, data.exposures * kept, data.clicks * kept)
        z = x[7000:] @ mode(past, 60)[0] - 1
        return data.exposures[7000:] @ np.logaddexp(0, z) - data.clicks[7000:] @ z

    assert newest_loss(rate) <= min(newest_loss(0), 1.05 * min(map(newest_loss, (1, 3, 6, 12))))


def test_the_share_of_arrived_clicks_is_the_true_one_though_young_ones_are_cut_off():
    rng, delay = np.random.default_rng(0), Delay(1000)
    times = rng.uniform(0, 1200, 200_000)
    delays = rng.uniform(0, 800, 20_000)
    delay.observe(times, delays[times[:20_000] + delays <= 1200])
    delay.advance(1200)
    ages = np.array([0.0, 200, 400, 600, 900])
    assert delay.arrived(ages) == pytest.approx(np.minimum(ages / 800, 1), abs=0.03)


@pytest.mark.parametrize("truth", [0, 0.5])
def test_the_networks_gain_is_about_the_best_multiplier_or_else_0(truth, rows, monkeypatch):
    rng, residual = np.random.default_rng(0), Residual(ARM, np.random.default_rng(0), "cpu")
    outputs, wide = rng.normal(0, 0.6, 600), np.full(600, -2.0)
    clicks = rng.binomial(10, expit(wide + truth * outputs))
    monkeypatch.setattr(residual, "_outputs", lambda _: outputs)
    residual.judge(replace(rows, exposures=np.full(600, 10), clicks=clicks), wide)

    def loss(gain):
        z = wide + gain * outputs
        return (10 * np.logaddexp(0, z) - clicks * z).sum()

    assert residual.gain == pytest.approx(truth and minimize_scalar(loss).x, rel=0.12)
