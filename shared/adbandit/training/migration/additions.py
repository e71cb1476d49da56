"""The parts that were added to checkpoints after their format's first release.

A part that a checkpoint lacks starts empty here, so that no `restore` method needs a default.
"""

import numpy as np

from adbandit.attribution.contribution_cap import ContributionCap
from adbandit.attribution.conversions.sales import ConversionFlow
from adbandit.attribution.conversions.trials import Trials
from adbandit.attribution.outages.guard import NEVER
from adbandit.attribution.outages.held import HELD
from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.forgetting import UNKNOWN
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.ads.stats import AdStats
from adbandit.evaluation.experiment.columns import COLUMNS, REQUESTS
from adbandit.evaluation.experiment.outliers import Outliers
from adbandit.evaluation.experiment.split_stats import NAMED, SplitStats
from adbandit.evaluation.experiment.users import AdCounts
from adbandit.evaluation.holdout import Holdout
from adbandit.evaluation.sample import ROW, ImpressionSample
from adbandit.model.features.presence import Presence
from adbandit.training.pairing import Pairing

_FEW_NAMED = 0.002  # of users, as from someone who tries an arm by hand


def completed(state: State) -> State:
    """A pipeline's state of format 3, with every part that it has today."""
    if not state["ledger"]:
        state = state | _nothing_evaluated()
    return state | {
        "learner": _learner(state["learner"]),
        "join": _join(state["join"]),
        "ledger": experiment_stats(state["ledger"]),
        "check": state["check"]
        | {kind: _sample(state["check"][kind]) for kind in ("random", "recent")},
        "ads": state.get("ads") or AdStats().state(),
        "view": state.get("view") or _view(state["join"]["held"]),
    }


def experiment_stats(state: State) -> State:
    return state | {"books": {name: split_stats(one) for name, one in state["books"].items()}}


def split_stats(old: State) -> State:
    new = SplitStats().state() | old
    if "hashed" not in old:  # it did not tell the requests that named their arm from the others
        # Every arm's checkpoint has the users of all, so they all decide alike.
        users = {name: len(group) for name, group in old["users"]["groups"].items()}
        named = sum(count for name, count in users.items() if name.endswith(NAMED))
        if named <= _FEW_NAMED * sum(users.values()):
            new["hashed"] = old["sums"]
        else:
            new["mixed"] = [old["times"][1], int(old["sums"][:, REQUESTS].sum())]
    by_step = {step: _widened(sums) for step, sums in new["named"]["sums"].items()}
    return new | {
        "sums": _widened(new["sums"]),
        "hashed": _widened(new["hashed"]),
        "steps": [(step, _widened(np.array(sums)).tolist()) for step, sums in new["steps"]],
        "named": new["named"] | {"sums": by_step},
    }


def _widened(sums: Floats) -> Floats:
    """A checkpoint may have only the first columns."""
    return np.concatenate([sums, np.zeros((*sums.shape[:-1], COLUMNS - sums.shape[-1]))], axis=-1)


def _nothing_evaluated() -> State:
    stats = {"ads": AdCounts().state(), "books": {}, "outliers": Outliers().state(), "strays": {}}
    check = {
        "random": ImpressionSample(0).state(),
        "recent": ImpressionSample(0).state(),
        "checks": 0,
    }
    return {"ledger": stats, "holdout": Holdout(ArmSettings()).state(), "check": check}


def _learner(state: State) -> State:
    inputs = {"pairing": Pairing().state(), "presence": Presence().state()}
    state = inputs | {"files": np.zeros(0, np.int64), "conversions": None} | state
    if sides := state["vocabulary"]:
        state["vocabulary"] = {side: _vocabulary(own) for side, own in sides.items()}
    models = {name: state[name] for name in ("model", "conversions") if state[name]}
    return state | {name: _model(model) for name, model in models.items()}


def _vocabulary(state: State) -> State:
    def owned(sample: State) -> State:
        return {"users": np.zeros(len(sample["values"]), np.uint64)} | sample

    return (
        {"vectors": []}
        | state
        | {
            part: {i: one | {"sample": owned(one["sample"])} for i, one in state[part].items()}
            for part in ("samples", "far")
        }
    )


def _sample(state: State) -> State:
    if "users" in state:
        return state
    return state | {"users": np.full(state["rows"].size // ROW.itemsize, UNKNOWN, np.uint64)}


def _model(state: State) -> State:
    unknown = {"used": np.zeros((3, 0)), "whole": False}
    if "table" not in (wide := state["wide"]):  # it is trained by gradient descent
        return {"totals": unknown} | state
    return state | {"wide": wide | {"totals": wide["totals"] or unknown}}


def _view(held: State) -> State:
    rows = held["rows"].view(HELD)
    waiting = [rows[name][rows["learnt"]].sum(dtype=int) for name in ("shown", "clicks")]
    unmoved = {"moved_at": -NEVER, "levels": np.zeros((2, 0), np.int64), "lost": np.zeros(0)}
    return unmoved | {"since": None, "set_aside": held["dropped"] + waiting}


def _join(state: State) -> State:
    if "conversions" not in state:
        none = {
            "sales": ConversionFlow(1.0, 1.0).state(),
            "trials": Trials().state(),
            "own": [0.0, False],
        }
        state = state | {"conversions": none, "bound": ContributionCap().state()}
    return state | {
        "delay": {"heard": []} | state["delay"],
        "held": {"asked": False} | state["held"],
    }
