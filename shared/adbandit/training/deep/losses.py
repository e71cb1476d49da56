"""Losses summed over rows, each of which holds an impression, a click or both."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def log_loss(logits: Tensor, exposures: Tensor, clicks: Tensor) -> Tensor:
    """Plain log loss: a click turns its impression's -log(1 - p) into -log(p)."""
    return (exposures * softplus(logits) - clicks * logits).sum()


def fake_negative_loss(logits: Tensor, exposures: Tensor, clicks: Tensor) -> Tensor:
    """For a stream in which every impression is a negative, and its click a further positive.

    The weights (Ktena et al. 2019) make the true rate p the fixed point, in place of p / (1 + p).
    """
    rate = torch.sigmoid(logits.detach())
    negatives = exposures * (1 - rate) * softplus(logits)
    return ((1 + rate) * (clicks * softplus(-logits) + negatives)).sum()
