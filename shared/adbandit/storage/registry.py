"""The model registry: for each arm, snapshots, a serving pointer, a checkpoint and a lease.

The rules are written once here, over any `RecordStore`.
"""

import json
import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from adbandit.core.errors import AdbanditError, FormatError, StoreFull
from adbandit.storage.catalog import Catalog, Command, Version
from adbandit.storage.record_store import RecordStore, Values

logger = logging.getLogger(__name__)


class LeaseHeld(AdbanditError):
    """Another process is training this arm."""

    def __init__(self, arm: str, holder: str) -> None:
        advice = "stop that trainer first, or use another arm"
        super().__init__(f"arm {arm} is being trained by {holder}; {advice}")
        self.holder = holder


class LeaseLost(AdbanditError):
    """The lease ran out, so nothing was written."""


@dataclass(frozen=True)
class Lease:
    """The right to write an arm's checkpoint and snapshots. Every such write checks the token."""

    arm: str
    token: bytes
    seconds: float

    @classmethod
    def new(cls, arm: str, seconds: float) -> "Lease":
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        return cls(arm, f"{secrets.token_hex(8)} {holder}".encode(), seconds)


def snapshot_record(version: int) -> str:
    return f"snapshot:{version}"


class ModelRegistry:
    def __init__(self, store: RecordStore, keep: int = 10, arms: Iterable[str] = ()) -> None:
        """When the store is full, the old versions of any of the `arms` make room."""
        self.store = store
        self._keep, self._arms = keep, set(arms)

    def catalog(self, arm: str) -> Catalog:
        return Catalog.from_bytes(self.store.get(arm, "catalog"), arm)

    def snapshot(self, arm: str, version: int) -> bytes | None:
        return self.store.get(arm, snapshot_record(version))

    def checkpoint(self, arm: str) -> bytes | None:
        return self.store.get(arm, "checkpoint")

    def figures(self, arm: str) -> dict[str, Any]:
        """The status and statistics that the arm's trainer last wrote."""
        try:
            return dict(json.loads(self.store.get(arm, "figures") or b"{}"))
        except (ValueError, TypeError):
            raise FormatError(f"the figures of arm {arm} are damaged") from None

    def ads(self, arm: str) -> bytes | None:
        """The arm's `AdStats`. It is large, so rankers read it only for a page."""
        return self.store.get(arm, "ads")

    def close(self) -> None:
        self.store.close()

    # An operator moves the pointer without the lease.

    def pin(self, arm: str, version: int) -> Catalog:
        return self.amend(arm, lambda catalog: catalog.pinning(version))

    def unpin(self, arm: str) -> Catalog:
        return self.amend(arm, Catalog.unpinned)

    def amend(
        self,
        arm: str,
        change: Callable[[Catalog], Catalog],
        records: Values | None = None,
        lease: Lease | None = None,
    ) -> Catalog:
        """Change the catalog, write `records` and delete unlisted snapshots, all or nothing."""
        fence = {"lease": lease.token} if lease else {}
        while True:
            data = self.store.get(arm, "catalog")
            before = Catalog.from_bytes(data, arm)
            after = change(before)
            if after is before:
                return before
            gone = {v.version for v in before.versions} - {v.version for v in after.versions}
            changes: dict[str, bytes | None] = {snapshot_record(number): None for number in gone}
            changes |= {**(records or {}), "catalog": after.to_bytes()}
            if self._swap(arm, {**fence, "catalog": data}, changes):
                return after
            if lease and self.store.get(arm, "lease") != lease.token:
                raise _lost(lease)

    def replace(
        self, arm: str, old: Catalog, new: Catalog, records: Values, lease: Lease | None = None
    ) -> bool:
        """As `amend`, unless the catalog is no longer `old`."""
        return self.amend(arm, lambda now: new if now == old else now, records, lease) is new

    def last_version(self, arm: str) -> int:
        """The highest number ever given out, whether or not it was then published."""
        return _number(self.store.get(arm, "last_version"))

    def reserve(self, arm: str, version: int) -> bool:
        """Make sure that no later model gets this number or a lower one. Says if it was free."""
        while _number(last := self.store.get(arm, "last_version")) < version:
            if self.store.swap(arm, {"last_version": last}, {"last_version": b"%d" % version}):
                return True
        return False

    def acquire(self, lease: Lease, dead: bytes | None = None) -> None:
        """Take a free lease, or the one with the token `dead`, whose holder is known to be gone."""
        while (held := self.store.get(lease.arm, "lease")) is None or held == dead:
            if self.store.swap(lease.arm, {"lease": held}, {"lease": lease.token}, lease.seconds):
                return
        raise LeaseHeld(lease.arm, held.decode(errors="replace").partition(" ")[2])

    def renew(self, lease: Lease) -> None:
        self._write(lease, {"lease": lease.token}, lease.seconds)

    def release(self, lease: Lease) -> None:
        self.store.swap(lease.arm, {"lease": lease.token}, {"lease": None})

    def put_figures(self, lease: Lease, figures: Mapping[str, Any]) -> None:
        self._write(lease, {"figures": json.dumps(figures).encode()})

    def put_ads(self, lease: Lease, data: bytes) -> None:
        self._write(lease, {"ads": data})

    def save(
        self,
        lease: Lease,
        checkpoint: bytes,
        model: tuple[Version, bytes] | None = None,
        resumed: int | None = None,
    ) -> Catalog:
        """Write a checkpoint, and with it a snapshot, in one atomic step.

        `resumed` is the version that the checkpoint was rolled back to, which ends that rollback.
        """

        def change(catalog: Catalog) -> Catalog:
            if catalog.resume_from == resumed:
                catalog = catalog.model_copy(update={"resume_from": None, "resume_offsets": None})
            after = catalog.adding(model[0], self._keep) if model else catalog.changed()
            # An arm that begins afresh has nothing to undo, whatever rankers remember.
            rollback = catalog.rollback if catalog.checkpoint else Command(at=after.revision)
            return after.model_copy(update={"checkpoint": after.revision, "rollback": rollback})

        records = {snapshot_record(model[0].version): model[1]} if model else {}
        return self.amend(lease.arm, change, {**records, "checkpoint": checkpoint}, lease)

    def _write(self, lease: Lease, changes: Values, ttl: float | None = None) -> None:
        if not self._swap(lease.arm, {"lease": lease.token}, changes, ttl):
            raise _lost(lease)

    def _swap(self, arm: str, expected: Values, changes: Values, ttl: float | None = None) -> bool:
        while True:
            try:
                return self.store.swap(arm, expected, changes, ttl)
            except StoreFull:
                if not self._drop_oldest(self._arms | {arm}):
                    raise

    def _drop_oldest(self, arms: set[str]) -> bool:
        spare = [(arm, version) for arm in arms for version in self.catalog(arm).spare]
        if not spare:
            return False
        arm, oldest = min(spare, key=lambda one: (one[1].warm_start, one[1].created))
        self.amend(arm, lambda catalog: catalog.without(oldest))
        logger.warning("arm %s: the registry is full; version %d goes", arm, oldest.version)
        return True


def _lost(lease: Lease) -> LeaseLost:
    return LeaseLost(f"this process no longer holds the lease of arm {lease.arm}")


def _number(data: bytes | None) -> int:
    return int(data) if data and data.isdigit() else 0
