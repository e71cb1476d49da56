"""Following each arm's serving pointer, off the request path."""

import logging
import time
from contextlib import suppress
from typing import Any

from adbandit.config import Settings
from adbandit.errors import AdbanditError, FormatError, Unavailable
from adbandit.ranking import Ranker
from adbandit.snapshot import Snapshot
from adbandit.stores import Catalog, Version
from adbandit.stores.catalog import Identity
from adbandit.stores.opening import open_local_copy, open_registry
from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics

logger = logging.getLogger(__name__)
_RETRY_REFUSED_SECONDS = 30
_PAUSE_SECONDS = 0.015  # between the steps of a load, for the requests they delay to catch up
_SERVED = "served"  # the record, on this disk, of the last model loaded from Redis


class Models:
    """A model is replaced only by a good one: an empty or absent registry changes nothing."""

    def __init__(self, settings: Settings, ranker: Ranker) -> None:
        self.catalogs = dict.fromkeys(settings.arms, Catalog())
        self.figures: dict[str, dict[str, Any]] = {arm: {} for arm in settings.arms}
        self.registry = open_registry(settings)
        self._local = open_local_copy(settings)
        self._ranker = ranker
        self._loaded: dict[str, Identity] = {}
        self._refused: dict[str, dict[Identity, float]] = {arm: {} for arm in settings.arms}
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

    def close(self) -> None:
        for registry in filter(None, (self.registry, self._local)):
            registry.close()

    def _follow(self, arm: str) -> None:
        catalog = self.catalogs[arm] = self.registry.catalog(arm)
        for gone in self._refused[arm].keys() - {known.identity for known in catalog.versions}:
            del self._refused[arm][gone]
        if catalog.serving is not None:
            self._switch(arm, catalog)
        elif arm in self._loaded:
            # The registry was emptied. A trainer on a new disk must not reuse our number.
            self.registry.reserve(arm, self._loaded[arm][0])
        self.figures[arm] = self.registry.figures(arm)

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
        self._keep_on_disk(arm, version, data)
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
        metrics.MODEL_VERSION.labels(arm).set(snapshot.version)
        metrics.MODEL_CREATED.labels(arm).set(snapshot.created)

    def _keep_on_disk(self, arm: str, version: Version, data: bytes) -> None:
        # Workers share the disk, and the first one writes for all. A full disk is reported by
        # the recorder, and is no reason not to serve.
        label, name = version.model_dump_json().encode(), f"{_SERVED}:version"
        with suppress(AdbanditError):
            if self._local and (found := self._local.shelf.get(arm, name)) != label:
                self._local.shelf.swap(arm, {name: found}, {name: label, _SERVED: data})

    def _load_from_disk(self, arm: str) -> None:
        try:
            if self._local and (data := self._local.shelf.get(arm, _SERVED)):
                self._load(arm, data)
                logger.info("arm %s: serving version %d from this disk", arm, self._loaded[arm][0])
        except AdbanditError as error:
            logger.error("arm %s: the model kept on this disk is refused: %s", arm, error)
            metrics.MODELS_REFUSED.labels(arm).inc()
