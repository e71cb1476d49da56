"""Random traffic, which no model learns: it scores the serving model and tries each new one."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeAlias

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.arrays import Floats
from adbandit.config import ArmSettings
from adbandit.evaluation.check import Objection, object_to
from adbandit.evaluation.quality import calibration_interval, quality
from adbandit.evaluation.scoring import score_logged
from adbandit.learning.join import Change, Impression
from adbandit.learning.state import State
from adbandit.learning.watch.packing import pack, unpack
from adbandit.ranking.scorer import Scorer
from adbandit.report.figures import RandomQuality
from adbandit.snapshot import Snapshot

_MOST_A_BATCH = 64  # scoring is slow beside learning, so a large random share is sampled
_LARGEST_BYTES = 16_384
_FEWEST_TRIED, _USUALLY_TRIED, _MOST_TRIED = 50, 500, 2000
_MOST_PENDING = _MOST_FINAL = 50_000
_Key: TypeAlias = tuple[str, str]


class _Case(msgspec.Struct, array_like=True):
    impression: Impression
    position: int
    clicked: bool
    serving: float | None
    """The serving model's prediction."""


class _Pending(msgspec.Struct, array_like=True):
    time: float
    clicked: bool
    predicted: float


class Trial:
    def __init__(self, arm: ArmSettings) -> None:
        self._arm = arm
        self._snapshot: Snapshot | None = None
        self._scorer: Scorer | None = None
        self._tried: tuple[Snapshot, Scorer, dict[_Key, float | None]] | None = None
        self._cases: dict[_Key, _Case] = {}
        self._pending: dict[_Key, _Pending] = {}
        self._final: Floats = np.zeros((0, 2), np.float32)
        """Rows of label and prediction."""
        self._quality: RandomQuality | None = None

    def serve(self, snapshot: Snapshot) -> None:
        """Rankers now serve this one."""
        tried, self._tried = self._tried, None
        self._snapshot = snapshot
        self._scorer, known = tried[1:] if tried and tried[0] is snapshot else (None, {})
        for key, case in self._cases.items():
            case.serving = known.get(key)

    def add(self, changes: Sequence[Change], horizon: float) -> None:
        """Labels are final for impressions from before `horizon`."""
        random = [change for change in changes if change.impression.randomized]
        shown = [change for change in random if change.shown]
        for change in shown[:: len(shown) // _MOST_A_BATCH + 1]:
            self._admit(change)
        for change in random:
            if change.clicked:
                if case := self._cases.get(key := _key(change.impression)):
                    case.clicked = True
                if pending := self._pending.get(key):
                    pending.clicked = True
        for key in list(islice(self._cases, max(len(self._cases) - _MOST_TRIED, 0))):
            del self._cases[key]
        self._finish(horizon)

    def judge(
        self, challenger: Snapshot, since: float, arrived: Callable[[Floats], Floats]
    ) -> Objection | None:
        """Compare it with the serving model on recent traffic, none of it from before `since`."""
        cases = [case for case in self._cases.values() if case.impression.time >= since]
        if self._snapshot is None or len(cases) < _FEWEST_TRIED:
            return None
        cases.sort(key=lambda case: case.impression.time)
        newer = sum(case.impression.time > self._snapshot.created for case in cases)
        cases = cases[-max(newer, _USUALLY_TRIED) :]
        scorer = Scorer(challenger, self._arm, self._scorer)
        predicted = [_predict(scorer, case) for case in cases]
        keys = [_key(case.impression) for case in cases]
        self._tried = challenger, scorer, dict(zip(keys, predicted, strict=True))
        return object_to(
            np.array(predicted),
            np.array([self._serving(case) for case in cases]),
            np.array([case.clicked for case in cases], float),
            arrived(np.array([case.impression.time for case in cases])),
        )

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
        cases, pending = list(self._cases.values()), list(self._pending.items())
        return {"cases": pack(cases), "pending": pack(pending), "final": self._final}

    def restore(self, state: State) -> None:
        self._cases = {_key(one.impression): one for one in unpack(state["cases"], list[_Case])}
        self._pending = dict(unpack(state["pending"], list[tuple[_Key, _Pending]]))
        self._final = state["final"]

    def _admit(self, change: Change) -> None:
        impression = change.impression
        if len(impression.context) + len(impression.ad.features) > _LARGEST_BYTES:
            return
        case = _Case(impression.detached(), change.position, False, None)
        try:
            predicted = self._serving(case)
        except ValidationError:
            return
        self._cases[_key(impression)] = case
        if self._snapshot and len(self._pending) < _MOST_PENDING:
            self._pending[_key(impression)] = _Pending(impression.time, False, predicted)

    def _serving(self, case: _Case) -> float:
        if case.serving is None:
            if self._scorer is None:
                snapshot = self._snapshot or Snapshot.untrained(self._arm.model)
                self._scorer = Scorer(snapshot, self._arm)
            case.serving = _predict(self._scorer, case)
        return case.serving

    def _finish(self, horizon: float) -> None:
        done = []
        for key, pending in self._pending.items():
            if pending.time >= horizon:
                break
            done.append(key)
        if done:
            rows = [(one.clicked, one.predicted) for one in map(self._pending.pop, done)]
            self._final = np.vstack([self._final, np.array(rows, np.float32)])[-_MOST_FINAL:]
            self._quality = None


def _key(impression: Impression) -> _Key:
    return impression.request_id, impression.ad.id


def _predict(scorer: Scorer, case: _Case) -> float:
    impression = case.impression
    return score_logged(scorer, impression.context, [impression.ad], case.position).ctr.item()
