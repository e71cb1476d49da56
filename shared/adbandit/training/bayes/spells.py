"""A spell of the network's training: the rows that it is to learn, with the regression's logits.

It holds all that the network needs of the regression, so another rank can do the training.
"""

from typing import TypedDict

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.stored.checkpoint import State
from adbandit.training.bayes.regression import Regression
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.rows import Rows

BATCH = 512
_PACE = 2.0  # each spell starts at this pace and slows to 0, which averages noise out
_LEAST_CLICK_SHARE = 0.25


class Step(TypedDict):
    rows: State
    logits: Floats
    weights: Floats
    kept: Array | None
    """The units that dropout leaves."""
    pace: float


class Spell(TypedDict):
    judged: tuple[State, Floats] | None
    """Rows that the network has not learnt, with their held-out logits."""
    steps: list[Step]
    passes: float
    """Over all the rows there have been."""
    newest: tuple[State, Floats]


def draw_steps(
    wide: Regression, rows: Rows, draws: int, network: DeepNetwork, rng: np.random.Generator
) -> list[Step]:
    """Clicks are rare, so they are drawn more and weigh less."""
    clicked, others = np.flatnonzero(rows.clicks), np.flatnonzero(rows.clicks == 0)
    if not len(clicked) or not len(others):
        return []
    count = min(round(BATCH * max(_LEAST_CLICK_SHARE, len(clicked) / len(rows))), BATCH - 1)
    sizes = [count, BATCH - count]
    weights = np.repeat([len(clicked) / sizes[0], len(others) / sizes[1]], sizes)
    weights *= BATCH / len(rows)
    # After a rollback the buffer starts empty, and a few rows must not undo what many taught.
    pace = _PACE * min(len(rows) / min(max(wide.seen, len(rows)), 10_000), 1)
    steps, total = [], -(-draws // BATCH)
    for number in range(total):
        batch = rows.take(np.append(rng.choice(clicked, sizes[0]), rng.choice(others, sizes[1])))
        step = Step(
            rows=batch.state(),
            logits=wide.held_out(batch),
            weights=weights,
            kept=network.draw_mask(BATCH),
            pace=pace * (1 - number / total),
        )
        steps.append(step)
    return steps
