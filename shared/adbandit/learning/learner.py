"""The learner: events in, snapshots and checkpoints out. It does no input or output of its own."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.arrays import Floats
from adbandit.config import ArmSettings, Settings
from adbandit.errors import ConfigError, FormatError
from adbandit.evaluation.scoring import read_features
from adbandit.events import Batch, Offsets, Record
from adbandit.features import Encoder, EncoderState, Example
from adbandit.learning import state
from adbandit.learning.background import Background
from adbandit.learning.join import Change, Join
from adbandit.learning.model import make_model
from adbandit.learning.rows import Row, Rows
from adbandit.learning.watch import Watch
from adbandit.schema import Features, Trained
from adbandit.snapshot import DeepWeights, Snapshot, WideWeights

_GATHERED = 4096  # rows wait for this many, or for a snapshot: tiny batches learn poorly
_MOST_BYTES = 8 * 2**20  # of the waiting rows' features


class Learner:
    """Trains one arm's model. The same calls give the same weights, with or without a restore."""

    def __init__(
        self,
        arm: str,
        settings: Settings,
        index: Path | None = None,
        seed: int | None = 0,
        threaded: bool = False,
    ):
        """`index` is the join's SQLite file; without one the click window is kept in memory.

        With `threaded` the network of `hybrid-bayes` learns in a second thread.
        """
        self._name, self._arm = arm, settings.arms[arm]
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._encoder = Encoder(EncoderState(categorical=sorted(settings.features.categorical)))
        self._beside = Background(threaded)
        self._model = make_model(self._arm, self._rng, settings.trainer.device, self._beside)
        self._join = Join(arm, settings, index)
        self._waiting: list[Row] = []
        self._waiting_bytes = 0
        self._features: dict[bytes, Features] = {}
        """Those of the waiting rows, by their JSON."""
        self._watch: Watch | None = None
        self._inherited_until = -1e12
        self.trained = Trained()
        self.rolled_back = self.rolled_back_clicks = 0
        """Impressions and clicks that were learnt, and then undone by `roll_back`."""
        self.unindexed: tuple[Offsets, Offsets] | None = None
        """After a restore: the range of the log to pass through `reindex` before going on."""

    @classmethod
    def restore(
        cls,
        checkpoint: bytes,
        arm: str,
        settings: Settings,
        index: Path | None = None,
        threaded: bool = False,
    ) -> "Learner":
        saved = state.load(checkpoint)
        learner = cls(arm, settings, index, threaded=threaded)
        try:
            learner._restore_model(saved)
            learner._join.restore(saved["join"])
            learner.trained = Trained.model_validate(saved["trained"])
            learner._restore_extras(saved)
        except BaseException:
            learner.close()
            raise
        learner.unindexed = learner._join.unindexed()
        return learner

    @property
    def offsets(self) -> Offsets:
        """Where to read next."""
        return dict(self._join.progress.end)

    @property
    def outcomes(self) -> Counter[str]:
        """What became of the feedback, by kind."""
        return self._join.outcomes

    def watch(self) -> Watch:
        """From the first call on, keep the arm's figures and wait out silences in the feedback."""
        self._watch = self._watch or Watch(self._name, self._settings, self._join)
        return self._watch

    def reindex(self, batches: Iterable[Batch]) -> None:
        self._join.reindex(batches)
        self.unindexed = None

    def consume(self, batch: Batch) -> list[tuple[Record, str]]:
        """Join and learn. Returns the malformed records, each with the reason."""
        changes, malformed = self._join.consume(batch)
        self._learn(self._watch.sift(changes) if self._watch else changes)
        return malformed

    def pause(self, seconds: float) -> None:
        """The log has been idle for this long, so a few non-clicks at its end are no outage."""
        self._learn(self._watch.pause(seconds) if self._watch else [])

    def flush(self) -> None:
        """Learn the rows that wait."""
        rows, self._waiting, self._features, self._waiting_bytes = self._waiting, [], {}, 0
        if rows:
            # The join gives late clicks in a run of their own, which would look like a trend.
            rows = [rows[i] for i in self._rng.permutation(len(rows))]
            self._model.learn(self._encode(rows, adapt=True), self._join.progress.now)

    def warm_start(
        self,
        examples: Callable[[], Iterable[Sequence[Example]]],
        epochs: int | None = None,
        negative_rate: float = 1.0,
    ) -> None:
        """Learn from final labels, of whose non-clicks only the share `negative_rate` was kept."""
        for epoch in range(epochs or 1):
            for chunk in examples():
                if rows := [_row(example, negative_rate) for example in chunk]:
                    self._model.learn_final(self._encode(rows, adapt=not epoch), epoch)
            self._model.settle(thoroughly=not epoch)

    def predict(self, examples: Sequence[Example]) -> Floats:
        """The click probability of each example, in its own position."""
        if not examples:
            return np.zeros(0)
        return self._model.predict(self._encode([_row(one, 1.0) for one in examples], adapt=False))

    def roll_back(self, snapshot: Snapshot | None) -> None:
        """Go on from these weights, or from none. What was read since is not read again."""
        before = self.trained
        self._adopt(snapshot)
        # Going forward to a version that was rolled back makes its lessons count again.
        self.rolled_back = max(self.rolled_back + before.impressions - self.trained.impressions, 0)
        self.rolled_back_clicks = max(
            self.rolled_back_clicks + before.clicks - self.trained.clicks, 0
        )

    def start_from(self, snapshot: Snapshot) -> None:
        """Begin as another arm's model, which stands for other arms' traffic up to its date."""
        self._adopt(snapshot)
        self._inherited_until = snapshot.created

    def snapshot(self, version: int, created: float, check: bool = True) -> Snapshot:
        self.flush()
        self._model.settle()
        wide, deep = self._model.export()
        encoder = self._encoder.state.model_copy(deep=True)
        wide = replace(
            wide, scales=wide.scales[: encoder.ad.fields, : encoder.context.fields].copy()
        )
        trained = self.trained.model_copy()
        snapshot = Snapshot(version, self._arm.model, created, encoder, wide, deep, trained)
        if check:
            snapshot.check()
        return snapshot

    def checkpoint(self) -> bytes:
        """Weights, optimiser and offsets, to be stored in one write."""
        self.flush()
        self._join.progress.expire()
        return state.dump(
            {
                "shape": _shape(self._arm),
                "encoder": self._encoder.dump(),
                "model": self._model.state(),
                "rng": self._rng.bit_generator.state,
                "join": self._join.state(),
                "trained": self.trained.model_dump(),
                "rolled_back": self.rolled_back,
                "rolled_back_clicks": self.rolled_back_clicks,
                "inherited_until": self._inherited_until,
                "unpublished": 0,  # unused, but format 1 has it, and older trainers read it
                "watch": self._watch and self._watch.state(),
            }
        )

    def committed(self) -> None:
        """The last checkpoint is durable, so what lies before its click window may go."""
        self._join.prune()

    def forget_old_impressions(self) -> None:
        """For a learner that never checkpoints."""
        self._join.progress.expire()
        self._join.prune()

    def close(self) -> None:
        self._beside.close()
        self._join.close()

    def _restore_model(self, saved: state.State) -> None:
        for key, value in _shape(self._arm).items():
            if saved["shape"].get(key, value) != value:
                raise ConfigError(
                    f"arms.{self._name}.{key} is {value!r}, but the arm has been trained with "
                    f"{saved['shape'][key]!r}; set it back, or give the new model a new arm"
                )
        try:
            self._encoder = Encoder.load(saved["encoder"], self._encoder.state.categorical)
            self._model.restore(saved["model"])
            self._rng.bit_generator.state = saved["rng"]
        except (KeyError, ValueError, RuntimeError) as error:
            raise FormatError(f"the checkpoint is incomplete: {error!r}") from None

    def _restore_extras(self, saved: state.State) -> None:
        self.rolled_back = saved["rolled_back"]
        self.rolled_back_clicks = saved.get("rolled_back_clicks", 0)
        self._inherited_until = saved["inherited_until"]
        if saved["watch"]:
            self.watch().restore(saved["watch"])

    def _adopt(self, snapshot: Snapshot | None) -> None:
        model = make_model(self._arm, self._rng, self._settings.trainer.device, self._beside)
        encoder = EncoderState()
        if snapshot:
            wanted = _outline(self._arm.model, *model.export())
            if (found := _outline(snapshot.model, snapshot.wide, snapshot.deep)) != wanted:
                raise ConfigError(f"arm {self._name} is {wanted}, and cannot start from {found}")
            model.adopt(snapshot.wide, snapshot.deep)
            encoder = snapshot.encoder.model_copy(deep=True)
        encoder.categorical = sorted({*encoder.categorical, *self._settings.features.categorical})
        self._model, self._encoder, self._waiting = model, Encoder(encoder), []
        self.trained = snapshot.trained.model_copy() if snapshot else Trained()

    def _learn(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.learnt:
                self._take(change)
                if self._waiting_bytes > _MOST_BYTES:
                    self.flush()
        if len(self._waiting) >= _GATHERED:
            self.flush()

    def _take(self, change: Change) -> None:
        impression = change.impression
        if impression.time <= self._inherited_until and impression.arm != self._name:
            return
        # The Bayesian models wait for clicks still to come; the others' loss allows for them.
        exposure = change.released if self._arm.bayesian else change.shown
        if exposure or change.clicked:
            try:
                context = self._read(impression.context)
                ad = self._read(impression.ad.features)
            except ValidationError:
                self.outcomes["malformed"] += 1
                return
            row = Row(context, impression.ad.id, ad, change.position, exposure, change.clicked)
            self._waiting.append(row)
            self._waiting_bytes += len(impression.context) + len(impression.ad.features)
        self.trained.impressions += change.shown
        self.trained.clicks += change.clicked

    def _read(self, raw: msgspec.Raw) -> Features:
        if (features := self._features.get(data := bytes(raw))) is None:
            features = self._features[data] = read_features(raw)
        return features

    def _encode(self, rows: Sequence[Row], adapt: bool) -> Rows:
        if adapt:
            self._encoder.contexts.adapt(row.context for row in rows)
            self._encoder.ads.adapt(row.ad for row in rows)
        return Rows.encode(self._encoder, rows)


def _row(example: Example, negative_rate: float) -> Row:
    offset = -math.log(negative_rate)  # dropping non-clicks multiplies the odds by 1 / rate
    context, ad_id, ad, click, position = example
    return Row(context, ad_id, ad, position, 1.0, click, offset)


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
