"""Following each arm's serving pointer, off the request path."""

import logging
import math
import time
from typing import Any

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, FormatError, Unavailable
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import Catalog, Version
from adbandit.storage.catalog import Identity
from adbandit.storage.opening import open_registry
from adbandit.storage.registry import snapshot_record
from adbandit_services import memory
from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics
from adbandit_services.ranker.last_served import LastServed

logger = logging.getLogger(__name__)
_RETRY_REFUSED_SECONDS = 30
_PAUSE_SECONDS = 0.015  # between the steps of a load, for the requests they delay to catch up
_SPARE_SECONDS = 3  # for which a load's memory is kept for the next, as fresh pages are slow


class Models:
    """Only a good model replaces one. A registry that is absent or set back changes nothing."""

    def __init__(self, settings: Settings, ranker: Ranker) -> None:
        self._disk = LastServed(settings)
        self.catalogs = {arm: self._disk.catalog(arm) for arm in settings.arms}
        """The newest that this ranker has seen."""
        self.figures: dict[str, dict[str, Any]] = {arm: {} for arm in settings.arms}
        self.registry = open_registry(settings)
        self._ranker = ranker
        self._loaded: dict[str, Identity] = {}
        self._refused: dict[str, dict[Identity, float]] = {arm: {} for arm in settings.arms}
        self._trim_at = math.inf
        self._trouble = Trouble("reading the registry (the loaded models keep serving)")
        for arm in settings.arms:
            metrics.MODEL_VERSION.labels(arm).set(0)
            metrics.MODELS_REFUSED.labels(arm)

    def start(self) -> None:
        """Load the best that can be had at once: the registry's models, or those last served."""
        self.poll()
        for arm in self.catalogs:
            if arm not in self._loaded:
                self._load_from_disk(arm)

    def poll(self) -> None:
        failure: Exception | None = None
        for arm in self.catalogs:
            try:
                self._follow(arm)
            except Exception as error:  # one arm's fault must not freeze the others
                failure = error
                if isinstance(error, Unavailable):
                    break
        if failure:
            metrics.STORE_ERRORS.labels("registry").inc()
            self._trouble.report(failure)
        else:
            self._trouble.clear()
        if time.monotonic() > self._trim_at:
            self._trim_at = math.inf
            memory.trim()  # a collection would hold up requests

    def close(self) -> None:
        self.registry.close()
        self._disk.close()

    def _follow(self, arm: str) -> None:
        found, seen = self.registry.catalog(arm), self.catalogs[arm]
        # The numbers must agree with the dates, or one wrong clock would hold a ranker for good.
        set_back = seen.checkpoint > found.checkpoint and seen.newest >= found.newest
        obeying = found.with_commands_of(seen)
        catalog = self.catalogs[arm] = found.merged(seen) if set_back else obeying
        for gone in self._refused[arm].keys() - {known.identity for known in catalog.versions}:
            del self._refused[arm][gone]
        if catalog.serving is not None:
            self._switch(arm, catalog)
        self._disk.keep_catalog(arm, catalog)
        self.figures[arm] = self.registry.figures(arm)
        # A trainer on a new disk must neither reuse our numbers nor undo the operator's orders.
        if (newest := max(seen.newest, self._loaded.get(arm, (0, 0))[0])) > found.newest:
            self.registry.reserve(arm, newest)
        if obeying is not found:
            self._give_back_orders(arm, found, obeying)

    def _give_back_orders(self, arm: str, found: Catalog, wanted: Catalog) -> None:
        listed = {known.identity for known in found.versions}
        lost = [known for known in wanted.versions if known.identity not in listed]
        records = {snapshot_record(one.version): self._disk.model(arm, one) for one in lost}
        if all(records.values()) and self.registry.replace(arm, found, wanted, records):
            logger.warning("arm %s: the registry had lost a pin or a rollback; it is back", arm)

    def _switch(self, arm: str, catalog: Catalog) -> None:
        wanted = catalog.find(catalog.serving)
        if self._loaded.get(arm) == wanted.identity or self._try(arm, wanted):
            return
        if arm not in self._loaded:
            older = [v for v in catalog.versions if v.version < wanted.version and not v.held]
            any(self._try(arm, version) for version in reversed(older))

    def _try(self, arm: str, version: Version) -> bool:
        refused = self._refused[arm]
        if time.monotonic() < refused.get(version.identity, 0):
            return False
        data = self.registry.snapshot(arm, version.version)
        data = self._disk.model(arm, version) if data is None else data
        try:
            if data is None:
                raise FormatError("the registry lists it and does not hold it")
            self._load(arm, data)
        except FormatError as error:
            if version.identity not in refused:
                logger.error("arm %s: version %d is refused: %s", arm, version.version, error)
                metrics.MODELS_REFUSED.labels(arm).inc()
            refused[version.identity] = time.monotonic() + _RETRY_REFUSED_SECONDS
            return False
        self._loaded[arm] = version.identity
        self._disk.keep_model(arm, version, data)
        return True

    def _load(self, arm: str, data: bytes) -> None:
        time.sleep(_PAUSE_SECONDS)
        snapshot = Snapshot.from_bytes(data)
        time.sleep(_PAUSE_SECONDS)
        try:
            self._ranker.load(arm, snapshot)
        except (ValueError, IndexError) as error:
            raise FormatError(f"the model's parts do not fit together: {error}") from None
        self._loaded[arm] = snapshot.version, snapshot.created
        self._trim_at = time.monotonic() + _SPARE_SECONDS
        metrics.MODEL_VERSION.labels(arm).set(snapshot.version)
        metrics.MODEL_CREATED.labels(arm).set(snapshot.created)

    def _load_from_disk(self, arm: str) -> None:
        try:
            if data := self._disk.model(arm):
                self._load(arm, data)
                logger.info("arm %s: serving version %d from this disk", arm, self._loaded[arm][0])
        except AdbanditError as error:
            logger.error("arm %s: the model kept on this disk is refused: %s", arm, error)
            metrics.MODELS_REFUSED.labels(arm).inc()
