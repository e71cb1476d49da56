"""The work of `adbandit train`: take the arm's lease, learn the files, publish."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets.options import FileOptions
from adbandit.storage import Publisher
from adbandit.training.pipeline import Pipeline
from adbandit.training.publishing import RegistryWatcher, resume
from adbandit.training.warm_start import TrainingPlan, check_log, learn_log
from adbandit_services.cli.click_files import open_and_tell
from adbandit_services.cli.messages import progress_bar, tell, warn


def warm_start(
    settings: Settings,
    arm: str,
    paths: Sequence[Path],
    options: FileOptions,
    plan: TrainingPlan,
    fresh: bool,
    process_group: ProcessGroup,
) -> dict[str, Any]:
    """It publishes if the plan is to learn the `whole` log."""
    with ExitStack() as stack:
        if not plan.whole and not settings.data_dir.exists():  # or opening it would create it
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            settings = settings.model_copy(update={"data_dir": scratch})
        publisher, warnings = Publisher(settings, arm), list[str]()
        # The lease comes first, so that a running trainer refuses us before the long work.
        # A run that stores nothing needs none, and may go on beside that trainer.
        stores = plan.whole and not process_group.rank
        stack.enter_context(publisher if stores else closing(publisher))
        log = open_and_tell(paths, options, settings=settings, process_group=process_group)
        check_log(log, settings, warn)
        with progress_bar("Training") as progress:

            def step(done: float) -> None:
                publisher.check()
                progress(done)

            pipeline, resumed = _pipeline(settings, publisher, fresh, process_group)
            stack.enter_context(closing(pipeline))
            refuse = _refuse if plan.whole else None
            result = learn_log(pipeline, log, plan, warnings.append, step, refuse)
            stores = stores and result["skipped"] < log.length
            version = _publish(pipeline, publisher, resumed) if stores else None
    for warning in warnings:
        warn(warning)
    return result | {"arm": arm, "model_version": version}


def _refuse(reason: str) -> None:
    raise AdbanditError(f"nothing is published, as {reason}")


def _pipeline(
    settings: Settings, publisher: Publisher, fresh: bool, process_group: ProcessGroup
) -> tuple[Pipeline, int | None]:
    """Where a trainer would go on from, and the version of a rollback that this takes up."""
    pipeline, restored = resume(publisher, settings, process_group)
    if process_group.rank:
        return pipeline, None
    watcher = RegistryWatcher(publisher, pipeline)
    if not fresh and (restored or watcher.inherit(settings)):
        tell(
            f"Arm {publisher.arm} has a model, which goes on learning. --fresh starts from nothing."
        )
    watcher.follow()
    pipeline.recover(watcher.served_versions())
    if fresh and restored:
        pipeline.roll_back(None)
    return pipeline, watcher.resumed


def _publish(pipeline: Pipeline, publisher: Publisher, resumed: int | None) -> int:
    snapshot = pipeline.snapshot(publisher.next_version(), time.time())
    snapshot.check()
    catalog = publisher.save(pipeline.checkpoint(), snapshot, resumed=resumed, warm_start=True)
    publisher.put_ads(pipeline.ads.to_bytes())
    if catalog.serving != snapshot.version:
        warn(f"version {catalog.serving} is pinned, and serves until `adbandit models unpin`")
    return snapshot.version
