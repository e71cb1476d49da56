"""From `Outcomes` to weights. It knows nothing of logs, windows, arms' traffic or A/B tests."""

from adbandit.learning.learner import Learner, predictor_of

__all__ = ["Learner", "predictor_of"]
