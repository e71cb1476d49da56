"""The deep part of `hybrid-bayes`: a network that learns what the regression gets wrong."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit

from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.spells import BATCH, Spell, Step, draw_steps
from adbandit.training.deep.losses import log_loss_slopes
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.rows import Rows

_REPLAYS, _MOST_DRAWS = 10, 16_000  # rows that a spell draws: for each new one, and in all
_FEWEST_REPLAYS = 0.25  # for a large network
_DECAY = 0.5  # of the embeddings, for each pass over all the rows there have been
_EARNED_RELIEF = 0.85  # the share of that decay which a gain of 1 lifts
_STILL_MISSING = 0.8  # the variance not yet found, over that which the network has found
_JUDGED_CLICKS = 1000  # the gain's evidence halves with about this many clicks
_SAMPLE = 4096  # the newest rows, on which its output is judged and centred
_CHEAP_WEIGHTS = 40_000  # up to here a step costs little more than torch's own overhead


class Residual:
    """Its output counts only as far as it has helped on rows that it had not yet seen.

    So where the truth is linear, or the network overfits, the gain stays near 0 and costs nothing.
    """

    def __init__(self, arm: ArmSettings, rng: np.random.Generator, device: torch.device) -> None:
        # A stream of its own: for as long as the gain is 0, the model is exactly `blr`.
        self._rng = np.random.default_rng(deepcopy(rng).integers(2**63))
        self._network = DeepNetwork(arm, self._rng, device, residual=True)
        self._slope = self._curvature = 0.0
        """Derivatives of recent rows' log likelihood by the gain."""
        self._applied = self._shift = self._unlearnt = 0.0
        self.cheapness = min(_CHEAP_WEIGHTS / self._network.size, 1.0)
        """Its share of the default network's work, where data is plenty."""

    @property
    def gain(self) -> float:
        """Equation 13: the best fitting one, shrunk to 0 within two standard errors."""
        proven = max(self._slope, 0) ** 2 - 4 * self._curvature
        return min(proven / (self._slope * (self._curvature + 5)), 1.0) if proven > 0 else 0.0

    def logits(self, rows: Rows) -> Floats:
        if not self._applied:
            return np.zeros(len(rows), np.float32)
        return self._applied * self._network.logits(rows) + self._shift

    def spell_after_round(self, wide: Regression, fresh: int) -> Spell | None:
        """From the regression's replay buffer, of which the last so many rows are new."""
        # A large network would learn a young model's few rows by heart, and at great cost.
        replays = max(_REPLAYS * self.cheapness**2, _FEWEST_REPLAYS)
        draws = int(min(replays * max(fresh, BATCH / 8), _MOST_DRAWS))
        return self.spell(wide, wide.replay.whole(), draws, fresh) if draws >= BATCH else None

    def spell(self, wide: Regression, rows: Rows, draws: int, fresh: int = 0) -> Spell:
        """Of about `draws` of these rows. It changes nothing here but the random stream."""
        judged = _last(rows, min(fresh, int(_SAMPLE * self.cheapness**0.5)))
        newest = _last(rows, int(_SAMPLE * self.cheapness))
        return Spell(
            judged=(judged.state(), wide.held_out(judged)) if len(judged) else None,
            steps=draw_steps(wide, rows, draws, self._network, self._rng),
            passes=draws / max(wide.seen, len(rows)),
            newest=(newest.state(), wide.posterior(newest)[0]),
        )

    def learn(self, spell: Spell) -> None:
        if judged := spell["judged"]:
            self.judge(Rows.from_state(judged[0]), judged[1])
        if spell["steps"]:
            decay = _DECAY * (1 - _EARNED_RELIEF * self.gain)
            self._network.shrink(float(np.exp(-decay * min(spell["passes"], 2))))
        for step in spell["steps"]:
            self._step(step)
        self._centre(Rows.from_state(spell["newest"][0]), spell["newest"][1])

    def judge(self, rows: Rows, wide: Floats) -> None:
        """On rows that the network has not learnt, with their held-out logits."""
        rates = expit(wide)
        weights = rows.exposures * rates * (1 - rates)
        if (total := float(weights.sum())) <= 0:
            return
        outputs = self._network.logits(rows)
        outputs = outputs - weights @ outputs / total
        kept = 0.5 ** (total / _JUDGED_CLICKS)
        self._slope = kept * self._slope + float((rows.clicks - rows.exposures * rates) @ outputs)
        self._curvature = kept * self._curvature + float(weights @ outputs**2)

    def export(self) -> DeepWeights:
        return replace(
            self._network.export(self._applied, self._shift), unlearnt_variance=self._unlearnt
        )

    def adopt(self, deep: DeepWeights) -> None:
        """A snapshot's weights include their gain, so they start out trusted in full."""
        self._network.adopt(deep)
        self._applied, self._shift = float(deep.weights[-1].any()), 0.0
        self._slope, self._curvature = 65 * self._applied, 50 * self._applied
        self._unlearnt = deep.unlearnt_variance

    def state(self) -> State:
        gate = [self._slope, self._curvature, self._applied, self._shift]
        own = {"doubt": self._unlearnt, "rng": self._rng.bit_generator.state}
        return {"network": self._network.state(), "gate": gate, **own}

    def restore(self, state: State) -> None:
        self._network.restore(state["network"])
        self._slope, self._curvature, self._applied, self._shift = state["gate"]
        self._unlearnt = state["doubt"]
        self._rng.bit_generator.state = state["rng"]

    def _step(self, step: Step) -> None:
        rows = Rows.from_state(step["rows"])
        labels = step["weights"] * rows.exposures, step["weights"] * rows.clicks

        def slopes_at(logits: Floats) -> Floats:
            return log_loss_slopes(step["logits"] + logits, *labels)

        self._network.step(rows, slopes_at, step["kept"], step["pace"])

    def _centre(self, rows: Rows, wide: Floats) -> None:
        """Shift the output so that recent rows' expected clicks stay those of the regression."""
        self._applied, self._shift, self._unlearnt = self.gain, 0.0, 0.0
        if not self._applied:
            return
        wanted, logits = rows.exposures @ expit(wide), wide + self.logits(rows)
        self._unlearnt = _STILL_MISSING * float(np.var(logits - wide))
        for _ in range(4):
            rates = expit(logits + self._shift)
            slope = rows.exposures @ (rates * (1 - rates)) + 1e-9
            self._shift += float(np.clip((wanted - rows.exposures @ rates) / slope, -2, 2))


def _last(rows: Rows, count: int) -> Rows:
    return rows.between(max(len(rows) - count, 0), len(rows))
