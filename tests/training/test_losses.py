import pytest
from scipy.special import expit

from adbandit.training.deep.losses import fake_negative_slopes, log_loss_slopes


def fixed_point(slopes, exposures, clicks):
    logit = 0.0
    for _ in range(300):
        logit -= slopes(logit, exposures, clicks)
    return expit(logit)


def test_the_weighted_loss_settles_at_the_true_rate():
    assert fixed_point(fake_negative_slopes, 1.0, 0.3) == pytest.approx(0.3, abs=1e-3)


def test_plain_log_loss_needs_final_labels():
    assert fixed_point(log_loss_slopes, 1.0, 0.3) == pytest.approx(0.3, abs=1e-3)
    assert fixed_point(log_loss_slopes, 1.3, 0.3) == pytest.approx(0.231, abs=1e-3)
