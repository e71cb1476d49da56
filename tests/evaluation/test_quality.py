import math

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from adbandit.evaluation.quality import Quality, Tally, calibration_interval, quality


def test_the_figures_follow_their_definitions():
    loss = -sum(map(math.log, [0.9, 0.6, 0.35, 0.8])) / 4
    assert quality([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]) == pytest.approx(
        Quality(0.75, 5 / 6, loss, 100 * (1 - loss / math.log(2)), 1.65 / 2)
    )


def test_a_weight_counts_a_row_that_often():
    weighted = quality([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], [1, 3, 1, 0])
    assert weighted == pytest.approx(quality([0, 0, 0, 0, 1], [0.1, 0.4, 0.4, 0.4, 0.35]))


def test_undefined_figures_are_none():
    assert quality([], []) == Tally().quality() == Quality()
    assert quality([0, 0], [0.5, 0.5]) == Quality(log_loss=pytest.approx(math.log(2)))
    assert math.isfinite(quality([0, 1], [1.0, 0.0]).log_loss)


def test_a_tally_agrees_with_the_exact_figures():
    rng = np.random.default_rng(0)
    predictions = rng.beta(1, 20, 20_000)
    labels = rng.random(20_000) < predictions
    weights = np.where(labels, 1, 4)
    tally = Tally()
    for part in np.array_split(np.arange(20_000), 3):
        tally.add(labels[part], predictions[part], weights[part])
    assert tally.quality() == pytest.approx(quality(labels, predictions, weights), rel=5e-4)


def test_the_calibration_s_interval_holds_the_truth_from_a_few_dozen_clicks():
    drawn = np.random.default_rng(0).poisson(30, 2000)
    bounds = [calibration_interval(30 / clicks, clicks) for clicks in drawn]
    assert 0.95 <= np.mean([low <= 1 <= high for low, high in bounds]) <= 0.98


def test_the_areas_are_those_of_scikit_learn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    predictions, weights = rng.integers(1, 20, 500) / 20, rng.random(500)
    labels = rng.random(500) < predictions
    expected = [
        score(labels, predictions, sample_weight=weights)
        for score in (roc_auc_score, average_precision_score)
    ]
    assert quality(labels, predictions, weights)[:2] == pytest.approx(expected)
