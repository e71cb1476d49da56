"""The models of clicks and of conversions, with their encoder: `Outcomes` in, snapshots out."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from adbandit.core.arrays import Floats, Ints, sigmoid
from adbandit.core.config import ArmSettings, Settings
from adbandit.core.errors import ConfigError, FormatError
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored.checkpoint import State
from adbandit.core.wire.schema import Trained
from adbandit.model.features import Encoder, EncoderState
from adbandit.model.snapshot import START_LOGIT, DeepWeights, Snapshot, WideWeights
from adbandit.training.bayes import design
from adbandit.training.bayes.regression import Regression
from adbandit.training.inputs import Inputs
from adbandit.training.lending import Loan
from adbandit.training.model import Model, make_conversion_model, make_model, model_of, teach
from adbandit.training.pre_encoding import PreEncoding
from adbandit.training.relay import Batch, Relay
from adbandit.training.rows import RowEncoder, Rows, readable

_GATHERED = 4096  # rows wait for this many, or for a snapshot: each batch has a fixed cost
_MOST_BYTES = 8 * 2**20  # of the waiting rows' features
_YOUNG, _OBSERVED = 10_000, 256  # after so many rows, the vocabulary sees so many of each batch
_WELL_KNOWN, _LOOKING = 100_000, 25_000  # after so many rows, only one full batch in so many rows
_PAIRING = 50_000  # rows; pairs are sought in each batch of the first so many, then once in so many


class Learner:
    """The same calls give the same weights, with or without a restore between them."""

    def __init__(
        self,
        arm: str,
        settings: Settings,
        seed: int | None = 0,
        process_group: ProcessGroup | None = None,
    ) -> None:
        self._group = process_group or ProcessGroup()
        self.encoding = PreEncoding(self._group, self._learn_enough)
        self._name, self._arm, self._settings = arm, settings.arms[arm], settings
        self._rng, self._now = np.random.default_rng(seed), 0.0
        self._conversion_rng = np.random.default_rng(seed)
        self._new_model = partial(make_model, self._arm, self._rng, settings.trainer.device)
        self.loan = Loan(self._group, self._new_model, self._rng)
        self.malformed = 0
        """Rows whose features could not be read, since the caller last set this to 0."""
        self.adopt(None)

    def adopt(self, snapshot: Snapshot | None) -> None:
        """Go on from these weights, or from none, and forget all else."""
        model = self._new_model()
        if snapshot:
            wanted = _outline(self._arm.model, *model.export())
            if (found := _outline(snapshot.model, snapshot.wide, snapshot.deep)) != wanted:
                raise ConfigError(f"arm {self._name} is {wanted}, and cannot start from {found}")
            model.adopt(snapshot.wide, snapshot.deep)
        self.loan.replace(model)
        self._waiting, self._waiting_bytes = list[Outcomes](), 0
        self._conversions: Model | None = None
        self._sales: list[Outcomes] = []
        if snapshot and snapshot.conversion:
            self._of_conversions().adopt(snapshot.conversion, None)
        self.trained = snapshot.trained.model_copy() if snapshot else Trained()
        self.files: Ints = snapshot.files if snapshot else np.zeros(0, np.int64)
        """As `Snapshot.files`."""
        encoder = snapshot.encoder if snapshot else EncoderState()
        self.inputs = Inputs(encoder, self._settings, self.trained.impressions)
        self.inputs.presence.expect(snapshot.usual if snapshot else {})

    def learn(self, outcomes: Outcomes, now: float) -> None:
        """`now` is the log's time."""
        self._now = now
        self._count(outcomes, +1)
        outcomes = outcomes.capped()
        if len(sales := _sales(outcomes)):
            self._sales.append(sales.compact())
            self._waiting_bytes += int(sales.feature_bytes().sum())
        rows = outcomes.take((self._exposures(outcomes) != 0) | (outcomes.clicks != 0))
        pieces = (sizes := rows.feature_bytes()).cumsum() // _MOST_BYTES
        for piece in pieces[np.diff(pieces, prepend=-1) > 0]:
            own = rows.take(pieces == piece)
            self._waiting.append(own if len(own) >= _GATHERED else own.compact())
            self._waiting_bytes += int(sizes[pieces == piece].sum())
            if self._waiting_bytes > _MOST_BYTES:
                self._learn_waiting()
        if self._group.size == 1:  # or else while it waits for the others
            self._learn_enough()

    def begin_batch(self) -> None:
        """A collective. A young model stays with rank 0, which asks it about every batch."""
        self.encoding.share(self.inputs)
        if not self._group.rank and self.trained.impressions >= _PAIRING:
            self.loan.lend()

    def flush(self) -> None:
        """A collective: learn the rows that wait. Only then can a lent model be used or saved."""
        self._learn_waiting()
        self.loan.take_back()

    def survey(self, sample: Outcomes, codes: Collection[str] = ()) -> None:
        """Look at rows from all over a file before `warm_start`, so its order cannot matter.

        The numbers of the features in `codes` are categories from now on.
        """
        self._learn_waiting()
        if not set(codes) <= set((old := self.inputs).encoder.categorical):
            known = old.encoder.model_copy(
                update={"categorical": [*old.encoder.categorical, *codes]}
            )
            self.inputs = Inputs(known, self._settings, self.trained.impressions)
            self.inputs.restore(old.state())
        self._renumber(self.inputs.survey(sample))
        self._update_pairs(sample, _YOUNG, young=True)

    def warm_start(
        self,
        batches: Callable[[], Iterable[Outcomes]],
        rows: int,
        epochs: int | None = None,
        negative_rate: float = 1.0,
        learnt: Callable[[int], None] = lambda rows: None,
    ) -> None:
        """Learn final labels, of whose non-clicks only the share `negative_rate` was kept.

        `rows` counts those of the whole file, and sets what each may cost. `learnt` is told the
        size of each batch.

        Every rank calls it, with its own batches, which go through a `Relay`. Rank 0 has the most
        other work, and is best given none.
        """
        offset = -math.log(negative_rate)  # dropping non-clicks multiplies the odds
        self._end_source()
        encoder, model = self.encoding.share(self.inputs), self.loan.model

        def learn(epoch: int, clicks: Rows, sales: Rows | None = None) -> None:
            if sales:
                self._of_conversions().learn_final(sales, epoch, rows)
            if clicks:
                model.learn_final(clicks, epoch, rows)

        for epoch in range(epochs or 1):
            own = _file_lessons(batches(), encoder, offset)
            Relay(self._group, model).run(own, partial(learn, epoch), learnt)
        self._end_source()

    def share(self) -> None:
        """A collective after `warm_start`, which lets every rank `predict`."""
        if self._group.size > 1:
            data = self._group.on_first(lambda: self.snapshot(1, 0.0).to_bytes())
            if self._group.rank:
                self.adopt(Snapshot.from_bytes(data))

    def predict(self, rows: Outcomes) -> Floats:
        """The click probability of each row, in its own position."""
        if not len(rows):
            return np.zeros(0)
        return self.loan.model.predict(self.encoding.encode(self.inputs, rows, rows.shown)[0])

    def predict_soon(self, rows: Outcomes, then: Callable[[Floats], None]) -> None:
        """As `predict`, also for a lent model. `then` has the rates by the next `flush`."""
        if len(rows):
            self.loan.predict(self.encoding.encode(self.inputs, rows, rows.shown)[0], then)

    def snapshot(self, version: int, created: float) -> Snapshot:
        """Its weights may have overflowed."""
        self._learn_waiting()
        encoder, trained = self.inputs.encoder.model_copy(deep=True), self.trained.model_copy()

        def trimmed(wide: WideWeights) -> WideWeights:
            scales = wide.scales[: encoder.ad.fields, : encoder.context.fields].copy()
            return replace(wide, scales=scales)

        wide, deep = self.loan.model.export()
        sales = trimmed(self._conversions.export()[0]) if self._conversions else None
        parts = encoder, trimmed(wide), deep, trained, sales, self.inputs.presence.usual()
        return Snapshot(version, self._arm.model, created, *parts, self.files)

    def state(self) -> State:
        self._learn_waiting()
        return {
            "shape": _shape(self._arm),
            **self.inputs.state(),
            "model": self.loan.model.state(),
            "rng": self._rng.bit_generator.state,
            "conversions": self._conversions and self._conversions.state(),
            "conversion_rng": self._conversion_rng.bit_generator.state,
            "trained": self.trained.model_dump(),
            "files": self.files,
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
            self.files = state["files"]
            encoder = EncoderState.model_validate(state["encoder"])
            self.inputs = Inputs(encoder, self._settings, self.trained.impressions)
            self.inputs.restore(state)
            self.loan.model.restore(state["model"])
            self._rng.bit_generator.state = state["rng"]
            if state["conversions"]:
                self._of_conversions().restore(state["conversions"])
                self._conversion_rng.bit_generator.state = state["conversion_rng"]
        except (KeyError, ValueError, RuntimeError) as error:
            raise FormatError(f"the checkpoint is incomplete: {error!r}") from None

    def _learn_enough(self) -> None:
        if sum(map(len, self._waiting)) >= _GATHERED or self._waiting_bytes > _MOST_BYTES:
            self._learn_waiting()

    def _learn_waiting(self) -> None:
        parts, self._waiting, self._waiting_bytes = self._waiting, [], 0
        sales, self._sales = self._sales, []
        if parts and len(rows := self._netted(Outcomes.join(parts))):
            self._learn_clicks(rows)
        if sales:
            rows = Outcomes.join(sales)
            encoded, bad = self.inputs.rows.encode(rows, rows.exposure)
            # Their clicks are days apart, so they go by when they became known.
            encoded.times[:] = self._now
            teach(self._of_conversions(), readable(encoded, bad))

    def _netted(self, rows: Outcomes) -> Outcomes:
        """Without what is taken back before it was learnt, as a step back is less exact."""
        exposures = self._exposures(rows)
        if not (back := (exposures < 0) | (rows.clicks < 0)).any():
            return rows
        own = np.flatnonzero(np.isin(rows.key, rows.key[back]))
        names = np.rec.fromarrays([rows.key[own], rows.time[own]])
        owners = np.unique(names, return_inverse=True)[1]
        left = np.any([np.bincount(owners, one[own]) for one in (exposures, rows.clicks)], axis=0)
        return rows.take(np.delete(np.arange(len(rows)), own[~left[owners]]))

    def _learn_clicks(self, rows: Outcomes) -> None:
        earlier = self.trained.impressions - len(rows)
        self.inputs.presence.fade(self._now)
        self._look_at(rows, earlier)
        new, young = replace(rows, exposure=self._exposures(rows)), earlier < _YOUNG
        if earlier < _PAIRING or (earlier + len(rows)) // _PAIRING > earlier // _PAIRING:
            batches = max(len(rows) // _GATHERED, 1)  # or large batches would find pairs later
            sought = new.between(0, _YOUNG) if young else new  # a scout is costly
            self._update_pairs(sought, _OBSERVED * max(4 * young, batches), young)
        encoded, bad = self.encoding.encode(self.inputs, rows, new.exposure)
        self.loan.teach(readable(encoded, bad))
        if bad.any():
            self._count(rows.take(bad), -1)
            self.malformed += int(bad.sum())

    def _look_at(self, rows: Outcomes, earlier: int) -> None:
        """So many rows have come before these."""
        busy = earlier > _WELL_KNOWN and len(rows) >= _GATHERED
        if busy and (earlier + len(rows)) // _LOOKING == earlier // _LOOKING:
            return
        count = min(max(_OBSERVED, _YOUNG - earlier), len(rows))
        last = np.partition(rows.key, count - 1)[count - 1]  # keys are hashes
        picks = np.flatnonzero(rows.key <= last)
        sample = rows.take(picks[rows.key[picks].argsort()[:count]])
        self._renumber(self.inputs.look_at(sample, max(len(rows), busy * _LOOKING) / count))

    def _end_source(self) -> None:
        self._learn_waiting()
        for model in filter(None, (self.loan.model, self._conversions)):
            model.end_source()

    def _of_conversions(self) -> Model:
        if self._conversions is None:
            self._conversions = make_conversion_model(self._arm, self._conversion_rng)
        return self._conversions

    def _exposures(self, rows: Outcomes) -> Floats:
        # The Bayesian models wait for clicks still to come; the others' loss allows for them.
        return rows.exposure if self._arm.bayesian else rows.shown

    def _count(self, rows: Outcomes, sign: int) -> None:
        self.trained.impressions += sign * int(rows.shown.sum())
        self.trained.clicks += sign * int(rows.clicks.sum())
        self.trained.conversions += sign * int(rows.conversions.sum())

    def _renumber(self, moves: list[Ints] | None) -> None:
        if moves:
            self.loan.renumber(*moves)
            if self._conversions:
                self._conversions.renumber(*moves)

    def _update_pairs(self, rows: Outcomes, most: int, young: bool) -> None:
        inputs, rows = self.inputs, rows.take((rows.exposure >= 0) & (rows.clicks >= 0))
        picks, sample = inputs.sample_for_pairs(rows, most)
        if len(sample) and young:
            inputs.update_pairs(sample, partial(self._scout, rows, picks))
        elif len(sample):
            self.predict_soon(sample, lambda rates: inputs.update_pairs(sample, lambda: rates))

    def _scout(self, rows: Outcomes, picks: Ints) -> Floats:
        """A young model knows too little to explain anything, so a scout learns the rows first."""
        encoded, _ = self.inputs.rows.encode(rows, rows.exposure)
        # Clearing a table of the full size would take longer than learning so few rows.
        bits = min(self._arm.hash_bits, max(int(design.sizes(encoded).sum()).bit_length(), 14))
        small = {"replay_rows": 0, "hash_bits": bits}
        scout = Regression(self._arm.as_regression.model_copy(update=small))
        scout.partial_fit(encoded.in_order())
        return sigmoid(scout.held_out(encoded.take(picks)))


def predictor_of(snapshot: Snapshot) -> Callable[[Outcomes], Floats]:
    """As `Learner.predict`, for any version."""
    if not snapshot.version:
        return lambda rows: sigmoid(np.full(len(rows), START_LOGIT))
    model, encoder = model_of(snapshot), RowEncoder(Encoder(snapshot.encoder))
    return lambda rows: model.predict(encoder.encode(rows, rows.shown)[0])


def _file_lessons(
    batches: Iterable[Outcomes], encoder: RowEncoder, offset: float
) -> Iterator[Batch]:
    """Each batch's rows for the model of clicks, and any for the model of conversions."""
    for batch in filter(len, batches):
        clicks, sales = encoder.pack(batch, offset), _sales(batch)
        yield [clicks, encoder.pack(sales, 0)] if len(sales) else [clicks]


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
