"""Random traffic, which no model learns: it scores the serving model and tries each new one."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice, takewhile

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.arrays import Floats
from adbandit.checkpoint import State
from adbandit.config import ArmSettings
from adbandit.evaluation.check import Objection, object_to
from adbandit.evaluation.quality import calibration_interval, quality
from adbandit.evaluation.scoring import logged_ads
from adbandit.events import LoggedCandidate
from adbandit.outcomes import Outcomes
from adbandit.ranking.scorer import Scorer
from adbandit.report.figures import RandomQuality
from adbandit.request import read_features
from adbandit.snapshot import Snapshot
from adbandit.withheld import Withheld

_MOST_A_BATCH = 64  # scoring is slow beside learning, so a large random share is sampled
_LARGEST_BYTES = 16_384
_FEWEST_TRIED, _USUALLY_TRIED, _MOST_TRIED = 50, 500, 2000
_MOST_PENDING = _MOST_FINAL = 50_000


class Case(msgspec.Struct, array_like=True):
    """A recent impression, to try new versions on."""

    time: float
    context: bytes
    ad_id: str
    ad: bytes
    position: int
    clicked: bool = False
    serving: float | None = None
    """The serving model's prediction."""

    def predicted_by(self, scorer: Scorer) -> float:
        ad = LoggedCandidate(self.ad_id, 1.0, msgspec.Raw(self.ad))
        context = read_features(self.context)
        return scorer.score(context, logged_ads([ad]), False, self.position).ctr.item()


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
        self._tried: tuple[Snapshot, Scorer, dict[int, float]] | None = None
        self._cases: dict[int, Case] = {}
        self._pending: dict[int, Pending] = {}
        self._final: Floats = np.zeros((0, 2), np.float32)
        """Rows of label and prediction."""
        self._quality: RandomQuality | None = None

    def serve(self, snapshot: Snapshot) -> None:
        """Rankers now serve this one."""
        tried, self._tried, self.serving = self._tried, None, snapshot
        self._scorer, known = tried[1:] if tried and tried[0] is snapshot else (None, {})
        for key, case in self._cases.items():
            case.serving = known.get(key)

    def add(self, outcomes: Outcomes, withheld: Withheld, horizon: float) -> None:
        """Labels are final for impressions from before `horizon`."""
        rows = outcomes.take(outcomes.randomized & outcomes.trusted)
        shown = np.flatnonzero(rows.shown > 0)
        new = withheld.fetch(rows.take(shown[:: len(shown) // _MOST_A_BATCH + 1]))
        for i in range(len(new)):
            features = new.context[i], new.ad_id[i], new.ad[i]
            self._admit(new.key.item(i), Case(new.time.item(i), *features, new.position.item(i)))
        for key in rows.key[rows.clicks > 0].tolist():
            if case := self._cases.get(key):
                case.clicked = True
            if pending := self._pending.get(key):
                pending.clicked = True
        for key in outcomes.key[outcomes.ranked < 0].tolist():
            self._cases.pop(key, None)
            self._pending.pop(key, None)
        for key in list(islice(self._cases, max(len(self._cases) - _MOST_TRIED, 0))):
            del self._cases[key]
        self._finish(horizon)

    def judge(
        self, challenger: Snapshot, since: float, arrived: Callable[[Floats], Floats]
    ) -> Objection | None:
        """Compare it with the serving model on recent traffic, none of it from before `since`."""
        keys = [key for key, case in self._cases.items() if case.time >= since]
        if self.serving is None or len(keys) < _FEWEST_TRIED:
            return None
        keys.sort(key=lambda key: self._cases[key].time)
        newer = sum(self._cases[key].time > self.serving.created for key in keys)
        cases = {key: self._cases[key] for key in keys[-max(newer, _USUALLY_TRIED) :]}
        scorer = Scorer(challenger, self._arm, self._scorer)
        predicted = {key: case.predicted_by(scorer) for key, case in cases.items()}
        self._tried = challenger, scorer, predicted
        return object_to(
            np.array(list(predicted.values())),
            np.array([self._served(case) for case in cases.values()]),
            np.array([case.clicked for case in cases.values()], float),
            arrived(np.array([case.time for case in cases.values()])),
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
        packed = msgspec.msgpack.encode((self._cases, self._pending))
        return {"open": np.frombuffer(packed, np.uint8), "final": self._final}

    def restore(self, state: State) -> None:
        kind = tuple[dict[int, Case], dict[int, Pending]]
        self._cases, self._pending = msgspec.msgpack.decode(state["open"].tobytes(), type=kind)
        self._final = state["final"]

    def _admit(self, key: int, case: Case) -> None:
        if len(case.context) + len(case.ad) > _LARGEST_BYTES:
            return
        with suppress(ValidationError):
            predicted = self._served(case)
            self._cases[key] = case
            if self.serving and len(self._pending) < _MOST_PENDING:
                self._pending[key] = Pending(case.time, False, predicted)

    def _served(self, case: Case) -> float:
        if case.serving is None:
            if self._scorer is None:
                snapshot = self.serving or Snapshot.untrained(self._arm.model)
                self._scorer = Scorer(snapshot, self._arm)
            case.serving = case.predicted_by(self._scorer)
        return case.serving

    def _finish(self, horizon: float) -> None:
        if done := list(takewhile(lambda key: self._pending[key].time < horizon, self._pending)):
            rows = [(one.clicked, one.predicted) for one in map(self._pending.pop, done)]
            self._final = np.vstack([self._final, np.array(rows, np.float32)])[-_MOST_FINAL:]
            self._quality = None
