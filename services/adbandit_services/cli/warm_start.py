"""The work of `adbandit train`: read, learn, score the holdout, learn that too, publish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from adbandit.config import Settings
from adbandit.config.text import fold
from adbandit.evaluation.quality import Quality, Tally, calibration_interval
from adbandit.files.log import ClickLog
from adbandit.files.options import FileOptions
from adbandit.files.table import Progress
from adbandit.outcomes import Outcomes
from adbandit.report import wording
from adbandit.stores import Publisher
from adbandit.team import Team
from adbandit_services import memory
from adbandit_services.cli.click_files import open_and_tell, progress_bar, tell, warn

if TYPE_CHECKING:
    from adbandit.learning import Learner
    from adbandit.training import Pipeline

_CLICKS_TO_JUDGE = 100
_WORTH_DEALING = 300_000  # rows; a shorter file gives the same model with any number of workers


class Plan(NamedTuple):
    arm: str
    holdout: float
    epochs: int | None
    negative_rate: float
    publish: bool
    fresh: bool


def warm_start(
    settings: Settings, paths: Sequence[Path], options: FileOptions, plan: Plan, team: Team
) -> dict[str, Any]:
    with ExitStack() as stack:
        if not plan.publish and not settings.data_dir.exists():  # or opening it would create it
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            settings = settings.model_copy(update={"data_dir": scratch})
        publisher = Publisher(settings, plan.arm)
        # The lease comes first, so that a running trainer refuses us before the long work.
        # A run that stores nothing needs none, and may go on beside that trainer.
        stack.enter_context(publisher if plan.publish else closing(publisher.registry))
        log = open_and_tell(paths, options, settings=settings)
        _check_log(log, settings)
        split = max(log.length - round(log.length * plan.holdout), 1)
        with progress_bar("Training") as progress:
            pipeline, resumed = _pipeline(settings, publisher, log, plan, team)
            learner = stack.enter_context(closing(pipeline)).learner
            learner.survey(log.sample())
            for name, count in learner.inputs.odd_vectors().items():
                warn(wording.odd_vector(name, count))
            several = team.size > 1 and log.length > _WORTH_DEALING
            read = log.blocks if several else partial(log.outcomes, by_column=True)
            work = _Work(log, read, plan, split, publisher.check, progress)
            work.learn(learner, 0, split)
            figures, held, clicks = work.score(learner, split)
            version = None
            if plan.publish:
                work.learn(learner, split, log.length)
                version = _publish(pipeline, publisher, resumed)
    if held and clicks < _CLICKS_TO_JUDGE:
        warn(f"the holdout has only {clicks} clicks, so its figures are mostly noise")
    bounds = figures.calibration and calibration_interval(figures.calibration, clicks)
    return {
        "rows": log.rows,
        "clicks": log.clicks,
        "conversions": log.conversions,
        "holdout_rows": held,
        **figures._asdict(),
        "calibration_low": bounds[0] if bounds else None,
        "calibration_high": bounds[1] if bounds else None,
        "arm": plan.arm,
        "model_version": version,
    }


def _check_log(log: ClickLog, settings: Settings) -> None:
    if log.clicks in (0, log.rows):
        warn(f"{'every' if log.clicks else 'no'} row is a click; is the label right?")
    for side in ("context", "ad feature"):
        if (count := sum(told.role == side for told in log.roles)) > settings.limits.features:
            warn(f"{count} {side} columns, but limits.features lets a request send fewer")
    for told in log.roles:
        if told.role == "context" and fold(told.column) == "user_id":
            warn(
                f"column {told.column!r} is a feature here, and a request's own user_id is none: "
                f"send it in `context` too, or add --ignore {told.column}"
            )


def _pipeline(
    settings: Settings, publisher: Publisher, log: ClickLog, plan: Plan, team: Team
) -> tuple["Pipeline", int | None]:
    """Where a trainer would go on from, and the version of a rollback that this takes up."""
    # torch takes seconds, which a bad file need not wait for.
    with memory.lasting():
        from adbandit.publishing import Follower, resume

    names = sorted({*settings.features.categorical, *log.categorical})
    features = settings.features.model_copy(update={"categorical": names})
    settings = settings.model_copy(update={"features": features})
    pipeline, restored = resume(publisher, settings, team)
    follower = Follower(publisher, pipeline)
    if not plan.fresh and (restored or follower.inherit(settings)):
        tell(
            f"Arm {plan.arm} has a model, which goes on learning; rows it has "
            "seen count again. --fresh starts from nothing."
        )
    follower.follow()
    if plan.fresh and restored:
        pipeline.roll_back(None)
    return pipeline, follower.resumed


class _Work:
    """All passes over the rows, under one progress bar."""

    def __init__(
        self,
        log: ClickLog,
        read: Callable[[int, int], Iterator[Outcomes]],
        plan: Plan,
        split: int,
        check: Callable[[], None],
        progress: Progress,
    ) -> None:
        self._log, self._plan, self._check, self._progress = log, plan, check, progress
        self._batches = read
        learnt = (log.length if plan.publish else split) * (plan.epochs or 1)
        self._done, self._total = 0, learnt + log.length - split

    def learn(self, learner: "Learner", start: int, stop: int) -> None:
        if start < stop:
            rows, plan = partial(self._read, start, stop), self._plan
            learner.warm_start(rows, self._log.length, plan.epochs, plan.negative_rate)

    def score(self, learner: "Learner", start: int) -> tuple[Quality, int, int]:
        """With the impressions and the clicks that the figures rest on."""
        tally, shown, clicks = Tally(), 0, 0
        for rows in self._read(start, self._log.length):
            predicted = learner.predict(rows)
            tally.add(1, predicted, rows.clicks)
            # A non-click that was kept stands for those that were not.
            tally.add(0, predicted, (rows.exposure - rows.clicks) / self._plan.negative_rate)
            shown, clicks = shown + int(rows.shown.sum()), clicks + int(rows.clicks.sum())
        return tally.quality(), shown, clicks

    def _read(self, start: int, stop: int) -> Iterator[Outcomes]:
        for rows in self._batches(start, stop):
            self._check()
            yield rows
            self._done += len(rows)
            self._progress(self._done / self._total)


def _publish(pipeline: "Pipeline", publisher: Publisher, resumed: int | None) -> int:
    snapshot = pipeline.learner.snapshot(publisher.next_version(), time.time())
    snapshot.check()
    catalog = publisher.save(pipeline.checkpoint(), snapshot, resumed=resumed, warm_start=True)
    if catalog.serving != snapshot.version:
        warn(f"version {catalog.serving} is pinned, and serves until `adbandit models unpin`")
    return snapshot.version
