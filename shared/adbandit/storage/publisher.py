"""Writing an arm's models and checkpoints under its lease, for the trainer and `adbandit train`."""

import itertools
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self, TypeVar

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, FormatError, Unavailable
from adbandit.core.wire.schema import Trained
from adbandit.storage import mirror
from adbandit.storage.catalog import Catalog, Version
from adbandit.storage.locks import lock_folder, try_lock
from adbandit.storage.opening import open_local_copy, open_registry
from adbandit.storage.registry import Lease, LeaseLost, snapshot_record

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Publishable(Protocol):
    """What the registry needs of a `Snapshot`."""

    @property
    def version(self) -> int: ...
    @property
    def created(self) -> float: ...
    @property
    def trained(self) -> Trained: ...
    def to_bytes(self) -> bytes: ...


class Publisher:
    """Holds an arm's lease while it is entered; entering raises `LeaseHeld` if another does.

    Beside Redis it keeps a copy on this machine's disk, and puts back what Redis has lost.
    """

    folder: Path
    """For files of the holder's own. The next holder on this disk finds them there."""

    def __init__(self, settings: Settings, arm: str) -> None:
        self.arm = arm
        self.registry = open_registry(settings)
        self._settings = settings
        self._local = open_local_copy(settings)
        self._held = ExitStack()
        self._lost = threading.Event()
        self._holding = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(closing(self.registry))
            if self._local:
                stack.enter_context(closing(self._local))
            self._acquire(stack.enter_context(self._lock_folder()))
            stack.callback(self._release)
            self._keep_renewing(stack)
            self._holding = True
            stack.callback(setattr, self, "_holding", False)
            self._repair()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def close(self) -> None:
        """For one that was never entered."""
        for registry in filter(None, (self.registry, self._local)):
            registry.close()

    def catalog(self) -> Catalog:
        """The registry's; for the holder, with whatever the registry has lost put back."""
        if self._holding:
            self._repair()
        return self.registry.catalog(self.arm)

    def restore(self, load: Callable[[bytes], T]) -> T | None:
        """`load` applied to the checkpoint, or to the disk's copy if that one is unusable."""
        failure: FormatError | None = None
        for registry in filter(None, (self.registry, self._local)):
            try:
                data = registry.checkpoint(self.arm)
                if self._holding and self._repair():
                    data = registry.checkpoint(self.arm)
                if data is not None:
                    return load(data)
            except FormatError as error:
                logger.warning("arm %s: a checkpoint was refused: %s", self.arm, error)
                failure = failure or error
        if failure:
            raise failure
        return None

    def next_version(self) -> int:
        """A number that was never used. It is spent even if nothing is published under it."""
        registries = list(filter(None, (self._local, self.registry)))
        listed = [known.version for known in self.catalog().versions]
        while True:  # `Bandit.publish` takes numbers too, without the lease
            version = 1 + max(listed + [one.last_version(self.arm) for one in registries])
            if [registry.reserve(self.arm, version) for registry in registries][-1]:
                return version

    def save(
        self,
        checkpoint: bytes,
        snapshot: Publishable | None = None,
        held: str | None = None,
        resumed: int | None = None,
        warm_start: bool = False,
    ) -> Catalog:
        """Store both at once. The snapshot is served, unless it is `held` or a pin is set."""
        written, model = {"checkpoint": checkpoint}, None
        if snapshot is not None:
            version = Version(
                version=snapshot.version,
                created=snapshot.created,
                trained=snapshot.trained,
                held=held,
                warm_start=warm_start,
            )
            model = version, snapshot.to_bytes()
            written[snapshot_record(version.version)] = model[1]
        self._repair()
        catalog = self.registry.save(self._lease, checkpoint, model, resumed)
        try:
            self.copy_to_disk(written)
        except Unavailable as error:
            logger.warning("arm %s: saved, but with no copy on this disk: %s", self.arm, error)
        return catalog

    def put_figures(self, figures: Mapping[str, Any]) -> None:
        self.registry.put_figures(self._lease, figures)

    def put_ads(self, data: bytes) -> None:
        self.registry.put_ads(self._lease, data)

    def copy_to_disk(self, at_hand: Mapping[str, bytes] | None = None) -> None:
        """Bring the disk's copy up to date. It needs no lease: a standby does it too."""
        if self._local:
            self._repair()
            mirror.copy(self.arm, self.registry, self._local, at_hand)

    def check(self) -> None:
        if self._lost.is_set():
            raise LeaseLost(f"the lease of arm {self.arm} ran out")

    def _repair(self) -> bool:
        lease = self._lease if self._holding else None
        if self._local is None or not mirror.repair(self.arm, self.registry, self._local, lease):
            return False
        logger.warning("arm %s: Redis was behind this disk, and is restored", self.arm)
        return True

    def _lock_folder(self) -> BinaryIO:
        """The first folder that no live process has: a frozen trainer keeps its own."""
        (parent := self._settings.data_dir / "arms" / self.arm).mkdir(parents=True, exist_ok=True)
        with lock_folder(parent):  # an eraser has a folder only while it has this lock too
            for slot in itertools.count():
                self.folder = parent / str(slot)
                if lock := try_lock(self.folder / "lock"):
                    break
        assert lock is not None
        return lock

    def _acquire(self, lock: BinaryIO) -> None:
        # The lock file names its last holder's lease. That holder has let go of the file, so it
        # is dead, and there is no need to wait for its lease to run out.
        lock.seek(0)
        dead = lock.read()
        self._lease = Lease.new(self.arm, self._settings.trainer.lease)
        self._lost.clear()
        self.registry.acquire(self._lease, dead)
        with suppress(OSError):
            lock.truncate(0)
            lock.write(self._lease.token)

    def _release(self) -> None:
        with suppress(Unavailable):  # it then runs out by itself
            self.registry.release(self._lease)

    def _keep_renewing(self, stack: ExitStack) -> None:
        done = threading.Event()
        thread = threading.Thread(target=self._renew, args=(done,), name="lease", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(min(1.0, self._lease.seconds / 4)):
            try:
                self.registry.renew(self._lease)
            except LeaseLost:
                self._lost.set()
                return
            except AdbanditError:
                continue  # the holder meets the same fault at its next call, and reports it
