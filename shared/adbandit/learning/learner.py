"""The models of clicks and of conversions, with their encoder: `Outcomes` in, snapshots out."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from adbandit.arrays import Array, Floats, Ints, sigmoid
from adbandit.checkpoint import State
from adbandit.config import ArmSettings, Settings
from adbandit.errors import ConfigError, FormatError
from adbandit.features import Encoder, EncoderState
from adbandit.features.tokens import MOST_FIELDS
from adbandit.features.vocabulary import Vocabulary
from adbandit.learning.bayes.regression import Regression
from adbandit.learning.model import Model, make_conversion_model, make_model
from adbandit.learning.pairing import Pairing
from adbandit.learning.rows import RowEncoder, Rows
from adbandit.outcomes import Outcomes
from adbandit.request import read_features
from adbandit.schema import Trained
from adbandit.snapshot import DeepWeights, Snapshot, WideWeights

_GATHERED = 4096  # rows wait for this many, or for a snapshot: tiny batches learn poorly
_MOST_BYTES = 8 * 2**20  # of the waiting rows' features
_YOUNG, _OBSERVED = 10_000, 256  # after so many rows, the vocabulary sees so many of each batch
_PAIRING = 50_000  # rows


class Learner:
    """The same calls give the same weights, with or without a restore between them."""

    def __init__(self, arm: str, settings: Settings, seed: int | None = 0) -> None:
        self._name, self._arm, self._settings = arm, settings.arms[arm], settings
        self._rng, self._now = np.random.default_rng(seed), 0.0
        self._conversion_rng = np.random.default_rng(seed)
        self.malformed = 0
        """Rows whose features could not be read, since the caller last set this to 0."""
        self.adopt(None)

    def adopt(self, snapshot: Snapshot | None) -> None:
        """Go on from these weights, or from none, and forget all else."""
        model = make_model(self._arm, self._rng, self._settings.trainer.device)
        if snapshot:
            wanted = _outline(self._arm.model, *model.export())
            if (found := _outline(snapshot.model, snapshot.wide, snapshot.deep)) != wanted:
                raise ConfigError(f"arm {self._name} is {wanted}, and cannot start from {found}")
            model.adopt(snapshot.wide, snapshot.deep)
        self._model, self._waiting, self._waiting_bytes = model, list[Outcomes](), 0
        self._conversions: Model | None = None
        self._sales, self._pairing = list[Outcomes](), Pairing()
        if snapshot and snapshot.conversion:
            self._of_conversions().adopt(snapshot.conversion, None)
        self.trained = snapshot.trained.model_copy() if snapshot else Trained()
        self._begin_with(snapshot.encoder if snapshot else EncoderState())

    def learn(self, outcomes: Outcomes, now: float) -> None:
        """`now` is the log's time."""
        self._now = now
        self._count(outcomes, +1)
        if outcomes.limited.any():  # or the bound would not hold of the published weights
            self._model.demand_exactness()
        outcomes = outcomes.bounded()
        if len(sales := _sales(outcomes)):
            self._sales.append(sales)
            self._waiting_bytes += sum(map(len, sales.context)) + sum(map(len, sales.ad))
        rows = outcomes.take((self._exposures(outcomes) != 0) | (outcomes.clicks != 0))
        sizes = np.add(*(np.fromiter(map(len, side), int) for side in (rows.context, rows.ad)))
        pieces = sizes.cumsum() // _MOST_BYTES
        for piece in np.unique(pieces):
            self._waiting.append(rows.take(pieces == piece))
            self._waiting_bytes += int(sizes[pieces == piece].sum())
            if self._waiting_bytes > _MOST_BYTES:
                self.flush()
        if sum(map(len, self._waiting)) >= _GATHERED or self._waiting_bytes > _MOST_BYTES:
            self.flush()

    def flush(self) -> None:
        """Learn the rows that wait."""
        parts, self._waiting, self._waiting_bytes = self._waiting, [], 0
        sales, self._sales = self._sales, []
        if parts:
            self._learn_clicks(Outcomes.join(parts))
        if sales:
            rows = Outcomes.join(sales)
            rows = rows.take(self._conversion_rng.permutation(len(rows)))
            encoded, bad = self._rows.encode(rows, rows.exposure)
            self._teach(self._of_conversions(), encoded, bad)
            self._of_conversions().demand_exactness()  # its rows are few, so that is cheap

    def survey(self, sample: Outcomes) -> None:
        """Look at rows from all over a file before `warm_start`, so its order cannot matter."""
        self._observe(self._contexts, sample.context, sample.shown)
        self._observe(self._ads, sample.ad, sample.shown)
        self._update_fields()
        self._update_pairs(sample, _YOUNG, young=True)

    def odd_vectors(self) -> dict[str, int]:
        """By name, about how many have lately had an unusual length."""
        sides = self._contexts.odd_lengths | self._ads.odd_lengths
        return {name: math.ceil(count) for name, count in sides.items()}

    def warm_start(
        self,
        batches: Callable[[], Iterable[Outcomes]],
        rows: int,
        epochs: int | None = None,
        negative_rate: float = 1.0,
    ) -> None:
        """Learn final labels, of whose non-clicks only the share `negative_rate` was kept.

        `rows` counts those of the whole file, and sets what each may cost.
        """
        offset = -math.log(negative_rate)  # dropping non-clicks multiplies the odds
        for epoch in range(epochs or 1):
            for batch in filter(len, batches()):
                encoded, _ = self._rows.encode(batch, batch.exposure, offset)
                self._model.learn_final(encoded, epoch, rows)
                if len(sales := _sales(batch)):
                    encoded, _ = self._rows.encode(sales, sales.exposure)
                    self._of_conversions().learn_final(
                        encoded, epoch, rows * len(sales) // len(batch)
                    )
            for model in self._models():
                model.settle(thoroughly=not epoch)

    def predict(self, rows: Outcomes) -> Floats:
        """The click probability of each row, in its own position."""
        if not len(rows):
            return np.zeros(0)
        return self._model.predict(self._rows.encode(rows, rows.shown)[0])

    def snapshot(self, version: int, created: float, hurried: bool = False) -> Snapshot:
        """It may have non-finite weights. If `hurried`, work that can wait is left for the next."""
        self.flush()
        for model in [] if hurried else self._models():
            model.settle()
        encoder, trained = self._encoder.state.model_copy(deep=True), self.trained.model_copy()

        def trimmed(wide: WideWeights) -> WideWeights:
            scales = wide.scales[: encoder.ad.fields, : encoder.context.fields].copy()
            return replace(wide, scales=scales)

        wide, deep = self._model.export()
        sales = trimmed(self._conversions.export()[0]) if self._conversions else None
        return Snapshot(
            version, self._arm.model, created, encoder, trimmed(wide), deep, trained, sales
        )

    def state(self) -> State:
        self.flush()
        return {
            "shape": _shape(self._arm),
            "encoder": self._encoder.state.model_dump(),
            "vocabulary": {"contexts": self._contexts.state(), "ads": self._ads.state()},
            "pairing": self._pairing.state(),
            "model": self._model.state(),
            "rng": self._rng.bit_generator.state,
            "conversions": self._conversions and self._conversions.state(),
            "conversion_rng": self._conversion_rng.bit_generator.state,
            "trained": self.trained.model_dump(),
        }

    def restore(self, state: State) -> None:
        for key, value in _shape(self._arm).items():
            if state["shape"].get(key, value) != value:
                raise ConfigError(
                    f"arms.{self._name}.{key} is {value!r}, but the arm has been trained with "
                    f"{state['shape'][key]!r}; set it back, or give the new model a new arm"
                )
        try:
            self.trained = Trained.model_validate(state["trained"])
            self._begin_with(EncoderState.model_validate(state["encoder"]))
            if vocabulary := state["vocabulary"]:
                self._contexts.restore(vocabulary["contexts"])
                self._ads.restore(vocabulary["ads"])
            self._pairing.restore(state.get("pairing"))
            self._model.restore(state["model"])
            self._rng.bit_generator.state = state["rng"]
            if state.get("conversions"):
                self._of_conversions().restore(state["conversions"])
                self._conversion_rng.bit_generator.state = state["conversion_rng"]
        except (KeyError, ValueError, RuntimeError) as error:
            raise FormatError(f"the checkpoint is incomplete: {error!r}") from None

    def _learn_clicks(self, rows: Outcomes) -> None:
        # The join gives late clicks in a run of their own, which would look like a trend.
        order = self._rng.permutation(len(rows))
        self._look_at(rows, order[: max(_OBSERVED, _YOUNG + len(rows) - self.trained.impressions)])
        rows, earlier = rows.take(order), self.trained.impressions - len(rows)
        if self._pairing_is_due(earlier, len(rows)):
            new = replace(rows, exposure=self._exposures(rows))
            self._update_pairs(
                new, 4 * _OBSERVED if earlier < _YOUNG else _OBSERVED, earlier < _YOUNG
            )
        encoded, bad = self._rows.encode(rows, self._exposures(rows))
        if bad.any():
            self._count(rows.take(bad), -1)
            self.malformed += int(bad.sum())
        self._teach(self._model, encoded, bad)

    def _teach(self, model: Model, rows: Rows, bad: Array) -> None:
        back = (rows.exposures < 0) | (rows.clicks < 0)
        if (forth := ~back & ~bad).any():
            model.learn(rows if forth.all() else rows.take(np.flatnonzero(forth)), self._now)
        if len(rows := rows.take(np.flatnonzero(back & ~bad))):
            model.unlearn(replace(rows, exposures=-rows.exposures, clicks=-rows.clicks))

    def _of_conversions(self) -> Model:
        if self._conversions is None:
            self._conversions = make_conversion_model(self._arm, self._conversion_rng)
        return self._conversions

    def _models(self) -> list[Model]:
        return [self._model, *([self._conversions] if self._conversions else [])]

    def _begin_with(self, state: EncoderState) -> None:
        """A name that was categorical, or text, stays so; the settings add to them."""
        codes = sorted({*state.categorical, *self._settings.features.categorical})
        text = sorted({*state.text, *self._settings.features.text})
        self._encode_by(state.model_copy(update={"categorical": codes, "text": text}))
        self._contexts, self._ads = (
            Vocabulary(side, codes, self.trained.impressions) for side in (state.context, state.ad)
        )

    def _encode_by(self, state: EncoderState) -> None:
        self._encoder = Encoder(state)
        self._rows = RowEncoder(self._encoder)

    def _exposures(self, rows: Outcomes) -> Floats:
        # The Bayesian models wait for clicks still to come; the others' loss allows for them.
        return rows.exposure if self._arm.bayesian else rows.shown

    def _count(self, rows: Outcomes, sign: int) -> None:
        self.trained.impressions += sign * int(rows.shown.sum())
        self.trained.clicks += sign * int(rows.clicks.sum())
        self.trained.conversions += sign * int(rows.conversions.sum())

    def _look_at(self, rows: Outcomes, sample: Ints) -> None:
        # A slate repeats its context, which must not make each value seem to recur.
        requests = dict(zip(rows.request_id[sample], rows.context[sample], strict=True))
        for side, texts in ((self._contexts, requests.values()), (self._ads, rows.ad[sample])):
            self._observe(side, texts, np.ones(len(texts)), len(rows) / len(sample))
        self._update_fields()

    @staticmethod
    def _pairing_is_due(earlier: int, new: int) -> bool:
        """For every batch at first, and then once in so many rows."""
        return earlier < _PAIRING or (earlier + new) // _PAIRING > earlier // _PAIRING

    def _update_pairs(self, rows: Outcomes, most: int, young: bool) -> None:
        """From at most so many of these new rows with a click, and as many without."""
        state, rows = self._encoder.state, rows.take((rows.exposure >= 0) & (rows.clicks >= 0))
        if not len(rows) or not state.context.names or not (state.ad.names or any(rows.ad_id)):
            return
        kinds = np.flatnonzero(rows.clicks), np.flatnonzero(rows.clicks == 0)
        steps = [len(kind) // most + 1 for kind in kinds]
        parts = [kind[::step] for kind, step in zip(kinds, steps, strict=True)]
        sample, weights = (
            rows.take(picks := np.concatenate(parts)),
            np.repeat(steps, list(map(len, parts))),
        )

        def predict() -> Floats:
            if not young:
                return self.predict(sample)
            # The model knows too little to explain anything, so a filter learns these rows first.
            scout = Regression(self._arm.as_regression, np.random.default_rng(0))
            return sigmoid(scout.absorb(self._rows.encode(rows, rows.exposure)[0])[picks])

        weighted = replace(
            sample, exposure=sample.exposure * weights, clicks=sample.clicks * weights
        )
        if (pairs := self._pairing.update(state, weighted, predict)) != state.pairs:
            self._encode_by(state.model_copy(update={"pairs": pairs}))

    @staticmethod
    def _observe(side: Vocabulary, texts: Iterable[bytes], counts: Floats, each: float = 1) -> None:
        totals: defaultdict[bytes, float] = defaultdict(float)
        for text, count in zip(texts, counts.tolist(), strict=True):
            totals[text] += count
        features, weights = [], []
        for text, total in totals.items():
            with suppress(ValidationError):
                features.append(read_features(text))
                weights.append(total)
        side.observe(features, np.array(weights), each)

    def _update_fields(self) -> None:
        moves = [side.update() for side in (self._contexts, self._ads)]
        if any(one is not None for one in moves):
            for model in self._models():
                model.renumber(*(np.arange(MOST_FIELDS) if m is None else m for m in moves))
            sides = {"context": self._contexts.fields, "ad": self._ads.fields}
            self._encode_by(self._encoder.state.model_copy(update=sides))


def _sales(rows: Outcomes) -> Outcomes:
    """To the conversion model a trial is an exposure, and a conversion a click. Slots are alike."""
    rows = rows.take(((rows.trials != 0) | (rows.conversions != 0)) & rows.tracked)
    slots = np.zeros(len(rows), int)
    return replace(rows, exposure=rows.trials, clicks=rows.conversions, position=slots)


def _shape(arm: ArmSettings) -> dict[str, object]:
    """The settings that stored weights depend on."""
    shape: dict[str, object] = {"model": arm.model, "hash_bits": arm.hash_bits}
    if arm.model != "blr":
        shape["hidden"] = arm.hidden
    if arm.has_dropout:
        shape["head_units"] = arm.head_units
    return shape


def _outline(model: str, wide: WideWeights, deep: DeepWeights | None) -> str:
    layers = f" and layers {[len(bias) for bias in deep.biases[:-1]]}" if deep else ""
    return f"{model} with hash_bits = {wide.bits}{layers}"
