"""What a ranker last had from Redis, kept on its disk for a start at which Redis has lost it."""

from contextlib import suppress

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError
from adbandit.storage import Catalog, Version
from adbandit.storage.opening import open_local_copy
from adbandit.storage.record_store import Values

_MODEL, _VERSION, _CATALOG = "served", "served:version", "served:catalog"


class LastServed:
    """Beside the embedded registry it keeps nothing.

    A full disk is reported by the recorder, and is no reason not to serve.
    """

    def __init__(self, settings: Settings) -> None:
        local = open_local_copy(settings)
        self._store = local.store if local else None
        self._kept: dict[str, bytes] = {}

    def catalog(self, arm: str) -> Catalog:
        with suppress(AdbanditError):
            if self._store:
                return Catalog.from_bytes(self._store.get(arm, _CATALOG), arm)
        return Catalog()

    def model(self, arm: str, version: Version | None = None) -> bytes | None:
        """The last model, if it is that `version` or any will do."""
        if self._store is None or (label := self._store.get(arm, _VERSION)) is None:
            return None
        if version and Version.model_validate_json(label).identity != version.identity:
            return None
        return self._store.get(arm, _MODEL)

    def keep_catalog(self, arm: str, catalog: Catalog) -> None:
        data = catalog.model_copy(update={"revision": 0}).to_bytes()
        if self._kept.get(arm) != data and self._keep(arm, _CATALOG, {_CATALOG: data}):
            self._kept[arm] = data

    def keep_model(self, arm: str, version: Version, data: bytes) -> None:
        self._keep(arm, _VERSION, {_VERSION: version.model_dump_json().encode(), _MODEL: data})

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _keep(self, arm: str, label: str, records: Values) -> bool:
        """Workers share the disk, and the first one writes for all."""
        with suppress(AdbanditError):
            if self._store and (found := self._store.get(arm, label)) != records[label]:
                return self._store.swap(arm, {label: found}, records)
            return True
        return False
