import pytest
import torch

from adbandit.training.deep.losses import fake_negative_loss, log_loss


def fixed_point(loss, exposures, clicks):
    logit = torch.zeros(1, requires_grad=True)
    for _ in range(300):
        (slope,) = torch.autograd.grad(loss(logit, exposures, clicks), logit)
        logit = (logit - slope).detach().requires_grad_()
    return torch.sigmoid(logit).item()


def test_the_weighted_loss_settles_at_the_true_rate():
    assert fixed_point(fake_negative_loss, 1.0, 0.3) == pytest.approx(0.3, abs=1e-3)


def test_plain_log_loss_needs_final_labels():
    assert fixed_point(log_loss, 1.0, 0.3) == pytest.approx(0.3, abs=1e-3)
    assert fixed_point(log_loss, 1.3, 0.3) == pytest.approx(0.231, abs=1e-3)
