"""The deep part of `hybrid-bayes`: a network that learns what the regression gets wrong."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.spells import Lesson, Source, Spell, draw_batches, draw_trial
from adbandit.training.deep.backends import SMALL
from adbandit.training.deep.losses import log_loss_slopes
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.rows import Rows

_REPLAYS, _MOST_DRAWS = 10, 16_000  # rows that a spell draws: for each new one, and in all
_NARROW, _LEAST_EFFORT = (
    16,
    0.25,
)  # tokens of a row; of wider ones it draws less, down to this share
_FEWEST_REPLAYS = 0.16  # for a large network
_BATCH = 256  # rows; a large network draws few, and takes half as many at a time
_PACE = 4.0  # each spell starts at this pace and slows to 0, which averages noise out
_SETTLING, _SETTLED = 150_000, 0.4  # rows, after which that pace falls, down to this share
_DECAY = 0.5  # of the embeddings, for each pass over all the rows there have been
_EARNED_RELIEF = 0.85  # the share of that decay which a gain of 1 lifts
_STILL_MISSING = 0.8  # the variance not yet found, over that which the network has found
_JUDGED_CLICKS = 1000  # the gain's evidence halves with about this many clicks
_SAMPLE = 4096  # the newest rows, on which its output is judged and centred


class Residual:
    """Its output counts only as far as it has helped on rows that it had not yet seen.

    So where the truth is linear, or the network overfits, the gain stays near 0 and costs nothing.
    """

    def __init__(self, arm: ArmSettings, rng: np.random.Generator, device: str) -> None:
        # A stream of its own: for as long as the gain is 0, the model is exactly `blr`.
        self._rng = np.random.default_rng(deepcopy(rng).integers(2**63))
        self._network = DeepNetwork(arm, self._rng, device, residual=True)
        self._slope = self._curvature = 0.0
        """Derivatives of recent rows' log likelihood by the gain."""
        self._applied = self._shift = self._unlearnt = 0.0
        self.cheapness = min(SMALL / self._network.size, 1.0)
        """Its share of the default network's work, where data is plenty."""
        self._batch = _BATCH if self.cheapness > 0.5 else _BATCH // 2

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
        # A large network, or one with many inputs, would learn rows by heart, and at great cost.
        effort = _effort(_last(wide.replay, _BATCH))
        replays = max(_REPLAYS * effort * self.cheapness**2, _FEWEST_REPLAYS)
        most = _MOST_DRAWS * effort * self.cheapness**0.5
        draws = int(min(replays * max(fresh, self._batch / 4), most))
        return self.spell(wide, wide.replay, draws, fresh) if draws >= self._batch else None

    def spell(self, wide: Regression, source: Source, draws: int, fresh: int = 0) -> Spell:
        """Of about `draws` of these rows. It changes nothing here but the random stream."""
        clicks, lesson = source.clicks, None
        steps, seen = max(round(draws / self._batch), 1), max(wide.seen, len(clicks))
        if batches := draw_batches(clicks, fresh, steps, self._batch, self._rng):
            rows, weights = source.take(batches[0].ravel()), batches[1]
            kept, logits = self._network.draw_mask(len(rows)), wide.held_out(rows)
            lesson = Lesson(rows=rows.state(), logits=logits, weights=weights, kept=kept)
        effort, judged = _effort(_last(source, _BATCH)), _SAMPLE * self.cheapness**0.5
        newest = _last(source, math.ceil(_SAMPLE * min(self.cheapness, effort)))
        return Spell(
            trial=draw_trial(wide, source, min(fresh, int(judged)), math.ceil(judged * effort)),
            lesson=lesson,
            pace=_pace(len(clicks), seen),
            passes=draws / seen,
            newest=(newest.state(), wide.posterior(newest)[0]),
        )

    def learn(self, spell: Spell) -> None:
        if trial := spell["trial"]:
            self.judge(Rows.from_state(trial["rows"]), trial["logits"], trial["each"])
        if spell["lesson"]:
            decay = _DECAY * (1 - _EARNED_RELIEF * self.gain)
            self._network.shrink(float(np.exp(-decay * min(spell["passes"], 2))))
            self._descend(spell["lesson"], spell["pace"])
        self._centre(Rows.from_state(spell["newest"][0]), spell["newest"][1])

    def judge(self, rows: Rows, wide: Floats, each: int = 1) -> None:
        """On the rows of a `Trial`, with their held-out logits."""
        outputs = self._network.logits(rows)
        # Around the gain in use, as the likelihood is no parabola over large outputs.
        rates = expit(wide + self._applied * outputs + self._shift)
        weights = rows.exposures * rates * (1 - rates)
        if (total := float(weights.sum())) <= 0:
            return
        outputs = outputs - weights @ outputs / total
        kept, curvature = 0.5 ** (total / _JUDGED_CLICKS), float(weights @ outputs**2)
        slopes = (rows.clicks - rows.exposures * rates) * outputs
        # Leaving rows out adds to the slope's variance, so it counts for that much less.
        noise = (1 - 1 / each) * float(np.square(slopes[rows.clicks == 0]).sum())
        trust = curvature / (curvature + noise) if noise else 1.0
        self._slope = kept * self._slope + trust * (float(slopes.sum()) + self._applied * curvature)
        self._curvature = kept * self._curvature + trust * curvature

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

    def take_back(self, state: State) -> None:
        """From the rank that has learnt the spells. The random stream stays, as it drew them."""
        self.restore(state | {"rng": self._rng.bit_generator.state})

    def _descend(self, lesson: Lesson, pace: float) -> None:
        rows, weights, kept = Rows.from_state(lesson["rows"]), lesson["weights"], lesson["kept"]
        for first in range(0, len(rows), len(weights)):
            own = slice(first, first + len(weights))
            batch = rows.between(own.start, own.stop)
            slopes_at = partial(_slopes, batch, lesson["logits"][own], weights)
            left = 1 - first / len(rows)
            self._network.step(batch, slopes_at, None if kept is None else kept[own], pace * left)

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


def _pace(at_hand: int, seen: int) -> float:
    # After a rollback the buffer starts empty, and a few rows must not undo what many taught.
    refilled = min(at_hand / min(seen, 10_000), 1)
    return _PACE * refilled * min(max(_SETTLING / seen, _SETTLED), 1)


def _effort(rows: Rows) -> float:
    """The share of the usual work that rows of this width get."""
    return float(np.clip(_NARROW / np.mean(rows.contexts.sizes + rows.ads.sizes), _LEAST_EFFORT, 1))


def _last(source: Source, count: int) -> Rows:
    stop = len(source.clicks)
    return source.take(np.arange(max(stop - count, 0), stop))


def _slopes(rows: Rows, wide: Floats, weights: Floats, logits: Floats) -> Floats:
    return log_loss_slopes(wide + logits, weights * rows.exposures, weights * rows.clicks)
