"""One arm's pipeline. The trainer, `Bandit` and the simulator all run it.

                      +--> learner --> snapshot
                      +--> check, which tries each snapshot on recent traffic
events --> join --> Outcomes --> experiment stats, for the A/B test
                      +--> ad stats
                      +--> holdout, the random traffic that scores the serving model

The join is its `Feed`'s, which other arms may share. With several ranks, all call the learner's
`flush` before a snapshot or a checkpoint.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from adbandit.attribution import Join, Read
from adbandit.attribution.rebuilding import outcomes_since
from adbandit.attribution.window.parsing import LEAST_SKEW
from adbandit.core.config import Settings
from adbandit.core.events import OffersEvent, Offsets
from adbandit.core.forgetting import Forgotten
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored import checkpoint
from adbandit.core.stored.checkpoint import State
from adbandit.core.wire.schema import Trained
from adbandit.evaluation.ads.stats import AdStats
from adbandit.evaluation.check import Check, FailedCheck
from adbandit.evaluation.experiment.stats import ExperimentStats
from adbandit.evaluation.holdout import Holdout
from adbandit.evaluation.report.figures import Figures
from adbandit.model.snapshot import Snapshot
from adbandit.training import migration
from adbandit.training.alerts import Alerts
from adbandit.training.feed import Feed
from adbandit.training.learner import Learner, predictor_of
from adbandit.training.lineage import EVER, Lineage
from adbandit.training.view import View

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        arm: str,
        settings: Settings,
        folder: Path | None = None,
        seed: int | None = 0,
        clock: Callable[[], float] = time.time,
        process_group: ProcessGroup | None = None,
        outcomes: Path | None = None,
        beside: Iterable[str] = (),
    ) -> None:
        """Without a folder the click window is in memory. `outcomes` is the store's file.

        The arms `beside` it may come to share its feed.
        """
        self.arm, self._settings, self._clock = arm, settings, clock
        self._trainer = settings.trainer
        self.process_group = process_group or ProcessGroup()
        self.learner = Learner(arm, settings, seed, self.process_group)
        sources = {source for name in (arm, *beside) for source in settings.sources(name)}
        self.feed = Feed(self, settings, sources, folder, outcomes, clock)
        self.experiment_stats = ExperimentStats(arm, settings)
        self.ads = AdStats()
        self.holdout = Holdout(settings.arms[arm])
        self.check = Check(
            self.learner.predict,
            predictor_of,
            lambda times: self.join.heard(times),  # of the join that it has by then
            self.learner.predict_soon,
        )
        self._passed: Snapshot | None = None
        self._serving: Snapshot | None = None
        """The last version that the check has passed, and the last that was seen to serve."""
        self.lineage, self._alerts = Lineage(arm, settings), Alerts(arm)
        self.view = View(arm, settings, self.lineage.inherited)
        self._owed: State | None = None
        """What `amend` has yet to do for the weights that the learner was set to."""

    @property
    def join(self) -> Join:
        return self.feed.join

    @classmethod
    def restore(
        cls,
        data: bytes,
        arm: str,
        settings: Settings,
        folder: Path | None = None,
        process_group: ProcessGroup | None = None,
        outcomes: Path | None = None,
        beside: Iterable[str] = (),
    ) -> "Pipeline":
        """With any number of workers. Its feed must `rebuild` before it reads on."""
        pipeline = cls(
            arm, settings, folder, process_group=process_group, outcomes=outcomes, beside=beside
        )
        pipeline.load(migration.upgraded(checkpoint.load(data)))
        return pipeline

    def load(self, state: State) -> None:
        self.learner.restore(state["learner"])
        self.feed.restore(state)
        self.view.restore(state["view"], self.join.watermark.latest)
        self.experiment_stats.restore(state["ledger"])
        self.holdout.restore(state["holdout"])
        self.check.restore(state["check"])
        self.ads.restore(state["ads"])
        self.lineage.restore(state["lineage"])
        self._owed = state["owed"]

    def add(self, rows: Outcomes) -> None:
        """Of all arms, as the join yields them."""
        watermark, rows = self.join.watermark, self.view.judged(rows)
        self.experiment_stats.add(rows)
        rows = self.view.narrowed(rows)
        self.view.count(rows, watermark.now)
        self.ads.add(rows.take(rows.arm.equals(self.arm)), watermark.horizon)
        self.holdout.add(bounded := rows.capped(), watermark.now - self._trainer.click_window)
        self.check.add(bounded)
        for lesson in self.lineage.lessons(rows, self.join.retracted_since):
            self.learner.learn(lesson, watermark.now)
        if len(ranked := rows.time[(rows.retracted > 0) & rows.learnt]):
            self.lineage.note_retraction(float(ranked.min()))

    def add_offers(self, event: OffersEvent) -> None:
        if event.arm == self.arm:
            self.ads.offers.add(event, self._clock() + LEAST_SKEW)

    def end_batch(self) -> None:
        self._alerts.tell(self.join, self.learner)
        for stray in self.join.strays:
            self.experiment_stats.add_strays(*stray)

    def erase(self, forgotten: Forgotten) -> None:
        """Its part of `Feed.erase`."""
        self.learner.flush()
        self.learner.inputs.erase(forgotten)
        self.ads.erase(forgotten)
        for sample in self.check.samples.values():
            sample.erase(forgotten)

    def snapshot(self, version: int, created: float) -> Snapshot:
        horizon = self.ads.offers.horizon() if self._settings.arms[self.arm].looks_ahead else None
        snapshot = self.learner.snapshot(version, created)
        snapshot = replace(snapshot, learnt_until=self.join.stamp(), horizon=horizon)
        self.lineage.note_version(snapshot)
        return snapshot

    def propose(self, version: int, created: float) -> tuple[Snapshot, FailedCheck | None]:
        """A new version, and why it should not replace the serving one, if there is a reason."""
        self.amend()
        snapshot = self.snapshot(version, created)
        self._alerts.tell(self.join, self.learner)
        failed_check = self.judge(snapshot)
        # A merely worse model learns on, and may recover. One that has overflowed cannot.
        if failed_check and failed_check.cause == "non_finite":
            self._go_back(())
        self._passed = self._passed if failed_check else snapshot
        return snapshot, failed_check

    def judge(self, snapshot: Snapshot, rivals: Sequence[Snapshot] = ()) -> FailedCheck | None:
        """The learner must be at this snapshot. An imported one is tried against `rivals`."""
        if snapshot.overflowed():
            return FailedCheck("non_finite", "its weights have overflowed")
        self._note_serving()
        # Older traffic would go on favouring an old version after the world has changed.
        since = self.join.watermark.now - max(3600.0, 3 * self._trainer.publish_every)
        if rivals:
            return self.check.judge_import(rivals, since)
        return self.check.judge(snapshot, self.holdout.serving, since)

    def recover(self, versions: Iterable[Snapshot] = ()) -> bool:
        """If the learner has overflowed, go back to a sound version, and return True."""
        if overflowed := self.learner.snapshot(0, 0.0).overflowed():
            self._go_back(versions)
        return overflowed

    def roll_back(
        self, snapshot: Snapshot | None, imported: bool = False, known: Offsets | None = None
    ) -> None:
        """Go on from these weights, or from none. What was read since is not learnt again.

        Weights that were `imported` have learnt none of this arm's traffic. Those that have learnt
        the log up to the offsets `known` go on to learn the rest.
        """
        before, join = self.learner.trained, self.join
        self.learner.adopt(snapshot)
        self.check.forgive()
        since = snapshot.until if snapshot and not imported else EVER
        floor = self.lineage.rolled_back
        # Going forward to a version that was rolled back makes its lessons count again.
        self.lineage.lose(before, Trained() if imported else self.learner.trained)
        self._owed = {"since": since, "known": known, "floor": floor.model_dump()}
        join.published = max(join.published, since)
        if known is not None:
            assert snapshot is not None
            self.lineage.inherited_until = EVER
            self.lineage.note_version(snapshot)
            return
        self.lineage.undo(snapshot.version if snapshot else None, since, join.watermark.latest)
        if not imported:
            self.check.disown(since)

    def amend(self, read: Read | None = None) -> bool:
        """After a rollback, apply what was retracted since. Returns whether the model changed.

        It waits for `rebuild`; and where the log is to be learnt, for a call that can `read` it.
        """
        owed, lineage = self._owed, self.lineage
        if not owed or self.join.needs_rebuilding or (owed["known"] is not None and not read):
            return False
        before, rolled_back = self.learner.trained.model_copy(), lineage.rolled_back.model_copy()
        if read and owed["known"] is not None:
            self.learn_again(read, owed["known"])
        elif owed["since"] > EVER:
            for rows in self.join.store.retractions(self.arm, owed["since"]):
                for lesson in lineage.lessons(self.view.narrowed(self.view.judged(rows)), np.inf):
                    self.learner.learn(lesson, self.join.watermark.now)
        self._owed, lineage.rolled_back = None, rolled_back
        lineage.lose(before, self.learner.trained)
        for name, count in lineage.rolled_back:  # a version may know more than a lost checkpoint
            setattr(lineage.rolled_back, name, max(count, min(owed["floor"][name], 0)))
        return self.learner.trained != before

    def learn_again(self, read: Read, known: Offsets) -> None:
        """Teach the learner the log, from these offsets to where the join stands."""
        for rows, now in outcomes_since(self.join, known, read, self._clock()):
            self.learner.learn(self.lineage.still_wanted(self.view.narrowed(rows)), now)

    def start_from(self, snapshot: Snapshot) -> None:
        """Begin as another arm's model, which stands for other arms' traffic up to its date."""
        self.learner.adopt(snapshot)
        self.lineage.inherited_until = snapshot.until

    def figures(self) -> Figures:
        """All but the quality of the model, which takes longer."""
        join, fall = self.join, self.join.held.clicks.alarm
        return Figures(
            periods=self.experiment_stats.periods(),
            strays=self.experiment_stats.strays,
            silent_since=fall and (fall.silent_since or fall.start),
            click_share=fall.share if fall and not fall.silent_since else 0.0,
            unconfirmed=join.held.unconfirmed,
            skews={source: seconds for source, (seconds, _) in join.skews.items()},
            set_aside=int(self.view.set_aside[0]),
            rolled_back=max(self.lineage.rolled_back.impressions, 0),
            retracted_versions=self.lineage.retracted,
            log_lost=join.watermark.lost,
            conversions_silent_since=join.conversions.sales.silent_since(join.watermark.now),
            odd_vectors=self.learner.inputs.odd_vectors(),
            missing=self.learner.inputs.presence.missing(),
        )

    def state(self) -> State:
        self.recover()
        return {
            "learner": self.learner.state(),
            **self.feed.state(),
            "view": self.view.state(),
            "ledger": self.experiment_stats.state(),
            "holdout": self.holdout.state(),
            "check": self.check.state(),
            "ads": self.ads.state(),
            "lineage": self.lineage.state(),
            "owed": self._owed,
        }

    def checkpoint(self) -> bytes:
        """Weights, figures and offsets, to be stored in one write. Then `Feed.commit`."""
        return checkpoint.dump(self.state())

    def close(self) -> None:
        self.join.close()
        self.learner.loan.close()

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
        logger.error("arm %s: its weights have overflowed; it goes on from %s", self.arm, start)
        self.roll_back(sound)
