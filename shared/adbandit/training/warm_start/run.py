"""Training on click files: learn all but the holdout, score the holdout, then learn that too."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.config import Settings
from adbandit.core.config.text import fold
from adbandit.core.errors import ConfigError
from adbandit.core.outcomes import Outcomes
from adbandit.datasets.log import ClickLog
from adbandit.datasets.table import Progress
from adbandit.datasets.times import as_seconds
from adbandit.evaluation.quality import Quality, Tally, calibration_interval
from adbandit.evaluation.report import wording
from adbandit.training.pipeline import Pipeline
from adbandit.training.warm_start.baseline import Baseline, lacks_unclicked_rows
from adbandit.training.warm_start.fingerprints import Fingerprints

_CLICKS_TO_JUDGE, _LAST_ROWS = 100, 50_000
_LEAST_TO_DEAL = 300_000  # rows; with fewer the first worker is as quick alone, in even batches
_ONLY_CLICKED = (
    "every row has a click, as in a report of search terms. It leaves out what nobody clicked, so "
    "its rates are too high; use a report by ad or keyword, which has all impressions"
)
_OTHER_CAUSES = (
    "Check the columns' roles and the order of the rows. If the last rows are unlike the rest, "
    "give a smaller --holdout; if the arm's model is of other traffic, add --fresh"
)


@dataclass(frozen=True)
class TrainingPlan:
    holdout: float = 0.2
    epochs: int | None = None
    negative_rate: float = 1.0
    whole: bool = True
    """The holdout is learnt too, once it has been scored."""

    def __post_init__(self) -> None:
        if not 0 <= self.holdout < 1:
            raise ConfigError(
                f"--holdout is a share from 0 to below 1, such as 0.2, not {self.holdout:g}"
            )
        if not 0 < self.negative_rate <= 1:
            raise ConfigError(
                f"--negative-rate is above 0 and at most 1, not {self.negative_rate:g}"
            )
        if self.epochs is not None and self.epochs < 1:
            raise ConfigError(f"--epochs is at least 1, not {self.epochs}")


def check_log(log: ClickLog, settings: Settings, warn: Callable[[str], None]) -> None:
    if log.clicks in (0, log.rows):
        warn(f"{'every' if log.clicks else 'no'} row is a click; is the label right?")
    if _only_clicked(log):
        warn(_ONLY_CLICKED)
    for side in ("context", "ad feature"):
        if (count := sum(told.role == side for told in log.roles)) > settings.limits.features:
            warn(f"{count} {side} columns, but limits.features lets a request send fewer")
    for told in log.roles:
        if told.role == "context" and fold(told.column) == "user_id":
            warn(
                f"column {told.column!r} is a feature here, and a request's own user_id is none: "
                f"send it in `context` too, or add --ignore {told.column}"
            )


def _only_clicked(log: ClickLog) -> bool:
    return log.clicks >= log.length and lacks_unclicked_rows(
        log.column("shown"), log.column("clicks")
    )


def learn_log(
    pipeline: Pipeline,
    log: ClickLog,
    plan: TrainingPlan,
    warn: Callable[[str], None],
    progress: Progress,
    on_fault: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Returns the counts, and the holdout's figures.

    `on_fault`, or else `warn`, is told of a model that is clearly worse than a constant. All the
    workers that have opened the log call this together, and get the same answer.
    """
    learner = pipeline.learner
    prints, known = cache(partial(Fingerprints, log)), log.process_group.broadcast(learner.files)
    new = prints().new_rows(known) if len(known) else np.ones(log.length, bool)
    work, skipped = _Work(pipeline, log, new, plan, progress), log.length - int(new.sum())
    if skipped:
        warn(
            f"{skipped:,} of the {log.length:,} rows are skipped, as the model has learnt them "
            "before; --fresh starts from nothing"
        )
    if new.any():
        sample = log.sample()
        if not log.process_group.rank:  # the others are given its encoder
            learner.survey(sample, log.categorical)
            pipeline.ads.remember(sample.take(np.random.default_rng(0).permutation(len(sample))))
    for name, count in learner.inputs.odd_vectors().items():
        warn(wording.odd_vector(name, count))
    work.learn(0, work.split)
    figures, held, clicks, fault = work.score()
    if plan.whole:
        work.learn(work.split, log.length)
        learner.files = prints().added_to(learner.files)
    if new.any() and (fault := fault or work.last_fault(bool(held))):
        cause = f"Here {_ONLY_CLICKED}" if _only_clicked(log) else _OTHER_CAUSES
        (on_fault or warn)(f"the model is clearly worse than a constant: {fault}. {cause}")
    if held and clicks < _CLICKS_TO_JUDGE:
        warn(f"the holdout has only {clicks} clicks, so its figures are mostly noise")
    bounds = figures.calibration and calibration_interval(figures.calibration, clicks)
    return {
        "rows": log.rows,
        "clicks": log.clicks,
        "conversions": log.conversions,
        "skipped": skipped,
        "holdout_rows": held,
        **figures._asdict(),
        "calibration_low": bounds[0] if bounds else None,
        "calibration_high": bounds[1] if bounds else None,
    }


class _Work:
    """All passes over the rows, under one progress bar."""

    def __init__(
        self,
        pipeline: Pipeline,
        log: ClickLog,
        new: Array,
        plan: TrainingPlan,
        progress: Progress,
    ) -> None:
        """It passes over the rows that are not `new`."""
        self._learner, self._log, self._plan, self._progress = pipeline.learner, log, plan, progress
        self._new, places = new, np.append(np.flatnonzero(new), log.length)
        count, self._long = len(places) - 1, log.length > _LEAST_TO_DEAL
        self.split = int(places[min(max(count - round(count * plan.holdout), 1), count)])
        learnt = np.count_nonzero(new if plan.whole else new[: self.split])
        self._done, self._total = 0, max(int(learnt) * (plan.epochs or 1), 1)

    def learn(self, start: int, stop: int) -> None:
        log, plan, wanted = self._log, self._plan, np.zeros_like(self._new)
        wanted[start:stop] = self._new[start:stop]
        if not wanted.any():
            return
        # The first worker takes a batch from each of the others in turn, so with a whole part in
        # each batch, the rows reach it in their order.
        others = range(1, log.process_group.size) if self._long else ()
        log.parts.deal(wanted, others or [0])
        batches = partial(self._read, start, stop)
        self._learner.warm_start(
            batches, log.length, plan.epochs, plan.negative_rate, self._advance
        )

    def score(self) -> tuple[Quality, int, int, str | None]:
        """With the impressions and the clicks that the figures rest on, and the model's fault."""
        tally, baseline = Tally(), self._baseline(self.split)
        if self.split < self._log.length:
            self._learner.share()
        clicks, exposure, shown, predicted = self._scored(self._read(self.split, self._log.length))
        baseline.add(clicks, exposure, predicted)
        tally.add(1, predicted, clicks)
        # A non-click that was kept stands for those that were not.
        tally.add(0, predicted, (exposure - clicks) / self._plan.negative_rate)
        fault = (fault := baseline.fault()) and f"on the holdout {fault}"
        return tally.quality(), int(shown.sum()), int(clicks.sum()), fault

    def last_fault(self, held: bool) -> str | None:
        """Of the finished model, where a holdout is absent or could pass by luck."""
        log, only_clicked = self._log, _only_clicked(self._log)
        if held and not only_clicked:
            return None
        self._learner.share()
        baseline = self._baseline(log.length)
        if only_clicked:  # it has the rows' own terms by heart, and a request brings others
            rows, where = log.sample(), "for a new context"
            rows = replace(rows, context=np.full(len(rows), b"{}", object))
            baseline.add(rows.clicks, rows.exposure, self._learner.predict(rows))
        else:
            start = max(log.length * 4 // 5, log.length - _LAST_ROWS)
            clicks, exposure, _, predicted = self._scored(log.outcomes(start, by_column=True))
            baseline.add(clicks, exposure, predicted)
            where = "on the last rows"
        return (fault := baseline.fault()) and f"{where} {fault}"

    def _scored(self, batches: Iterable[Outcomes]) -> Floats:
        """The clicks, exposures, impressions and predicted rates of all workers' batches."""
        own = [
            np.array([rows.clicks, rows.exposure, rows.shown, self._learner.predict(rows)])
            for rows in batches
        ]
        return np.hstack(self._log.process_group.all_gather(np.hstack([np.zeros((4, 0)), *own])))

    def _baseline(self, stop: int) -> Baseline:
        """Its rate is that of the new rows before `stop`."""
        clicks, exposure = self._log.column("clicks")[:stop], self._log.column("exposure")[:stop]
        new = self._new[:stop]
        return Baseline(clicks[new].sum(), exposure[new].sum(), self._plan.negative_rate)

    def _read(self, start: int, stop: int) -> Iterator[Outcomes]:
        """This worker's part of the new rows."""
        own = self._new[self._log.parts.places(start, stop)]
        batches = (
            self._log.parts.batches if self._long else partial(self._log.outcomes, by_column=True)
        )
        for rows in batches(start, stop):
            new, own = own[: len(rows)], own[len(rows) :]
            if new.any():
                yield replace(rows, time=as_seconds(rows.time)).take(new)

    def _advance(self, rows: int) -> None:
        self._done += rows
        self._progress(self._done / self._total)
