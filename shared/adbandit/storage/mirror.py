"""Mirroring an arm's models between Redis and a trainer's disk, so each can restore the other."""

from adbandit.storage.catalog import Catalog
from adbandit.storage.record_store import Values
from adbandit.storage.registry import Lease, ModelRegistry, snapshot_record


def repair(arm: str, registry: ModelRegistry, disk: ModelRegistry, lease: Lease | None) -> bool:
    """Give the registry what only the disk still has. Returns whether there was any such thing.

    Without the lease, that is only the operator's commands: the checkpoint is its holder's.
    """
    while True:
        found, kept = registry.catalog(arm), disk.catalog(arm)
        registry.reserve(arm, disk.last_version(arm))
        wanted = found.merged(kept) if lease else found.with_commands_of(kept)
        if wanted is found:
            return False
        records = _records(arm, disk, wanted, found)
        if disk.catalog(arm) == kept and registry.replace(arm, found, wanted, records, lease):
            return True


def copy(
    arm: str, registry: ModelRegistry, disk: ModelRegistry, at_hand: Values | None = None
) -> None:
    """Give the disk what only the registry has. `at_hand` saves fetching what was just written."""
    disk.reserve(arm, registry.last_version(arm))
    while True:
        found, kept = registry.catalog(arm), disk.catalog(arm)
        wanted = (
            kept.with_commands_of(found)
            if kept.checkpoint > found.checkpoint
            else found.with_commands_of(kept)
        )
        # Older snapshots stay behind: only those in use are worth the disk and the traffic.
        used = [v for v in wanted.versions if v.version in (wanted.serving, wanted.resume_from)]
        wanted = wanted.model_copy(update={"versions": tuple(used)})
        if wanted.model_copy(update={"revision": kept.revision}) == kept:
            return
        records = _records(arm, registry, wanted, kept, at_hand)
        if registry.catalog(arm) == found and disk.replace(arm, kept, wanted, records):
            return


def _records(
    arm: str, source: ModelRegistry, wanted: Catalog, old: Catalog, at_hand: Values | None = None
) -> Values:
    """What `wanted` needs beyond `old`."""
    had = {known.identity for known in old.versions}
    names = [snapshot_record(v.version) for v in wanted.versions if v.identity not in had]
    names += ["checkpoint"] if wanted.checkpoint != old.checkpoint else []
    found = {name: (at_hand or {}).get(name) or source.store.get(arm, name) for name in names}
    # A record that the source has lost must not take the target's copy with it.
    return {name: value for name, value in found.items() if value is not None}
