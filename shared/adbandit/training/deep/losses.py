"""The slopes of losses by the logit, for rows that each hold an impression, a click or both."""

from scipy.special import expit

from adbandit.core.arrays import Floats


def log_loss_slopes(logits: Floats, exposures: Floats, clicks: Floats) -> Floats:
    """Plain log loss: a click turns its impression's -log(1 - p) into -log(p)."""
    slopes: Floats = exposures * expit(logits) - clicks
    return slopes


def fake_negative_slopes(logits: Floats, exposures: Floats, clicks: Floats) -> Floats:
    """For a stream in which every impression is a negative, and its click a further positive.

    Positives weigh 1 + p and negatives 1 - p squared (Ktena et al. 2019), which makes the true
    rate p the fixed point, in place of p / (1 + p).
    """
    rates = expit(logits)
    slopes: Floats = (1 - rates**2) * (exposures * rates - clicks)
    return slopes
