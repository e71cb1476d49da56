"""From `Outcomes` to weights. It knows nothing of logs, windows, arms' traffic or A/B tests."""

from adbandit.learning.learner import Learner

__all__ = ["Learner"]
