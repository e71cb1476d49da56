"""Copying an arm between Redis and a trainer's disk, so that either can be lost."""

from adbandit.stores.catalog import Catalog
from adbandit.stores.registry import Lease, ModelRegistry, snapshot_record
from adbandit.stores.shelf import Values


def mirror(
    arm: str,
    source: ModelRegistry,
    target: ModelRegistry,
    lease: Lease | None = None,
    at_hand: Values | None = None,
) -> bool:
    """Copy the version counter and, if it is newer, the catalog, checkpoint and serving snapshot.

    `lease` is the target's. `at_hand` saves fetching what the caller has just written.
    Returns whether the target was behind.
    """
    target.reserve(arm, source.last_version(arm))
    while (new := source.catalog(arm)).revision > (old := target.catalog(arm)).revision:
        # Older snapshots stay behind: only the serving one is worth the disk and the traffic.
        wanted = new.model_copy(
            update={"versions": tuple(v for v in new.versions if v.version == new.serving)}
        )
        records = {
            name: (at_hand or {}).get(name) or source.shelf.get(arm, name)
            for name in _missing(wanted, old)
        }
        if source.catalog(arm) == new:
            _install(arm, target, wanted, records, lease)
            return True
    return False


def _missing(wanted: Catalog, old: Catalog) -> list[str]:
    had = {known.identity for known in old.versions}
    names = [snapshot_record(v.version) for v in wanted.versions if v.identity not in had]
    return [*names, "checkpoint"] if wanted.checkpoint != old.checkpoint else names


def _install(
    arm: str, target: ModelRegistry, wanted: Catalog, records: Values, lease: Lease | None
) -> None:
    # A record that the source has lost must not take the target's copy with it.
    found = {name: value for name, value in records.items() if value is not None}
    target.amend(arm, lambda old: wanted if wanted.revision > old.revision else old, found, lease)
