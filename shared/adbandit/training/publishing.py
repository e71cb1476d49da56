"""A pipeline and the registry: resuming, importing a model, and watching for rollbacks."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, ConfigError, FormatError
from adbandit.core.events import Offsets
from adbandit.core.process_group import ProcessGroup
from adbandit.core.wire.schema import Trained
from adbandit.model.snapshot import Snapshot
from adbandit.storage import Page, Publisher, open_log, replay
from adbandit.storage.catalog import Catalog, Identity, Version
from adbandit.storage.continuity import ChainedLog, left_behind
from adbandit.storage.erasures import read_forgotten, screened
from adbandit.storage.log import Readable
from adbandit.storage.registry import snapshot_record
from adbandit.training.pipeline import Pipeline

logger = logging.getLogger(__name__)
_REPLACE = "To give up all that the arm has learnt, publish with replace=True"
_RIVALS = 5  # versions that an imported one is tried against


def resume(
    publisher: Publisher,
    settings: Settings,
    process_group: ProcessGroup | None = None,
    outcomes: Path | None = None,
    beside: Sequence[str] = (),
) -> tuple[Pipeline, bool]:
    """The arm's pipeline, and whether it comes from a checkpoint, as only rank 0's can."""
    arm, folder = publisher.arm, settings.data_dir / "arms" / publisher.arm
    new = partial(Pipeline, arm, settings, folder, process_group=process_group, beside=beside)
    if process_group and process_group.rank:
        return new(), False
    found = publisher.restore(
        lambda data: Pipeline.restore(data, arm, settings, folder, process_group, outcomes, beside)
    )
    return found or new(outcomes=outcomes), found is not None


def import_model(
    snapshot: Snapshot, ads: bytes, settings: Settings, arm: str, replacing: bool
) -> int:
    """Publish a model that was learnt elsewhere. It needs no lease, so a trainer may be running.

    Unless it is `replacing` what the arm has learnt, it first learns the arm's log on top.
    """
    publisher = Publisher(settings, arm)
    with closing(publisher), closing(pipeline := resume(publisher, settings)[0]):
        (watcher := RegistryWatcher(publisher, pipeline)).follow()
        learnt = pipeline.learner.trained.impressions
        if not replacing:
            _refuse_to_lose_start(pipeline, publisher.catalog(), snapshot, arm)
        # It is to count the log's events alone. This refuses a model of another shape.
        pipeline.learner.adopt(snapshot := replace(snapshot, trained=Trained(), learnt_until=None))
        offsets = None if replacing else pipeline.join.watermark.end
        if offsets and not snapshot.overflowed():
            _teach_log(pipeline, settings, arm, learnt)
        if offsets is not None:
            snapshot = pipeline.snapshot(0, 0.0)
        rivals = list(islice(watcher.served_versions(), _RIVALS)) or [pipeline.check.reference]
        failed_check = pipeline.judge(snapshot, rivals)
        if failed_check and failed_check.cause == "non_finite":
            raise AdbanditError(failed_check.reason)
        new = replace(snapshot, version=publisher.next_version(), created=time.time())
        known = {name: getattr(new, name) for name in ("version", "created", "trained")}
        held = failed_check.reason if failed_check else None
        version = Version(
            **known, held=held, warm_start=True, imported=replacing, retaught=not replacing
        )
        records = {snapshot_record(new.version): new.to_bytes()}
        records |= {} if publisher.registry.ads(arm) else {"ads": ads}
        keep = settings.storage.versions
        catalog = publisher.registry.amend(
            arm, lambda now: now.importing(version, keep, offsets), records
        )
    if held:
        raise AdbanditError(
            f"version {new.version} of arm {arm} is held back: {held}. To serve it all the same, "
            f"and go on from it: adbandit models rollback {new.version} --arm {arm}"
        )
    if catalog.serving != new.version:
        logger.warning("version %s is pinned, and serves until it is unpinned", catalog.serving)
    return new.version


def _refuse_to_lose_start(pipeline: Pipeline, catalog: Catalog, new: Snapshot, arm: str) -> None:
    """An earlier notebook's model is what this one is meant to replace."""
    starts = [v for v in catalog.versions if v.warm_start and not v.held]
    files = pipeline.learner.files
    trained = starts and not (starts[-1].imported or starts[-1].retaught)
    if (
        trained and not (len(files) and np.isin(files, new.files).all())
    ) or pipeline.lineage.inherits_unlogged:
        raise AdbanditError(
            f"arm {arm} has learnt from files, or from another arm, what its event log cannot "
            f"teach this model. Train it on the same files first. {_REPLACE}"
        )


def _teach_log(pipeline: Pipeline, settings: Settings, arm: str, learnt: int) -> None:
    watermark = pipeline.join.watermark
    with ExitStack() as stack:
        log: Readable = stack.enter_context(closing(open_log(settings)))
        forgotten = read_forgotten(settings)
        if old := left_behind(settings, watermark.end):
            log = ChainedLog(stack.enter_context(closing(old)), log)
        bounds = log.bounds()
        whole = all(
            not (held := bounds.get(name, range(0))).start and held.stop >= end
            for name, end in watermark.end.items()
        )
        if learnt and (watermark.lost or not whole):
            raise AdbanditError(
                f"arm {arm} has learnt {learnt:,} impressions, and its event log no longer has "
                f"them all, so this model cannot learn them again. {_REPLACE}"
            )

        def read(start: Offsets, until: Offsets) -> Iterator[Page]:
            return (screened(page, forgotten) for page in replay(log, start, until))

        pipeline.learn_again(read, {})


class RegistryWatcher:
    def __init__(self, publisher: Publisher, pipeline: Pipeline) -> None:
        self._publisher, self._arm, self._registry = publisher, publisher.arm, publisher.registry
        self._pipeline = pipeline
        self._identity: Identity | None = None
        self.resumed: int | None = None
        """The version that the learner was rolled back to, until a checkpoint has that."""

    def follow(self) -> bool:
        """Catch up with the pointer. Returns whether the learner was rolled back."""
        catalog = self._publisher.catalog()
        if catalog.serving is not None:
            identity = catalog.find(catalog.serving).identity
            if identity != self._identity and (snapshot := self._load(self._arm, catalog.serving)):
                self.serve(snapshot)
            self._identity = identity
        if catalog.resume_from in (None, self.resumed):
            return False
        snapshot = self._load(self._arm, catalog.resume_from)
        imported = catalog.find(catalog.resume_from).imported
        if snapshot and (imported or catalog.resume_offsets is not None):
            self._pipeline.roll_back(snapshot, imported, catalog.resume_offsets)
            logger.info("arm %s: goes on from the imported version %d", self._arm, snapshot.version)
        else:
            self._go_back(snapshot or self._pipeline.holdout.serving)
        self.resumed = catalog.resume_from
        return True

    def serve(self, snapshot: Snapshot) -> None:
        self._identity = snapshot.version, snapshot.created
        self._pipeline.holdout.serve(snapshot)

    def served_versions(self) -> Iterator[Snapshot]:
        """Those that were not held back, newest first, from the serving one."""
        catalog = self._publisher.catalog()
        known = sorted((one.version for one in catalog.versions if not one.held), reverse=True)
        older = [version for version in known if version < (catalog.serving or 0)]
        snapshots = (self._load(self._arm, version) for version in [catalog.serving, *older])
        return (one for one in snapshots if one and not one.overflowed())

    def inherit(self, settings: Settings) -> bool:
        """Begin a new arm as the model that `start_from` names. Returns whether it did."""
        if (source := settings.arms[self._arm].start_from) is None:
            return False
        if snapshot := self._load(source, self._registry.catalog(source).serving):
            self._pipeline.start_from(snapshot)
            logger.info("arm %s: starts from version %d of %s", self._arm, snapshot.version, source)
        elif source in settings.arms:
            logger.warning("arm %s: starts from nothing, as %s has no model", self._arm, source)
        else:
            raise ConfigError(f"arms.{self._arm}.start_from names {source!r}, which has no model")
        return snapshot is not None

    def _go_back(self, snapshot: Snapshot | None) -> None:
        before = self._pipeline.learner.trained
        self._pipeline.roll_back(snapshot)
        after = self._pipeline.learner.trained
        logger.warning(
            "arm %s: goes on from version %d; %d impressions and %d clicks are unlearnt",
            self._arm,
            snapshot.version if snapshot else 0,
            max(before.impressions - after.impressions, 0),
            max(before.clicks - after.clicks, 0),
        )

    def _load(self, arm: str, version: int | None) -> Snapshot | None:
        try:
            data = None if version is None else self._registry.snapshot(arm, version)
            return None if data is None else Snapshot.from_bytes(data)
        except FormatError as error:
            logger.error("arm %s: version %d cannot be read: %s", arm, version, error)
            return None
