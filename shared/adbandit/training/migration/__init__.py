"""Brings the checkpoints and saved `Bandit` files of earlier releases up to today's layout."""

import numpy as np

from adbandit.core.stored.checkpoint import State
from adbandit.training.migration import format_1, format_2
from adbandit.training.migration.additions import completed


def upgraded(state: State) -> State:
    """It can be restored, or stored again as it is."""
    if "learner" not in state:
        state = format_1.as_format_2(state)
    return completed(state if "lineage" in state else format_2.as_format_3(state))


def upgraded_bandit(state: State, pipeline: State, log: bytes) -> State:
    """`pipeline` and `log` are those of a new one, for all that format 2 did not save."""
    if "pipeline" not in state:
        saved = {"learner": format_2.learner(state["learner"]), "ads": state["ads"]}
        state = state | {"pipeline": pipeline | saved, "log": np.frombuffer(log, np.uint8)}
    return {"fault": None} | state | {"pipeline": completed(state["pipeline"])}
