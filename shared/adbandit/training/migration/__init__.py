"""Reading the checkpoints and saved `Bandit` files of formats 1 and 2 as today's."""

import numpy as np

from adbandit.core.stored.checkpoint import State
from adbandit.training.migration import format_1, format_2


def upgraded(state: State) -> State:
    if "learner" not in state:
        state = format_1.as_format_2(state)
    return state if "lineage" in state else format_2.as_format_3(state)


def upgraded_bandit(state: State, pipeline: State, log: bytes) -> State:
    """`pipeline` and `log` are those of a new one, for all that format 2 did not save."""
    if "pipeline" in state:
        return state
    saved = {"learner": format_2.learner(state["learner"]), "ads": state["ads"]}
    return state | {"pipeline": pipeline | saved, "log": np.frombuffer(log, np.uint8)}
