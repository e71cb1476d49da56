"""The publish check: a new version is held back only if it is clearly worse (docs/monitoring.md).

It is compared with a constant rate, and with a reference version. The reference is replaced only by
a version that has proved no worse, so a model cannot decay by steps that are each too small to see.
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.sample import ImpressionSample, LatePredictor, Predictor
from adbandit.model.snapshot import Snapshot

Cause: TypeAlias = Literal["non_finite", "miscalibrated", "worse"]

_SURE, _LIKELY, _PLAINLY = 3.5, 2.0, 1.0  # standard errors
_WORSE = 0.01  # of the rival's log loss
_ROUNDING = 1e-4  # of a rate; a snapshot has fewer digits than the learner
_MISCALIBRATED = 2.0  # times too many or too few clicks
_SIZES = {"random": 2000, "recent": 20_000}
_ALL_UP_TO, _ONE_IN = 512, 8  # of a batch's impressions are sampled
_SLOWER = 4  # once all of a sample is newer than the last version
_FEWEST, _USUALLY = 50, 1000  # rows that a version is tried on


class FailedCheck(NamedTuple):
    cause: Cause
    reason: str


class Contest:
    """Two predictions for the same impressions, oldest first.

    `arrived` is the share of an impression's clicks that can have come by now.
    """

    def __init__(self, rates: Floats, rival: Floats, clicks: Floats, arrived: Floats) -> None:
        new, old = (np.clip(one * arrived, 1e-9, 1 - 1e-9) for one in (rates, rival))
        losses = [-np.log(np.where(clicks > 0, one, 1 - one)) for one in (new, old)]
        excess, odds = losses[0] - losses[1], np.log(new / (1 - new) * (1 - old) / old)
        # With few clicks the observed spread is too small; the rival's own is the floor.
        variance = max(len(excess) * excess.var(), odds**2 @ (old * (1 - old)), 1e-12)
        self.errors = float(excess.sum() / np.sqrt(variance))
        """By how many standard errors it loses."""
        self._share = excess.sum() / losses[1].sum()
        # A bad version loses throughout. Around a change in the world, a good one loses in part.
        quarters = np.array_split(excess, 4)
        lost = [one.sum() > _PLAINLY * np.sqrt(len(one)) * one.std() for one in quarters]
        self._throughout = lost[-1] and sum(lost) > 2
        self._predicted, self._observed, self._count = new.sum(), clicks.sum(), len(clicks)

    def failed_check(self, rival: str, kind: str) -> FailedCheck | None:
        if not (self.errors > _SURE and self._share > _WORSE and self._throughout):
            return None
        where = f"{self._count:,} {kind} impressions"
        predicted = self._predicted
        seen = self._observed
        if not seen / _MISCALIBRATED <= predicted <= seen * _MISCALIBRATED:
            counts = f"it expects {predicted:,.0f} clicks on {where} that got {seen:,.0f}"
            return FailedCheck("miscalibrated", f"badly calibrated: {counts}")
        return FailedCheck("worse", f"log loss {self._share:.1%} above {rival}'s on {where}")


class Check:
    def __init__(
        self,
        learner: Predictor,
        predictor_of: Callable[[Snapshot], Predictor],
        arrived: Callable[[Floats], Floats],
        soon: LatePredictor | None = None,
    ) -> None:
        """`learner` predicts as the version that is to be checked does; `soon`, between checks."""
        self._soon = soon or (lambda rows, then: then(learner(rows)))
        self._learner, self._predictor_of, self._arrived = learner, predictor_of, arrived
        self.samples = {kind: ImpressionSample(size) for kind, size in _SIZES.items()}
        self.reference = Snapshot.untrained("blr")
        self._predictor: Predictor | None = None
        self._checks = self._trusted_at = self._passed_at = 0
        """Versions checked: by now, when the reference was set, and when one last passed."""

    def add(self, outcomes: Outcomes) -> None:
        """Before the learner has these."""
        new, recent = (outcomes.shown > 0) & outcomes.trusted, self.samples["recent"].rows
        for kind, own in (("random", outcomes.randomized), ("recent", outcomes.learnt)):
            sample, places = self.samples[kind], np.flatnonzero(new & own)
            if len(places):
                renewed = sample.is_renewed(self._checks)
                step = min(len(places) // _ALL_UP_TO + 1, _ONE_IN) * (_SLOWER if renewed else 1)
                rows = outcomes.take(places[outcomes.request[places] % step == 0])
                sample.add(rows, self._checks, self._soon if kind == "recent" else None)
            sample.follow(outcomes)
        if np.count_nonzero(outcomes.clicks < 0) > _WORSE * recent["clicks"].sum():
            self.forgive()

    def forgive(self) -> None:
        """The learner has been corrected, so its past predictions say nothing against it."""
        self.samples["recent"].rows["unseen"] = np.nan

    def disown(self, since: float) -> None:
        """A rollback has undone the traffic after this time, so no version need fit it."""
        for sample in self.samples.values():
            sample.drop_after(since)

    def trust(self, snapshot: Snapshot) -> None:
        """Make it the reference."""
        self.reference, self._predictor, self._trusted_at = snapshot, None, self._checks
        for sample in self.samples.values():
            sample.rows["reference"] = np.nan

    def judge(
        self, snapshot: Snapshot, serving: Snapshot | None, since: float
    ) -> FailedCheck | None:
        """On the traffic after `since`. A version that proves itself becomes the reference."""
        failed_check = None
        for kind, sample in self.samples.items():
            new = int(np.count_nonzero(sample.rows["checks"] == self._checks))
            places = np.flatnonzero(sample.rows["time"] >= since)[-max(new, _USUALLY) :]
            failed_check = failed_check or self._try(kind, places, serving)
        self._checks += 1
        return failed_check or self._review_learner(snapshot, serving, since)

    def judge_import(self, rivals: Iterable[Snapshot], since: float) -> FailedCheck | None:
        """It has learnt none of the traffic, so all of that is a fair test."""
        for rival in rivals:
            self.trust(rival)
            for kind, sample in self.samples.items():
                places = np.flatnonzero(sample.rows["time"] >= since)
                if found := self._try(kind, places, imported=True):
                    return found
        return None

    def state(self) -> State:
        return {kind: one.state() for kind, one in self.samples.items()} | {"checks": self._checks}

    def restore(self, state: State) -> None:
        for kind, sample in self.samples.items():
            sample.restore(state[kind])
        self._checks = state["checks"]
        self.trust(self.reference)

    def _try(
        self, kind: str, places: Ints, serving: Snapshot | None = None, imported: bool = False
    ) -> FailedCheck | None:
        if len(places) < _FEWEST:
            return None
        sample, found = self.samples[kind], None
        rates, labels = self._learner(sample.outcomes(places)), self._labels(sample.rows[places])
        if not np.isfinite(rates).all():
            return FailedCheck("non_finite", "it predicts non-finite click rates")
        contest = Contest(rates, self._reference_rates(sample, places), *labels)
        if self.reference.version:
            found = contest.failed_check(f"version {self.reference.version}", kind)
        # No model is to blame for random ads that it was never shown, unless it is an import.
        if not found and contest.errors > -_LIKELY and (kind == "recent" or imported):
            constant = np.full(len(places), (labels[0].sum() + 0.5) / (labels[1].sum() + 1))
            found = Contest(rates, constant, *labels).failed_check("a constant", kind)
        if found and serving:
            # To hold a version back must not leave a worse one serving.
            rival = self._predictor_of(serving)(sample.outcomes(places))
            return None if Contest(rates, rival, *labels).errors < 0 else found
        return found

    def _review_learner(
        self, snapshot: Snapshot, serving: Snapshot | None, since: float
    ) -> FailedCheck | None:
        """A version has learnt the recent rows, so they flatter it. Not so the learner before."""
        rows = (sample := self.samples["recent"]).rows
        newer = (rows["checks"] >= self._trusted_at) & ~np.isnan(rows["unseen"])
        places, errors = np.flatnonzero(newer & (rows["time"] >= since)), 0.0
        if self.reference.version and len(places) >= _FEWEST:
            rival = self._reference_rates(sample, places)
            contest = Contest(rows["unseen"][places], rival, *self._labels(rows[places]))
            failed_check = contest.failed_check(f"version {self.reference.version}", "unseen")
            if failed_check and (not serving or self._has_lost_to(serving, places)):
                return failed_check
            errors = contest.errors
        tested = newer.sum() >= _SIZES["recent"] / 2 or self.reference.created < since
        if errors < -_LIKELY or (tested and errors <= 0):
            self.trust(snapshot)
        self._passed_at = self._checks
        return None

    def _has_lost_to(self, serving: Snapshot, places: Ints) -> bool:
        """Whether the learner has done worse than this version, since the last one passed."""
        sample = self.samples["recent"]
        rows = sample.rows[places := places[sample.rows["checks"][places] >= self._passed_at]]
        if len(rows) < _FEWEST:
            return False
        rival = self._predictor_of(serving)(sample.outcomes(places))
        # If it learnt them all in one batch, it was still this version when it predicted them.
        if np.allclose(rows["unseen"], rival, rtol=_ROUNDING, atol=0):
            return False
        return Contest(rows["unseen"], rival, *self._labels(rows)).errors > _PLAINLY

    def _labels(self, rows: Array) -> tuple[Floats, Floats]:
        arrived = self._arrived(rows["time"])
        return rows["clicks"] * (arrived > 0), np.maximum(arrived, 1e-3)

    def _reference_rates(self, sample: ImpressionSample, places: Ints) -> Floats:
        rates: Floats = sample.rows["reference"]
        if len(missing := places[np.isnan(rates[places])]):
            self._predictor = self._predictor or self._predictor_of(self.reference)
            rates[missing] = self._predictor(sample.outcomes(missing))
        return rates[places]
