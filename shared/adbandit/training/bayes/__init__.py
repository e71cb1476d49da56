"""`blr` and `hybrid-bayes`: a Bayesian logistic regression, and a network for what it misses."""

from adbandit.training.bayes.model import BayesModel

__all__ = ["BayesModel"]
