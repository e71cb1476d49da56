import math

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from adbandit.simulation.posteriors import POSTERIORS
from adbandit.simulation.posteriors.backprop import log_prior
from adbandit.simulation.posteriors.settings import ResearchSettings

ADS = np.eye(12, dtype=np.float32)
SAMPLING = sorted(set(POSTERIORS) - {"network"})


def make(name, inputs=12, **given):
    settings = {"hidden": [16], "heads": 30, "learning_rate": 0.02, "batch_size": 512} | given
    return POSTERIORS[name](inputs, ResearchSettings(**settings), torch.Generator().manual_seed(0))


def trained(name, each=200, epochs=100, **given):
    """Ad 0 has exactly 20% clicks and ad 1 has 70%; the others were never shown."""
    clicks = np.concatenate([np.arange(each) < rate * each for rate in (0.2, 0.7)])
    posterior = make(name, **given)
    posterior.learn(csr_array(ADS[[0] * each + [1] * each]), clicks.astype(float), epochs)
    return posterior


def spreads(posterior):
    return logit(posterior.sample(csr_array(ADS)).astype(float)).std(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", POSTERIORS)
def test_it_learns_click_rates_and_its_heads_lie_around_them(name):
    posterior, rows = trained(name), csr_array(ADS[:2])
    assert posterior.predict(rows) == pytest.approx([0.2, 0.7], abs=0.08)
    assert posterior.sample(rows).mean(axis=0) == pytest.approx([0.2, 0.7], abs=0.08)


@pytest.mark.parametrize("name", SAMPLING)
def test_heads_differ_and_each_is_one_model_for_all_rows(name):
    heads = make(name).sample(csr_array(ADS[[3, 5, 3]]))
    assert heads.shape == (30, 3)
    assert heads[:, 0] == pytest.approx(heads[:, 2], abs=1e-6)
    assert heads[:, 0].std() > 0.003


@pytest.mark.parametrize("name", ["bootstrap", "sgd", "multihead", "multihead-sgd", "laplace"])
def test_heads_disagree_more_about_an_ad_never_shown(name):
    spread = spreads(trained(name, each=500, epochs=50, learning_rate=0.01))
    assert spread[2:].mean() > 1.5 * spread[:2].mean()


@pytest.mark.parametrize("halves, whole", [("bootstrap", "sgd"), ("multihead", "multihead-sgd")])
def test_resampled_heads_spread_by_the_standard_error_and_the_others_meet(halves, whole):
    error = 1 / math.sqrt(100 * 0.2 * 0.8)
    assert spreads(trained(halves, each=100))[0] == pytest.approx(error, rel=0.4)
    assert spreads(trained(whole, each=100))[0] < error / 10


def test_a_plain_network_learns_what_no_linear_model_can():
    rows = csr_array(np.array([[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]], "f4"))
    network = make("network", inputs=4)
    network.learn(rows, np.array([1.0, 0, 0, 1]), 100)
    assert network.predict(rows) == pytest.approx([1, 0, 0, 1], abs=0.05)


def test_dropout_has_the_variance_of_its_rate_and_no_bias():
    def logits(rate):
        return logit(make("dropout", dropout=rate, heads=1000).sample(csr_array(ADS)))

    point = logit(make("dropout").predict(csr_array(ADS)))
    assert logits(0.5).mean(axis=0) == pytest.approx(point, abs=0.04)
    assert logits(0.5).var(axis=0).sum() / logits(0.2).var(axis=0).sum() == pytest.approx(4, 0.15)


def test_the_hybrid_s_heads_differ_in_the_last_layer_alone():
    def distinct(posterior):
        return len(np.unique(posterior.sample(csr_array(ADS)).round(5), axis=0))

    assert 1 < distinct(make("last-dropout", head_units=3, heads=200)) <= 2**3
    assert distinct(make("dropout", hidden=[16, 3], heads=200)) > 50


def test_concrete_dropout_lowers_its_rate_as_data_grows():
    def rate(each):
        posterior = trained("concrete", each, epochs=150, batch_size=2000, learning_rate=0.05)
        return posterior.rate_logits.sigmoid().item()

    assert rate(1000) < 0.2 < 0.3 < rate(10)


def test_backprop_s_prior_is_the_scale_mixture():
    weights = np.array([0, 0.001, 0.004, 0.02, -0.5, 3.0])
    exact = np.log(0.75 * norm.pdf(weights) + 0.25 * norm.pdf(weights, scale=math.exp(-6)))
    ours = log_prior(torch.tensor(weights)).numpy()
    assert ours - ours[0] == pytest.approx(exact - exact[0], abs=1e-6)


def test_backprop_returns_to_its_prior_where_it_has_no_data():
    spread = spreads(trained("backprop", each=500, epochs=150, batch_size=1000, learning_rate=0.05))
    assert spread[2:].mean() > 1.5 * spread[:2].mean()
    assert spread[2:].mean() > 3 * spreads(make("backprop")).mean()


def test_laplace_has_the_mode_and_the_curvature_of_regularised_logistic_regression():
    rng = np.random.default_rng(0)
    x, clicks = (rng.random((400, 5)) < 0.4).astype("f4"), rng.random(400) < 0.3
    posterior = make("laplace", inputs=5, heads=1000)
    posterior.learn(csr_array(x), clicks.astype(float), 1)
    exact = LogisticRegression(C=1, fit_intercept=False, tol=1e-8).fit(x, clicks)
    fitted = exact.predict_proba(x)[:, 1]
    weights = logit(posterior.sample(csr_array(np.eye(5))))
    assert posterior.mean == pytest.approx(exact.coef_[0], abs=1e-3)
    assert weights.std(axis=0) == pytest.approx((1 + fitted * (1 - fitted) @ x) ** -0.5, rel=0.1)


def test_laplace_carries_its_posterior_into_the_next_update():
    posterior = trained("laplace", each=1000)
    posterior.learn(csr_array(ADS[[0] * 20]), np.ones(20), 1)
    assert posterior.predict(csr_array(ADS[:1]))[0] == pytest.approx(220 / 1020, abs=0.005)
