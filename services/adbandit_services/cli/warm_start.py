"""The work of `adbandit train`: read, learn, score the holdout, learn that too, publish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adbandit.config import Settings
from adbandit.config.text import fold
from adbandit.evaluation.quality import Quality, Tally, calibration_interval
from adbandit.features import outcomes_of
from adbandit.files.log import ClickLog
from adbandit.files.options import FileOptions
from adbandit.stores import Publisher
from adbandit_services.cli.click_files import open_and_tell, progress_bar, tell, warn

if TYPE_CHECKING:
    from adbandit.learning import Learner
    from adbandit.training import Pipeline

_CLICKS_TO_JUDGE = 100


class Plan(NamedTuple):
    arm: str
    holdout: float
    epochs: int | None
    negative_rate: float
    publish: bool


def warm_start(
    settings: Settings, paths: Sequence[Path], options: FileOptions, plan: Plan
) -> dict[str, Any]:
    with ExitStack() as stack:
        if not plan.publish and not settings.data_dir.exists():  # or opening it would create it
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            settings = settings.model_copy(update={"data_dir": scratch})
        publisher = Publisher(settings, plan.arm)
        # The lease comes first, so that a running trainer refuses us before the long work.
        # A run that stores nothing needs none, and may go on beside that trainer.
        stack.enter_context(publisher if plan.publish else closing(publisher.registry))
        log = open_and_tell(paths, options)
        _check_log(log, settings)
        split = max(log.rows - round(log.rows * plan.holdout), 1)
        pipeline, resumed = _pipeline(settings, publisher, log, plan)
        learner = stack.enter_context(closing(pipeline)).learner

        with progress_bar("Scaling") as progress:
            for chunk in log.chunks(progress=progress):
                learner.survey(outcomes_of(chunk.examples))
        _learn(learner, log, range(split), plan, publisher.check)
        figures, clicks = _score(learner, log, split, plan.negative_rate)
        version = None
        if plan.publish:
            _learn(learner, log, range(split, log.rows), plan, publisher.check)
            version = _publish(pipeline, publisher, resumed)
    bounds = figures.calibration and calibration_interval(figures.calibration, clicks)
    return {
        "rows": log.rows,
        "clicks": log.clicks,
        "holdout_rows": log.rows - split,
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
    settings: Settings, publisher: Publisher, log: ClickLog, plan: Plan
) -> tuple["Pipeline", int | None]:
    """Where a trainer would go on from, and the version of a rollback that this takes up."""
    # torch takes seconds, which a bad file need not wait for.
    from adbandit.publishing import Follower, resume

    names = sorted({*settings.features.categorical, *log.categorical})
    features = settings.features.model_copy(update={"categorical": names})
    settings = settings.model_copy(update={"features": features})
    pipeline, restored = resume(publisher, settings)
    follower = Follower(publisher, pipeline)
    if restored or follower.inherit(settings):
        tell(f"Arm {plan.arm} has a model, which goes on learning; rows it has seen count again.")
    follower.follow()
    return pipeline, follower.resumed


def _learn(
    learner: "Learner", log: ClickLog, rows: range, plan: Plan, check: Callable[[], None]
) -> None:
    if not rows:
        return
    with progress_bar("Finishing" if rows.start else "Training") as progress:
        done = 0

        def examples() -> Iterator[Any]:
            nonlocal done
            for chunk in log.chunks(rows.start, rows.stop):
                check()
                yield outcomes_of(chunk.examples)
                done += len(chunk.examples)
                progress(done / (len(rows) * (plan.epochs or 1)))

        learner.warm_start(examples, log.rows, plan.epochs, plan.negative_rate)


def _score(
    learner: "Learner", log: ClickLog, start: int, negative_rate: float
) -> tuple[Quality, int]:
    """With the number of clicks that the figures rest on."""
    if start == log.rows:
        return Quality(), 0
    tally, clicks = Tally(), 0
    with progress_bar("Scoring") as progress:
        for chunk in log.chunks(start, progress=progress):
            labels = np.array([example.click for example in chunk.examples])
            # A non-click that was kept stands for those that were not.
            weights = np.where(labels, 1, 1 / negative_rate)
            tally.add(labels, learner.predict(outcomes_of(chunk.examples)), weights)
            clicks += int(labels.sum())
    held = log.rows - start
    if clicks in (0, held) and min(log.clicks, log.rows - log.clicks) >= _CLICKS_TO_JUDGE:
        warn("the holdout has one label only; a file sorted by its label gives a wrong model")
    elif clicks < _CLICKS_TO_JUDGE:
        warn(f"the holdout has only {clicks} clicks, so its figures are mostly noise")
    return tally.quality(), clicks


def _publish(pipeline: "Pipeline", publisher: Publisher, resumed: int | None) -> int:
    snapshot = pipeline.learner.snapshot(publisher.next_version(), time.time())
    snapshot.check()
    catalog = publisher.save(pipeline.checkpoint(), snapshot, resumed=resumed)
    if catalog.serving != snapshot.version:
        warn(f"version {catalog.serving} is pinned, and serves until `adbandit models unpin`")
    return snapshot.version
