"""The papers' hyperparameters. An agent takes those of its kind, then those of its model."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    research: dict[str, Any]
    served: dict[str, Any]
    """The served models keep their own optimiser."""
    by_model: dict[str, dict[str, Any]]


_GUO = {"hidden": [100, 50], "head_units": 20, "dropout": 0.5, "heads": 10, "ucb_rank": 2}
_GUO_LIVE = {"hidden": [400, 300, 200, 100], "head_units": 25, "dropout": 0.5}
_GUO_LIVE |= {"heads": 100, "ucb_rank": 5}
_THESIS = {"hidden": [100], "dropout": 0.2}

PRESETS = {
    # Section 4.2.3. "Decay rate" is read as it must be in 4.3.3: a decay of the step size.
    "guo": Preset(
        _GUO | {"optimizer": "rmsprop", "learning_rate": 0.1, "decay": 0.5, "epochs": 100}, _GUO, {}
    ),
    # Section 4.3.3.
    "guo-online": Preset(
        _GUO_LIVE
        | {"optimizer": "sgd", "learning_rate": 0.01, "decay": 1e-6, "batch_size": 32, "epochs": 1},
        _GUO_LIVE,
        {},
    ),
    # Sections 4.2.2 to 4.4, which give no number of epochs. Equation 3.35 sums the cost over a
    # batch of 64 and the loss here is a mean, so a step of 1e-4 there is 64e-4 here.
    "antonelli": Preset(
        _THESIS | {"training": "reset", "learning_rate": 1e-3, "epochs": 3},
        _THESIS | {"training": "reset"},
        {"backprop": {"optimizer": "sgd", "learning_rate": 64e-4}, "blr": {"learn_priors": False}},
    ),
}
