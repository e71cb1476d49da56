"""Supervising ranker processes on one socket, perhaps with a trainer and a biller."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from adbandit.campaigns.store.location import has_database
from adbandit.core.config import Settings
from adbandit.storage.locks import try_lock
from adbandit_services.cli.supervisor import Child, Supervisor

_PREFIX = "adbandit-metrics-"


def run_family(
    listener: socket.socket, settings: Settings, trainer: bool, flags: Sequence[str]
) -> None:
    """The socket stays open here, so callers wait through a worker's restart and get no error."""
    from prometheus_client.multiprocess import mark_process_dead

    socket_number = listener.fileno()
    with (
        _metrics_folder() as folder,
        Supervisor(lambda pid: mark_process_dead(pid, folder)) as supervisor,
    ):
        env = {"PROMETHEUS_MULTIPROC_DIR": folder}
        for _ in range(settings.workers):
            args = ["ranker", *flags, "--socket", str(socket_number)]
            supervisor.start(Child("ranker", args, env=env, pass_fds=[socket_number]))
        if trainer:
            supervisor.start(Child("trainer", ["trainer", *flags, "--no-listen"], env=env))
            # A service with no campaigns has no database, and needs no biller.
            if not supervisor.run(until=lambda: has_database(settings)):
                return
            supervisor.start(Child("biller", ["biller", *flags, "--no-listen"], env=env))
        supervisor.run()


@contextmanager
def _metrics_folder() -> Iterator[str]:
    # In memory where possible: the files are mapped, and on a full disk a write to one is fatal.
    base = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())
    _sweep(base)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=base) as folder:
        lock = try_lock(Path(folder, "new"))
        assert lock is not None
        with lock:
            Path(folder, "new").rename(Path(folder, "lock"))
            yield folder


def _sweep(base: Path) -> None:
    """Remove the folders that killed supervisors left."""
    for folder in base.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            ours = not folder.is_symlink() and folder.stat().st_uid == os.getuid()
            if ours and (folder / "lock").exists() and (lock := try_lock(folder / "lock")):
                with lock:
                    shutil.rmtree(folder)
