"""One arm's pipeline. The trainer, `Bandit` and the simulator all run it.

                      +--> learner --> snapshot
                      +--> check, which tries each snapshot on recent traffic
events --> join --> Outcomes --> ledger, the A/B figures
                      +--> ads, the figures of each
                      +--> holdout, the random traffic that scores the serving model
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from adbandit import checkpoint, migration
from adbandit.config import Settings
from adbandit.evaluation.ad_book import AdBook
from adbandit.evaluation.check import Check, Objection
from adbandit.evaluation.holdout import Holdout
from adbandit.evaluation.ledger import Ledger
from adbandit.events import Batch, Record
from adbandit.joining import Join
from adbandit.learning import Learner, predictor_of
from adbandit.outcomes import Outcomes
from adbandit.report import wording
from adbandit.report.figures import Figures
from adbandit.schema import Trained
from adbandit.snapshot import Snapshot
from adbandit.team import Team
from adbandit.withheld import Withheld

logger = logging.getLogger(__name__)
_UNDONE = {"shown": "impressions", "clicks": "clicks", "conversions": "conversions"}
_UNDONE |= {"exposure": "", "trials": ""}
"""The counts that are learnt, and their totals in `Trained`."""


class Pipeline:
    def __init__(
        self,
        arm: str,
        settings: Settings,
        folder: Path | None = None,
        seed: int | None = 0,
        clock: Callable[[], float] = time.time,
        team: Team | None = None,
    ) -> None:
        """Without a folder the click window is kept in memory."""
        self._arm, self._settings, self._clock = arm, settings, clock
        self._trainer = settings.trainer
        self.withheld = Withheld(team or Team())
        self.join = Join(settings, settings.sources(arm), folder, self.withheld)
        self.learner = Learner(arm, settings, seed, self.withheld)
        self.ledger = Ledger(arm, settings)
        self.ads = AdBook()
        self.holdout = Holdout(settings.arms[arm])
        self.check = Check(self.learner.predict, predictor_of, self.join.arrived)
        self._passed: Snapshot | None = None
        self._serving: Snapshot | None = None
        """The last version that the check has passed, and the last that was seen to serve."""
        self.rolled_back = Trained()
        """What was learnt, and then undone by `roll_back`."""
        self._inherited_until, source = -1e12, settings.arms[arm].start_from or arm
        self._inherited = settings.sources(source) if source in settings.arms else [source]
        """The arms whose traffic the model that this began as had learnt."""
        self._undone: list[list[float]] = []
        """The times of the traffic that each rollback undid."""
        self._troubles: dict[str, str] = {}
        self._lost_retractions = 0

    @classmethod
    def restore(
        cls,
        data: bytes,
        arm: str,
        settings: Settings,
        folder: Path | None = None,
        team: Team | None = None,
    ) -> "Pipeline":
        """With any number of workers. Its join must be rebuilt before it reads on."""
        state = migration.upgraded(checkpoint.load(data))
        pipeline = cls(arm, settings, folder, team=team)
        pipeline.learner.restore(state["learner"])
        pipeline.join.restore(state["join"])
        if state["ledger"]:
            pipeline.ledger.restore(state["ledger"])
            pipeline.holdout.restore(state["holdout"])
            pipeline.check.restore(state["check"])
        pipeline.ads.restore(state.get("ads"))
        pipeline.rolled_back = Trained.model_validate(state["rolled_back"])
        pipeline._inherited_until = state["inherited_until"]
        pipeline._undone = state.get("undone", [])
        return pipeline

    def consume(self, batch: Batch) -> list[tuple[Record, str]]:
        """Returns the malformed records, each with the reason."""
        self._add(self.join.consume(batch, self._clock()))
        self._tell_of_troubles()
        return self.join.rejects

    def pause(self, seconds: float) -> None:
        """The log has been idle for this long."""
        self._add(self.join.pause(seconds))

    def propose(self, version: int, created: float) -> tuple[Snapshot, Objection | None]:
        """A new version, and why it should not replace the serving one, if there is a reason."""
        snapshot = self.learner.snapshot(version, created)
        self._tell_of_troubles()
        objection = self.judge(snapshot)
        # A merely worse model learns on, and may recover. One that has overflowed cannot.
        if objection and objection.cause == "non_finite":
            self._go_back(())
        self._passed = self._passed if objection else snapshot
        return snapshot, objection

    def judge(self, snapshot: Snapshot, rivals: Sequence[Snapshot] = ()) -> Objection | None:
        """The learner must be at this snapshot. An imported one is tried against `rivals`."""
        if snapshot.overflowed():
            return Objection("non_finite", "its weights have overflowed")
        self._note_serving()
        # Older traffic would go on favouring an old version after the world has changed.
        since = self.join.clock.now - max(3600.0, 3 * self._trainer.publish_every)
        if rivals:
            return self.check.judge_import(rivals, since)
        return self.check.judge(snapshot, self.holdout.serving, since)

    def recover(self, versions: Iterable[Snapshot] = ()) -> bool:
        """If the learner has overflowed, go back to a sound version, and return True."""
        if overflowed := self.learner.snapshot(0, 0.0).overflowed():
            self._go_back(versions)
        return overflowed

    def roll_back(self, snapshot: Snapshot | None, imported: bool = False) -> None:
        """Go on from these weights, or from none. What was read since is not read again.

        Weights that were `imported` have learnt none of this arm's traffic.
        """
        before = self.learner.trained
        self.learner.adopt(snapshot)
        self.check.forgive()
        since, now = (
            snapshot.created if snapshot and not imported else -1e12,
            self.join.clock.latest,
        )
        if not imported:
            self.check.disown(since)
        self._undone = [*(span for span in self._undone if span[1] <= since), [since, now]][-16:]
        # Going forward to a version that was rolled back makes its lessons count again.
        after = Trained() if imported else self.learner.trained
        counts = zip(self.rolled_back, before, after, strict=True)
        self.rolled_back = Trained(
            **{n: max(a + b - c, min(a, 0)) for (n, a), (_, b), (_, c) in counts}
        )

    def start_from(self, snapshot: Snapshot) -> None:
        """Begin as another arm's model, which stands for other arms' traffic up to its date."""
        self.learner.adopt(snapshot)
        self._inherited_until = snapshot.created

    def figures(self) -> Figures:
        """All but the quality of the model, which takes longer."""
        join = self.join
        return Figures(
            periods=self.ledger.periods(),
            silent_since=join.outage.since,
            unconfirmed=join.unconfirmed.silent,
            skews={source: seconds for source, (seconds, _) in join.skews.items()},
            set_aside=int((join.outage.set_aside() + join.unconfirmed.set_aside())[0]),
            rolled_back=max(self.rolled_back.impressions, 0),
            conversions_silent_since=join.conversions.silent_since,
            odd_vectors=self.learner.inputs.odd_vectors(),
            missing=self.learner.inputs.presence.missing(),
            retracted=join.tally["retraction"],
            unmatched=join.unmatched(),
        )

    def checkpoint(self) -> bytes:
        """Weights, figures and offsets, to be stored in one write."""
        self.recover()
        self._count_malformed()
        return checkpoint.dump(
            {
                "learner": self.learner.state(),
                "join": self.join.state(),
                "ledger": self.ledger.state(),
                "holdout": self.holdout.state(),
                "check": self.check.state(),
                "ads": self.ads.state(),
                "rolled_back": self.rolled_back.model_dump(),
                "inherited_until": self._inherited_until,
                "undone": self._undone,
            }
        )

    def close(self) -> None:
        for part in (self.join, self.learner, self.withheld):
            part.close()

    def _add(self, batches: Iterable[Outcomes]) -> None:
        for rows in batches:
            now = self.join.clock.now
            self.ledger.add(rows)
            own = rows.take(rows.arm == self._arm)
            self.ads.add(own, self.withheld, self._settings, self.join.clock.horizon)
            self.holdout.add(
                bounded := rows.bounded(), self.withheld, now - self._trainer.click_window
            )
            self.check.add(bounded, self.withheld)
            known = rows.time <= self._inherited_until
            known[known] = rows.arm[known] != self._arm
            taught = rows.take(rows.learnt & rows.trusted & ~known)
            self.learner.learn(self._not_undone(taught), now)
            if known.any() and self.join.retracted_since > self._inherited_until:
                self.learner.learn(self._retracted_since_inheriting(rows.take(known)), now)
        self._count_malformed()

    def _note_serving(self) -> None:
        """A version that serves without having passed the check was an operator's choice."""
        serving = self.holdout.serving
        if serving and serving is not self._serving:
            self._serving = serving
            if serving is not self._passed and not serving.overflowed():
                self.check.trust(serving)

    def _go_back(self, versions: Iterable[Snapshot]) -> None:
        known = chain([self.holdout.serving, self.check.reference], versions)
        sound = next((one for one in known if one and one.version and not one.overflowed()), None)
        start = f"version {sound.version}" if sound else "nothing"
        logger.error("arm %s: its weights have overflowed; it goes on from %s", self._arm, start)
        self.roll_back(sound)

    def _retracted_since_inheriting(self, rows: Outcomes) -> Outcomes:
        theirs = np.isin(rows.arm, self._inherited) & rows.trusted & ~rows.randomized
        rows = rows.take(theirs & (rows.shown < 0))
        return replace(rows, exposure=rows.shown)

    def _not_undone(self, rows: Outcomes) -> Outcomes:
        """What a rollback has taken back, a retraction must not take back again."""
        if not self._undone:
            return rows
        times = np.array([rows.time, rows.heard])
        ranked, heard = np.any([(a < times) & (times <= b) for a, b in self._undone], axis=0)
        retracted, left = (rows.shown < 0) | (rows.conversions < 0) | (rows.trials < 0), {}
        for name, total in _UNDONE.items():
            undone = retracted & (ranked if name in ("shown", "exposure") else heard)
            left[name] = (counts := getattr(rows, name)) * ~undone
            if total:
                vars(self.rolled_back)[total] += int(counts[undone].sum())
        return replace(rows, **left)

    def _count_malformed(self) -> None:
        self.join.tally += Counter(malformed=self.learner.malformed)
        self.learner.malformed = 0

    def _tell_of_troubles(self) -> None:
        join = self.join
        troubles = {name: wording.skew(name, ahead) for name, (ahead, _) in join.skews.items()}
        if join.outage.since is not None:
            troubles["clicks"] = "no clicks arrive; traffic is set aside"
        if join.unconfirmed.silent:
            troubles["impression events"] = wording.UNCONFIRMED
        if join.conversions.silent_since is not None:
            troubles["conversions"] = "no conversions arrive; clicks are not learnt as failures"
        for name, count in self.learner.inputs.odd_vectors().items():
            troubles[f"vectors {name!r} of the usual length"] = wording.odd_vector(name, count)
        for lack in self.learner.inputs.presence.missing():
            troubles[f"values of {lack.name!r}"] = wording.missing(lack)
        if (lost := join.unmatched()["retract"]) > self._lost_retractions:
            logger.warning("arm %s: %s", self._arm, wording.too_old(lost, self._trainer))
        self._lost_retractions = lost
        for name in troubles.keys() - self._troubles.keys():
            logger.warning("arm %s: %s", self._arm, troubles[name])
        for name in self._troubles.keys() - troubles.keys() - {"ranker", "feedback"}:
            logger.warning("arm %s: %s arrive again", self._arm, name)
        self._troubles = troubles
