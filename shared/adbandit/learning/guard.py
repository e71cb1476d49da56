"""Safe publishing: checking each new version, and obeying an operator's rollback."""

import logging

from adbandit.config import Settings
from adbandit.errors import ConfigError, FormatError
from adbandit.evaluation.check import Objection
from adbandit.learning.learner import Learner
from adbandit.snapshot import Snapshot
from adbandit.stores import Publisher
from adbandit.stores.catalog import Identity

logger = logging.getLogger(__name__)


def resume(publisher: Publisher, settings: Settings, on_disk: bool = True) -> tuple[Learner, bool]:
    """The arm's learner, and whether it comes from a checkpoint. `on_disk` needs the lease."""
    arm, index = publisher.arm, publisher.folder / "join.db" if on_disk else None
    found = publisher.restore(
        lambda data: Learner.restore(data, arm, settings, index, threaded=True)
    )
    return found or Learner(arm, settings, index, threaded=True), found is not None


class Guard:
    def __init__(self, publisher: Publisher, learner: Learner) -> None:
        self._publisher, self._arm, self._registry = publisher, publisher.arm, publisher.registry
        self._learner, self._watch = learner, learner.watch()
        self._serving: Snapshot | None = None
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
        self._go_back(self._load(self._arm, catalog.resume_from) or self._serving)
        self.resumed = catalog.resume_from
        return True

    def serve(self, snapshot: Snapshot) -> None:
        self._serving, self._identity = snapshot, (snapshot.version, snapshot.created)
        self._watch.trial.serve(snapshot)

    def judge(self, challenger: Snapshot) -> Objection | None:
        """A merely worse model learns on, and may recover. A non-finite one cannot."""
        try:
            challenger.check()
            objection = self._watch.judge(challenger)
        except FormatError as error:
            objection = Objection("non_finite", str(error))
        if objection and objection.cause == "non_finite":
            self._go_back(self._serving)
        return objection

    def inherit(self, settings: Settings) -> bool:
        """Begin a new arm as the model that `start_from` names. Returns whether it did."""
        if (source := settings.arms[self._arm].start_from) is None:
            return False
        if snapshot := self._load(source, self._registry.catalog(source).serving):
            self._learner.start_from(snapshot)
            logger.info("arm %s: starts from version %d of %s", self._arm, snapshot.version, source)
        elif source in settings.arms:
            logger.warning("arm %s: starts from nothing, as %s has no model", self._arm, source)
        else:
            raise ConfigError(f"arms.{self._arm}.start_from names {source!r}, which has no model")
        return snapshot is not None

    def _go_back(self, snapshot: Snapshot | None) -> None:
        before = self._learner.trained
        self._learner.roll_back(snapshot)
        after = self._learner.trained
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
