"""The bootstrap (Guo 3.2.1): separate networks, each on its own random half of the rows."""

import torch
from torch import Tensor

from adbandit.simulation.posteriors.base import Network
from adbandit.simulation.posteriors.ensemble import Ensemble


class Resampled(Network):
    def membership(self, rows: int) -> Tensor:
        return (torch.rand(self.settings.heads, rows, generator=self.rng) < 0.5).float()


class Bootstrap(Resampled, Ensemble):
    pass
