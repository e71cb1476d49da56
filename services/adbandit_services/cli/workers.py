"""Starting several workers on this machine, and joining those that torchrun has started."""

import atexit
import io
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn, TypeVar

import typer

from adbandit.core.errors import AdbanditError, ConfigError
from adbandit_services import memory

if TYPE_CHECKING:
    from adbandit.core.process_group import ProcessGroup

T = TypeVar("T")
Workers = Annotated[
    int, typer.Option(min=1, max=256, help="Processes that share the work, and learn one model.")
]
PATIENCE = 7 * 86400.0  # seconds; a rank of `train` may sort for hours, and a death shows at once
_SPAWN = multiprocessing.get_context("spawn").Process


def under_torchrun(workers: int) -> bool:
    started = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
    if started > 1 and workers not in (1, started):
        raise ConfigError(f"torchrun has started {started} workers; leave out --workers {workers}")
    return started > 1


@contextmanager
def joined(seconds: float, file: Path | None = None) -> Iterator["ProcessGroup"]:
    from adbandit.core.process_group import ProcessGroup, WorkerLost
    from adbandit.training.distributed import GlooTransport

    try:
        yield ProcessGroup(transport := GlooTransport(seconds, file))
    except WorkerLost as error:
        # A collective that was cut short can hold up the interpreter's exit for ever.
        print(f"adbandit: {error}", file=sys.stderr, flush=True)
        _exit_at_once(1)
    transport.close()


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


def prepare_process() -> None:
    """For a worker of `train`, before it imports Arrow."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own gives pages back
    memory.keep()
    memory.use_huge_pages()


def run_on_workers(workers: int, program: Callable[["ProcessGroup"], T]) -> T | None:
    """Every rank runs it. This process is rank 0 and has a result, unless torchrun says not."""
    if under_torchrun(workers):
        with joined(PATIENCE) as process_group:
            return _run(program, process_group)
    if workers == 1:
        from adbandit.core.process_group import ProcessGroup

        with _tidying_up():
            return program(ProcessGroup())
    # A fork spares the others Python's start, but a library's thread might hold a lock.
    forks = sys.platform == "linux" and "numpy" not in sys.modules
    start = multiprocessing.get_context("fork").Process if forks else _SPAWN
    with _tidying_up(), ExitStack() as stack:
        # A forked worker would remove a `TemporaryDirectory` when it ends.
        folder, links = tempfile.mkdtemp(prefix="adbandit-"), list[Connection]()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        for rank in range(1, workers):
            own, theirs = multiprocessing.Pipe()
            links.append(own)
            place = rank, workers, folder, [theirs]
            other = start(target=_join, args=(program, place, links * forks), daemon=True)
            other.start()
            theirs.close()
            stack.callback(_end, other)
        return _run_locally(program, 0, workers, folder, links)


@contextmanager
def _tidying_up() -> Iterator[None]:
    """SIGTERM unwinds the block, so that its temporary folders go."""
    stopped = threading.Event()

    def stop(*_: object) -> NoReturn:
        stopped.set()
        raise SystemExit

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        if stopped.is_set():  # DuckDB puts an error of its own in that one's place
            sys.exit(128 + signal.SIGTERM)


def _run(program: Callable[["ProcessGroup"], T], process_group: "ProcessGroup") -> T | None:
    """Only rank 0 speaks. It is told of the others' errors."""
    if not process_group.rank:
        with process_group.together():
            return program(process_group)
    with redirect_stderr(io.StringIO()), process_group.together():
        program(process_group)
    return None


def _run_locally(
    program: Callable[["ProcessGroup"], T],
    rank: int,
    size: int,
    folder: str,
    links: Sequence[Connection],
) -> T | None:
    from adbandit.core.outboxes import OutboxTransport
    from adbandit.core.process_group import ProcessGroup, WorkerLost

    try:
        return _run(program, ProcessGroup(OutboxTransport(rank, size, Path(folder), links)))
    except WorkerLost as error:
        raise AdbanditError(str(error)) from None


def _join(
    program: Callable[["ProcessGroup"], object],
    place: tuple[int, int, str, Sequence[Connection]],
    inherited: Iterable[Connection],
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # rank 0 gets Ctrl-C too, and ends this
    for link in inherited:  # or rank 0's death would not close it
        link.close()
    memory.freeze_imports()
    prepare_process()
    tempfile.tempdir = place[2]  # a killed worker cannot tidy up
    with suppress(Exception):
        _run_locally(program, *place)
    _exit_at_once(0)


def _end(worker: BaseProcess) -> None:
    """Once rank 0 has a result or an error, nothing that another could still do is of use."""
    worker.kill()
    worker.join()


def _exit_at_once(status: int) -> NoReturn:
    atexit._run_exitfuncs()  # these remove the temporary folders
    os._exit(status)
