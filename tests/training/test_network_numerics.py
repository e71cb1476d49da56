"""The network's steps and its trial, against plain references."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit

from adbandit.model.features import Encoder
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.residual import Residual
from adbandit.training.bayes.spells import draw_trial
from adbandit.training.deep import backends
from adbandit.training.deep.adam import Adam, fused_step, plain_step
from adbandit.training.deep.losses import log_loss_slopes
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.deep.tables import EmbeddingTable
from adbandit.training.rows import Rows
from tests.support.loop import arm_settings, encoded, examples, random_tokens, trained

ARM = arm_settings().arms["default"]


@pytest.fixture(scope="module")
def rows():
    encoder = Encoder(trained(arm_settings(model="blr"), 600).snapshot(1, 0.0).encoder)
    return encoded(encoder, [c._replace(position=i % 3) for i, c in enumerate(examples(600))])


@pytest.mark.parametrize(("width", "only_crossed"), [(1, False), (32, True)])
def test_an_embedding_table_is_a_matrix_product_trained_by_adagrad(width, only_crossed):
    rng = np.random.default_rng(0)
    weights, squares = rng.normal(size=(256, width)), np.zeros(256)
    table = EmbeddingTable(weights.astype("f4"), 0.1, 0.01)
    for pace in (1.0, 0.5):
        tokens, x = random_tokens(rng, 30, 20), np.zeros((30, 256))
        items, slopes = tokens.items, rng.normal(size=(30, width))
        values = items["value"] * (items["crossed"] if only_crossed else 1)
        np.add.at(x, (tokens.rows, items["key"] % 256), values)
        uses = table.uses(tokens, only_crossed)
        assert table.sums(uses) == pytest.approx(x @ weights, abs=1e-4)
        table.step(uses, slopes, pace)
        gradient, used = x.T @ slopes, x.any(axis=0)
        squares[used] = 0.999 * squares[used] + (gradient[used] ** 2).mean(axis=1)
        weights -= 0.1 * pace * gradient / np.sqrt(squares[:, None] + 0.01)
        assert table.weights == pytest.approx(weights, abs=1e-5)


@pytest.mark.parametrize("small", [0, 10**6], ids=["torch", "numpy"])
def test_the_networks_step_follows_autograds_gradients(rows, small, monkeypatch):
    monkeypatch.setattr(backends, "SMALL", small)
    monkeypatch.delenv("OMP_NUM_THREADS")
    rng, seen = np.random.default_rng(0), []
    network = DeepNetwork(ARM, rng, "cpu")
    monkeypatch.setattr(Adam, "step", lambda _, gradient, pace: seen.append(1 * gradient))
    monkeypatch.setattr(EmbeddingTable, "step", lambda _, uses, slopes, pace: seen.append(slopes))
    deep, table = network.export(), EmbeddingTable(network.export().embeddings, 0, 0)
    sums = [table.sums(table.uses(side, True)) for side in (rows.contexts, rows.ads)]
    inputs, *parts = (
        torch.tensor(one, requires_grad=True)
        for one in (np.hstack(sums), *deep.weights, *deep.biases)
    )
    *hidden, last = zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True)
    units = inputs
    for weights, bias in hidden:
        units = (units @ weights + bias).relu()
    kept = network.draw_mask(len(rows))
    logits = ((units * torch.tensor(kept) / (1 - ARM.dropout)) @ last[0] + last[1])[:, 0]
    (torch.nn.functional.softplus(logits) - torch.tensor(rows.clicks) * logits).sum().backward()

    network.step(rows, lambda logits: log_loss_slopes(logits, 1, rows.clicks), kept)
    wanted = torch.cat([part.grad.ravel() for part in parts]).numpy()
    assert np.asarray(seen[0]) == pytest.approx(wanted, rel=1e-3, abs=1e-5)
    assert np.hstack(seen[1:]) == pytest.approx(inputs.grad.numpy(), abs=1e-6)


def test_torch_goes_on_from_numpys_state_as_numpy_does(rows, monkeypatch):
    def step(network):
        network.step(rows, lambda logits: log_loss_slopes(logits, 1, rows.clicks), None)
        return network.logits(rows), network.dropout_variance(rows)

    step(first := DeepNetwork(ARM, np.random.default_rng(0), "cpu"))
    monkeypatch.setattr(backends, "SMALL", 0)
    monkeypatch.delenv("OMP_NUM_THREADS")
    (second := DeepNetwork(ARM, np.random.default_rng(1), "cpu")).restore(first.state())
    assert np.array(step(second)) == pytest.approx(np.array(step(first)), abs=1e-4)


def test_adams_step_is_the_same_in_one_pass_as_on_any_device():
    rng = np.random.default_rng(0)
    fused = np.array([rng.normal(size=50), np.zeros(50), np.zeros(50)], "f4")
    plain = torch.tensor(fused)
    for slopes in (rng.normal(size=(5, 50)) * (rng.random(50) < 0.8)).astype("f4"):
        fused_step(*fused, slopes, np.float32(0.01))
        plain_step(*plain, torch.tensor(slopes), 0.01)
    assert fused == pytest.approx(plain.numpy(), rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("truth", [0, 0.5])
def test_the_networks_gain_is_about_the_best_multiplier_or_else_0(truth, rows, monkeypatch):
    rng, residual = np.random.default_rng(0), Residual(ARM, np.random.default_rng(0), "cpu")
    outputs, wide = rng.normal(0, 0.6, 600), np.full(600, -2.0)
    clicks = rng.binomial(10, expit(wide + truth * outputs))
    monkeypatch.setattr(DeepNetwork, "logits", lambda *_: outputs)
    residual.judge(replace(rows, exposures=np.full(600, 10), clicks=clicks), wide)

    def loss(gain):
        z = wide + gain * outputs
        return (10 * np.logaddexp(0, z) - clicks * z).sum()

    assert residual.gain == pytest.approx(truth and minimize_scalar(loss).x, rel=0.12)


def test_a_gain_in_use_is_judged_rightly_though_the_outputs_are_large(rows, monkeypatch):
    rng, residual = np.random.default_rng(0), Residual(ARM, np.random.default_rng(0), "cpu")
    outputs, wide = rng.choice([-2.0, 2.0], 600), np.full(600, -2.0)
    clicks = rng.binomial(100, expit(wide + 0.9 * outputs))
    monkeypatch.setattr(DeepNetwork, "logits", lambda *_: outputs)
    residual.restore(residual.state() | {"gate": [0.0, 0.0, 0.85, 0.0]})
    residual.judge(replace(rows, exposures=np.full(600, 100), clicks=clicks), wide)
    assert residual.gain == pytest.approx(0.9, abs=0.02)


def test_a_thinned_trial_proves_a_useless_network_no_more_often_than_chance(rows, monkeypatch):
    rng, scores, many = np.random.default_rng(0), [], Rows.join([rows] * 4)
    monkeypatch.setattr(Regression, "held_out", lambda _, some: np.full(len(some), -3.0))
    monkeypatch.setattr(DeepNetwork, "logits", lambda _, some: rng.normal(size=len(some)))
    wide, residual = Regression(ARM), Residual(ARM, rng, "cpu")
    untried = residual.state()
    for _ in range(300):
        trial = draw_trial(wide, replace(many, clicks=rng.random(2400) < expit(-3)), 2400, 2400)
        residual.restore(untried)
        residual.judge(found := Rows.from_state(trial["rows"]), trial["logits"], trial["each"])
        slope, curvature, *_ = residual.state()["gate"]
        scores.append(slope / np.sqrt(curvature))
    assert len(found) < 600 and found.exposures.sum() == pytest.approx(2400, abs=10)
    assert np.std(scores) == pytest.approx(1, abs=0.1)


def test_a_trial_is_of_the_rows_that_a_small_buffer_still_has(rows):
    unclicked = replace(rows, clicks=0 * rows.clicks)
    trial = draw_trial(Regression(ARM), unclicked, 40 * len(rows), 4096)
    assert trial["rows"]["exposures"].sum() == pytest.approx(rows.exposures.sum(), rel=0.2)
