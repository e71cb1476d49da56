"""The papers' posteriors that the ranker does not serve. Each is a `Posterior`."""

from collections.abc import Callable

from torch import Generator

from adbandit.simulation.posteriors.backprop import BayesByBackprop
from adbandit.simulation.posteriors.base import Posterior
from adbandit.simulation.posteriors.dropout import ConcreteDropout, Dropout, LastDropout
from adbandit.simulation.posteriors.ensembles import (
    Bootstrap,
    Ensemble,
    Multihead,
    MultiheadSgd,
    Plain,
)
from adbandit.simulation.posteriors.laplace import Laplace
from adbandit.simulation.posteriors.settings import ResearchSettings

POSTERIORS: dict[str, Callable[[int, ResearchSettings, Generator], Posterior]] = {
    "network": Plain,
    "dropout": Dropout,
    "last-dropout": LastDropout,
    "concrete": ConcreteDropout,
    "bootstrap": Bootstrap,
    "sgd": Ensemble,
    "multihead": Multihead,
    "multihead-sgd": MultiheadSgd,
    "backprop": BayesByBackprop,
    "laplace": Laplace,
}
