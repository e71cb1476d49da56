"""Invented users and ads: visible features, and the hidden traits that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field, NonNegativeInt

from adbandit.core.arrays import Floats
from adbandit.core.config.base import Section
from adbandit.core.wire.schema import Value

# The columns of a trait vector. Every column has mean 0 and variance 1.
MAIN = 0
TASTE = slice(1, 5)
TWIST = slice(5, 7)
WIDTH = 7
_TAGS_EACH = 3


class Side(Section):
    """The features of the context, or of an ad."""

    categories: list[int] = Field(default=[], description="Values of each categorical feature.")
    numbers: NonNegativeInt = Field(default=0, description="Numeric features.")
    tags: NonNegativeInt = Field(default=0, description="Values of one list-valued feature.")
    irrelevant: NonNegativeInt = Field(default=0, description="Features that mean nothing.")

    @property
    def relevant(self) -> int:
        return len(self.categories) + self.numbers + bool(self.tags)


@dataclass
class Group:
    features: list[dict[str, Value]]
    traits: Floats
    """(members, WIDTH): a sum of one term for each feature."""
    joint: Floats
    """(members, 2): products of two features' terms, which no sum of single terms gives."""


def _frequencies(values: int) -> Floats:
    weights = 1 / np.arange(1, values + 1) ** 0.7  # a few common values and a tail
    return np.asarray(weights / weights.sum())


def _table(rng: np.random.Generator, frequencies: Floats) -> Floats:
    table = rng.standard_normal((len(frequencies), WIDTH))
    table -= frequencies @ table
    return np.asarray(table / np.sqrt(frequencies @ table**2))


class Population:
    def __init__(self, side: Side, prefix: str, rng: np.random.Generator) -> None:
        self._side, self._prefix = side, prefix
        self._frequencies = [_frequencies(values) for values in side.categories]
        self._tables = [_table(rng, frequencies) for frequencies in self._frequencies]
        self._slopes = rng.choice([-1.0, 1.0], (side.numbers, WIDTH))
        self._tags = rng.standard_normal((side.tags, WIDTH))

    def draw(self, count: int, rng: np.random.Generator) -> Group:
        columns: dict[str, list[Value]] = {}
        terms = []
        for i, table in enumerate(self._tables):
            values = rng.choice(len(table), count, p=self._frequencies[i])
            columns[f"cat{i}"] = [f"v{value}" for value in values.tolist()]
            terms.append(table[values])
        for i, slope in enumerate(self._slopes):
            level = rng.standard_normal(count)
            columns[f"num{i}"] = _quantity(level, skewed=i % 2 == 1)
            terms.append(level[:, None] * slope)
        if len(self._tags):
            chosen = np.argsort(rng.random((count, len(self._tags))), axis=1)[:, :_TAGS_EACH]
            columns["tags"] = [[f"t{tag}" for tag in row] for row in chosen.tolist()]
            terms.append(self._tags[chosen].sum(axis=1) / np.sqrt(chosen.shape[1]))
        for i in range(self._side.irrelevant):
            codes: list[Value] = [f"v{value}" for value in rng.integers(12, size=count).tolist()]
            columns[f"noise{i}"] = _quantity(rng.standard_normal(count), False) if i % 2 else codes
        names = [f"{self._prefix}_{name}" for name in columns]
        rows = zip(*columns.values(), strict=True) if columns else [()] * count
        pairs = [a[:, TWIST] * b[:, TWIST] for a, b in zip(terms[::2], terms[1::2], strict=False)]
        return Group(
            [dict(zip(names, row, strict=True)) for row in rows],
            _unit_sum(terms, (count, WIDTH)),
            _unit_sum(pairs, (count, 2)),
        )


def _quantity(level: Floats, skewed: bool) -> list[Value]:
    """Like an age, or like a price."""
    values: list[Value] = (20 * np.exp(level) if skewed else 40 + 10 * level).round(2).tolist()
    return values


def _unit_sum(terms: Sequence[Floats], shape: tuple[int, int]) -> Floats:
    return np.asarray(np.sum(terms, axis=0) / np.sqrt(len(terms))) if terms else np.zeros(shape)
