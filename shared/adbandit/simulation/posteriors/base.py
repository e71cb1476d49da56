"""The protocol of a posterior, and the training loop that the networks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

import torch
from scipy.sparse import csr_array
from torch import Generator, Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from adbandit.core.arrays import Floats
from adbandit.simulation.posteriors.settings import ResearchSettings

_DENSE_BATCHES = 64  # made dense at a time, so that memory does not grow with the log


class Posterior(Protocol):
    def learn(self, rows: csr_array, clicks: Floats, epochs: int) -> None:
        """Learn from one-hot rows of (impressions, inputs) that it has not seen before."""

    def predict(self, rows: csr_array) -> Floats:
        """The point estimate of each row's click probability."""

    def sample(self, rows: csr_array) -> Floats:
        """(heads, rows) click probabilities. A head is one model, the same for every row."""


@contextmanager
def _flushed() -> Iterator[None]:
    """The optimiser's averages for rare inputs decay into denormal numbers, which are slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Network(nn.Module):
    """A posterior trained by minibatches. Logits are (members, rows); most have one member."""

    def __init__(self, settings: ResearchSettings, rng: Generator) -> None:
        super().__init__()
        self.settings, self.rng = settings, rng
        self.seen = self._steps = 0

    def point(self, x: Tensor) -> Tensor:
        """Logits with no noise."""
        raise NotImplementedError

    def noisy(self, x: Tensor) -> Tensor:
        """Logits as they are trained."""
        return self.point(x)

    def draw(self, x: Tensor) -> Tensor:
        """Logits of each head."""
        return self.point(x)

    def membership(self, rows: int) -> Tensor:
        """(members, rows): 1 where a member learns from a row."""
        return torch.ones(1, rows)

    def penalty(self) -> Tensor | float:
        """The prior's cost for each row seen."""
        return 0.0

    @_flushed()
    def learn(self, rows: csr_array, clicks: Floats, epochs: int) -> None:
        self.seen += len(clicks)
        labels = torch.as_tensor(clicks, dtype=torch.float32)
        members = self.membership(len(clicks))
        for x, chosen in self._batches(rows, epochs):
            logits = self.noisy(x)
            weights = members[:, chosen] / len(x)
            loss = binary_cross_entropy_with_logits(
                logits, labels[chosen].expand_as(logits), weights, reduction="sum"
            )
            self._step(loss + self.penalty())

    @torch.no_grad()
    def predict(self, rows: csr_array) -> Floats:
        return self.point(_dense(rows)).sigmoid().mean(0).numpy()

    @torch.no_grad()
    def sample(self, rows: csr_array) -> Floats:
        return self.draw(_dense(rows)).sigmoid().numpy()

    def _batches(self, rows: csr_array, epochs: int) -> Iterator[tuple[Tensor, Tensor]]:
        size, count = self.settings.batch_size, rows.shape[0]
        whole = _dense(rows) if count <= size * _DENSE_BATCHES else None
        for _ in range(epochs):
            for part in torch.randperm(count, generator=self.rng).split(size * _DENSE_BATCHES):
                x = _dense(rows[part.numpy()]) if whole is None else whole.index_select(0, part)
                yield from zip(x.split(size), part.split(size), strict=True)

    @cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        if self.settings.optimizer == "sgd":
            return torch.optim.SGD(self.parameters())
        # Adam without momentum is RMSProp with its start corrected, and has a far quicker kernel.
        betas = (0.9, 0.999) if self.settings.optimizer == "adam" else (0.0, 0.9)
        return torch.optim.Adam(self.parameters(), betas=betas, fused=True)

    def _step(self, loss: Tensor) -> None:
        rate = self.settings.learning_rate / (1 + self.settings.decay * self._steps)
        self._optimizer.param_groups[0]["lr"] = rate
        for parameter in self._optimizer.param_groups[0]["params"]:
            parameter.grad = None
        loss.backward()
        self._optimizer.step()
        self._steps += 1


def _dense(rows: csr_array) -> Tensor:
    return torch.as_tensor(rows.toarray(), dtype=torch.float32)
