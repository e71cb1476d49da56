"""The papers' posteriors that the ranker does not serve. One to a file, each a `Posterior`."""

from collections.abc import Callable

from torch import Generator

from adbandit.simulation.posteriors.backprop import BayesByBackprop
from adbandit.simulation.posteriors.base import Posterior
from adbandit.simulation.posteriors.bootstrap import Bootstrap
from adbandit.simulation.posteriors.concrete import ConcreteDropout
from adbandit.simulation.posteriors.dropout import Dropout
from adbandit.simulation.posteriors.ensemble import Ensemble
from adbandit.simulation.posteriors.laplace import Laplace
from adbandit.simulation.posteriors.last_dropout import LastDropout
from adbandit.simulation.posteriors.multihead import Multihead, MultiheadSgd
from adbandit.simulation.posteriors.plain import Plain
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
