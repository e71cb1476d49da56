"""Turning logged events into models."""

from adbandit.learning.learner import Learner

__all__ = ["Learner"]
