"""A spell of the network's training: the rows that it is to learn, with the regression's logits.

It holds all that the network needs of the regression, so another rank can do the training.
"""

from dataclasses import replace
from typing import TypeAlias, TypedDict

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.stored.checkpoint import State
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.replay_buffer import ReplayBuffer
from adbandit.training.rows import Rows

Source: TypeAlias = Rows | ReplayBuffer
_LEAST_CLICK_SHARE = 1 / 3
_JUDGED_OTHERS = 3  # rows without a click for each with one; more would tell little more


class Lesson(TypedDict):
    """One batch after another."""

    rows: State
    logits: Floats
    """Held out."""
    weights: Floats
    """Of the rows of each batch."""
    kept: Array | None
    """The units that dropout leaves."""


class Trial(TypedDict):
    """Rows that the network has not learnt."""

    rows: State
    logits: Floats
    """Held out."""
    each: int
    """A row without a click stands for so many, and has their exposure."""


class Spell(TypedDict):
    trial: Trial | None
    lesson: Lesson | None
    pace: float
    passes: float
    """Over all the rows there have been."""
    newest: tuple[State, Floats]


def draw_batches(
    clicks: Floats, fresh: int, steps: int, size: int, rng: np.random.Generator
) -> tuple[Ints, Floats] | None:
    """(steps, size): places among these rows; and the weights of a batch's rows.

    Clicks are rare, so they are drawn more and weigh less. The rows come from the `fresh` last
    ones, or from as many more as it takes for none to be drawn twice.
    """
    kinds = [np.flatnonzero(clicks != 0), np.flatnonzero(clicks == 0)]
    if not all(map(len, kinds)) or not steps:
        return None
    clicked = min(round(size * max(_LEAST_CLICK_SHARE, len(kinds[0]) / len(clicks))), size - 1)
    counts = [clicked, size - clicked]
    starts = (kind[-steps * count :][0] for kind, count in zip(kinds, counts, strict=True))
    first = max(min(len(clicks) - fresh, *starts), 0)
    picks, weights = [], []
    for kind, count in zip(kinds, counts, strict=True):
        own = kind[kind >= first]
        passes = [rng.permutation(own) for _ in range(-(-steps * count // len(own)))]
        picks.append(np.concatenate(passes)[: steps * count].reshape(steps, count))
        weights.append(len(own) / (len(clicks) - first) * size / count)
    return np.hstack(picks), np.repeat(weights, counts)


def draw_trial(wide: Regression, source: Source, count: int, most: int) -> Trial | None:
    """At `most` so many of the last `count` rows."""
    if not count:
        return None
    clicked = (clicks := source.clicks)[-count:] > 0
    each = max(len(clicked) // (1 + int(clicked.sum())) // _JUDGED_OTHERS, 1)
    picks = np.flatnonzero(clicked | ((~clicked).cumsum() % each == 0))[-most:]
    rows = source.take(len(clicks) - len(clicked) + picks)
    exposures = rows.exposures * np.where(rows.clicks > 0, 1, each)
    return Trial(
        rows=replace(rows, exposures=exposures).state(), logits=wide.held_out(rows), each=each
    )
