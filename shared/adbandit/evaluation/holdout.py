"""Scoring the serving model on the random share of traffic, which no model learns."""

from contextlib import suppress
from itertools import takewhile

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.events import LoggedCandidate
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.core.wire.features import read_features
from adbandit.evaluation.quality import calibration_interval, quality
from adbandit.evaluation.report.figures import RandomQuality
from adbandit.evaluation.scoring import logged_ads
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.scorer import Scorer

_MOST_A_BATCH = 64  # scoring is slow beside learning, so a large random share is sampled
_LARGEST_BYTES = 16_384
_MOST_PENDING = _MOST_FINAL = 50_000


class Pending(msgspec.Struct, array_like=True):
    """A prediction whose click window is open."""

    time: float
    clicked: bool
    predicted: float


class Holdout:
    def __init__(self, arm: ArmSettings) -> None:
        self._arm = arm
        self.serving: Snapshot | None = None
        self._scorer: Scorer | None = None
        self._pending: dict[int, Pending] = {}
        self._final: Floats = np.zeros((0, 2), np.float32)
        """Rows of label and prediction."""
        self._quality: RandomQuality | None = None

    def serve(self, snapshot: Snapshot) -> None:
        """Rankers now serve this one."""
        self.serving, self._scorer = snapshot, None

    def add(self, outcomes: Outcomes, horizon: float) -> None:
        """Labels are final for impressions from before `horizon`."""
        rows = outcomes.take(outcomes.randomized & outcomes.trusted)
        shown = np.flatnonzero(rows.shown > 0)
        new = rows.take(shown[:: len(shown) // _MOST_A_BATCH + 1])
        for i in range(len(new)):
            self._admit(new, i)
        for key in rows.key[rows.clicks > 0].tolist():
            if pending := self._pending.get(key):
                pending.clicked = True
        for key in outcomes.key[outcomes.ranked < 0].tolist():
            self._pending.pop(key, None)
        self._finish(horizon)

    def quality(self) -> RandomQuality:
        if self._quality is None:
            labels, predicted = self._final.T
            found = quality(labels, predicted)._asdict() if len(labels) else {}
            counts = {"impressions": len(labels), "clicks": int(labels.sum())}
            if calibration := found.get("calibration"):
                bounds = calibration_interval(calibration, counts["clicks"])
                found["calibration_low"], found["calibration_high"] = bounds
            self._quality = RandomQuality.model_validate(found | counts)
        return self._quality

    def state(self) -> State:
        packed = msgspec.msgpack.encode(self._pending)
        return {"pending": np.frombuffer(packed, np.uint8), "final": self._final}

    def restore(self, state: State) -> None:
        self._pending = msgspec.msgpack.decode(state["pending"].tobytes(), type=dict[int, Pending])
        self._final = state["final"]

    def _admit(self, rows: Outcomes, i: int) -> None:
        small = len(rows.context[i]) + len(rows.ad[i]) <= _LARGEST_BYTES
        if self.serving and small and len(self._pending) < _MOST_PENDING:
            self._scorer = self._scorer or Scorer(self.serving, self._arm)
            ads = logged_ads([LoggedCandidate(rows.ad_id[i], 1.0, msgspec.Raw(rows.ad[i]))])
            with suppress(ValidationError):
                context = read_features(rows.context[i])
                ctr = self._scorer.score(context, ads, False, rows.position.item(i)).ctr
                self._pending[rows.key.item(i)] = Pending(rows.time.item(i), False, ctr.item())

    def _finish(self, horizon: float) -> None:
        if done := list(takewhile(lambda key: self._pending[key].time < horizon, self._pending)):
            rows = [(one.clicked, one.predicted) for one in map(self._pending.pop, done)]
            self._final = np.vstack([self._final, np.array(rows, np.float32)])[-_MOST_FINAL:]
            self._quality = None
