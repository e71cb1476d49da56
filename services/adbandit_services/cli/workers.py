"""Starting several workers on this machine, and joining those that torchrun has started."""

import atexit
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import AdbanditError, ConfigError

if TYPE_CHECKING:
    from adbandit.core.config import Settings
    from adbandit.core.workers.process_group import ProcessGroup

Workers = Annotated[
    int, typer.Option(min=1, max=256, help="Processes that share the work, and learn one model.")
]
PATIENCE = (
    7 * 86400.0
)  # seconds; the leader of `train` may sort for hours, and a death shows at once


def under_torchrun(workers: int) -> bool:
    started = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
    if started > 1 and workers not in (1, started):
        raise ConfigError(f"torchrun has started {started} workers; leave out --workers {workers}")
    return started > 1


@contextmanager
def joined(
    settings: "Settings | None",
    seconds: float,
    file: Path | None = None,
    place: Sequence[int] = (),
    quiet: bool = False,
) -> Iterator["ProcessGroup"]:
    from adbandit.core.workers.process_group import ProcessGroup, WorkerLost
    from adbandit.training.distributed import GlooLink

    try:
        process_group = ProcessGroup(link := GlooLink(seconds, file, place), settings)
        yield process_group
    except WorkerLost as error:
        # A collective that was cut short can hold up the interpreter's exit for ever.
        if not quiet:
            print(f"adbandit: {error}", file=sys.stderr, flush=True)
        atexit._run_exitfuncs()  # these remove the temporary folders
        os._exit(1)
    link.close()


def run_trainers(workers: int, args: Sequence[str]) -> None:
    """`adbandit trainer ARGS` under torch's own agent, which restarts all if one fails."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    # They meet in files, so that nothing listens beyond this machine.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    for name in ("agent.server.api", "multiprocessing.api"):  # the workers say what went wrong
        logging.getLogger(f"torch.distributed.elastic.{name}").disabled = True
    with tempfile.TemporaryDirectory(prefix="adbandit-workers-") as folder:
        config = LaunchConfig(
            *(1, 1, workers),
            run_id="adbandit",
            rdzv_backend="c10d",
            rdzv_endpoint=f"{folder}/agent",
            rdzv_configs={"store_type": "file"},
            max_restarts=2**31,
            local_addr="127.0.0.1",
        )
        command = ["-P", "-m", "adbandit_services", "trainer", *args, f"--meet={folder}"]
        with suppress(SignalException):
            elastic_launch(config, sys.executable)(*command)
        if (refusal := Path(folder, "refusal")).exists():
            raise AdbanditError(refusal.read_text())


@contextmanager
def launched(folder: Path, stop: threading.Event) -> Iterator[None]:
    """For a worker of `run_trainers`: it ends with the agent, and a bad setting ends them all."""

    def follow(parent: int) -> None:
        while os.getppid() == parent and not stop.wait(0.5):
            pass
        stop.set()

    threading.Thread(target=follow, args=[os.getppid()], daemon=True).start()
    try:
        yield
    except AdbanditError as error:
        (folder / "refusal").write_text(str(error))


@contextmanager
def process_group_to_train(workers: int) -> Iterator["ProcessGroup"]:
    """This process leads, unless torchrun says otherwise."""
    from adbandit.core.workers.process_group import ProcessGroup

    with ExitStack() as stack:
        if under_torchrun(workers):
            process_group = stack.enter_context(joined(None, PATIENCE))
        elif workers > 1:
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "workers")
            spawn = multiprocessing.get_context("spawn").Process
            helpers = [spawn(target=_help, args=(n, workers, file)) for n in range(1, workers)]
            for helper in helpers:  # before torch is imported here, so that all do so at once
                helper.daemon = True
                helper.start()
            with _watching([helper.sentinel for helper in helpers]):
                process_group = stack.enter_context(joined(None, PATIENCE, file, (0, workers)))
        else:
            process_group = ProcessGroup()
        if not process_group.rank:
            stack.callback(process_group.dismiss)
        yield process_group


@contextmanager
def _watching(sentinels: Iterable[int]) -> Iterator[None]:
    """Until they have met, no connection would tell of a helper's death."""

    def died(*_: object) -> None:
        if wait(list(sentinels), 0.1):
            raise AdbanditError("a worker has died at its start")

    before = signal.signal(signal.SIGCHLD, died)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, before)


def _help(rank: int, workers: int, file: Path) -> None:
    from adbandit_services import memory

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the leader gets Ctrl-C too, and ends this
    memory.keep()
    with joined(None, PATIENCE, file, (rank, workers), quiet=True) as process_group:
        import adbandit.training.learner  # noqa: F401  (while the leader reads the files)

        process_group.follow()
