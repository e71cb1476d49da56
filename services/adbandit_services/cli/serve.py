"""`adbandit serve`, `ranker` and `trainer`."""

import logging
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import AdbanditError, ConfigError
from adbandit_services.cli import workers as process_groups
from adbandit_services.cli.options import Config, DataDir
from adbandit_services.cli.threads import limit_threads

if TYPE_CHECKING:
    from adbandit.core.config import Settings

Host = Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(help="0 picks a free one. [default: 8000]")]
Workers = Annotated[int | None, typer.Option(help="Ranker processes. [default: 1]")]


def serve(
    config: Config = None,
    data_dir: DataDir = None,
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
) -> None:
    """Run the ranker, the trainer and the biller, and restart whichever dies."""
    settings = begin("serve", config, data_dir=data_dir, host=host, port=port, workers=workers)
    _supervise(settings, config, trainer=True)


def ranker(
    config: Config = None,
    data_dir: DataDir = None,
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
    inherited: Annotated[int | None, typer.Option("--socket", hidden=True)] = None,
) -> None:
    """Run the ranker alone: answer /rank and /feedback with the latest models."""
    from adbandit_services.process import listen

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy starts a thread for each core
    settings = begin("ranker", config, data_dir=data_dir, host=host, port=port, workers=workers)
    if inherited is None and settings.workers > 1:
        _supervise(settings, config, trainer=False)
        return
    own = inherited is None
    with listen(settings, settings.port) if own else socket.socket(fileno=inherited) as listener:
        from adbandit_services.eraser import start_eraser
        from adbandit_services.ranker.app import run_worker

        if own:  # or else the supervisor has one
            start_eraser(settings)
        run_worker(settings, listener)


def trainer(
    config: Config = None,
    data_dir: DataDir = None,
    arm: Annotated[
        list[str] | None, typer.Option(help="Train only this arm; may be repeated. [default: all]")
    ] = None,
    host: Host = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For /metrics. [default: 8001]")
    ] = None,
    workers: process_groups.Workers = 1,
    listen: Annotated[bool, typer.Option(hidden=True)] = True,
    meet: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the trainer alone: learn from the log and publish models.

    A second trainer for an arm is a standby, and takes over when the first dies.
    """
    limit_threads(workers)
    from adbandit.core.process_group import ProcessGroup
    from adbandit_services.access import refuse_open_door
    from adbandit_services.process import stop_on_signals

    settings = begin("trainer", config, data_dir=data_dir, host=host)
    if listen:  # before any worker starts
        refuse_open_door(settings)
    arms = dict.fromkeys(name for names in arm or settings.arms for name in names.split(","))
    if unknown := [name for name in arms if name not in settings.arms]:
        raise ConfigError(f"there is no arm {unknown[0]}; the arms are {', '.join(settings.arms)}")
    if listen and not meet:  # or else the process that started this one has one
        from adbandit_services.eraser import start_eraser

        start_eraser(settings)
    if not (several := process_groups.under_torchrun(workers)) and workers > 1:
        flags = {"config": config, "data-dir": data_dir, "host": host, "port": port}
        args = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        process_groups.run_trainers(workers, [*args, f"--arm={','.join(arms)}"])
        return
    stop = stop_on_signals()
    with ExitStack() as stack:
        process_group = ProcessGroup()
        if meet:
            stack.enter_context(process_groups.launched(meet, stop))
        if several:
            file, seconds = meet and meet / "workers", settings.trainer.worker_timeout
            process_group = stack.enter_context(process_groups.joined(seconds, file))
        if process_group.rank:  # what it could say, rank 0 says too
            logging.disable()
        else:
            if listen:
                show_metrics(settings, _asked_port(settings, port), settings.trainer.port)
            if several:
                logging.getLogger(__name__).info("leading %d workers", process_group.size)

        from adbandit_services.trainer.loop import run_trainer

        run_trainer(settings, list(arms), stop, process_group)
    # Only a failure makes torch's agent start the workers again.
    if (not process_group.rank and not (meet / "refusal").exists()) if meet else not stop.is_set():
        raise typer.Exit(1)


def begin(role: str, config: Path | None, **flags: object) -> "Settings":
    from adbandit.core.config import load_settings
    from adbandit_services.process import prepare_data_dir, start_logging

    settings = load_settings(config, os.environ, **flags)
    prepare_data_dir(settings)
    start_logging(role)
    return settings


def _supervise(settings: "Settings", config: Path | None, trainer: bool) -> None:
    from adbandit.storage import open_log, open_registry
    from adbandit_services.cli.family import run_family
    from adbandit_services.eraser import start_eraser
    from adbandit_services.process import listen

    for store in (open_registry, open_log):
        store(settings).close()  # refuses a bad setting once, not in each child
    flags = [f"--data-dir={settings.data_dir}", *([f"--config={config}"] if config else [])]
    with listen(settings, settings.port) as listener:
        start_eraser(settings)
        run_family(listener, settings, trainer, flags)


def _asked_port(settings: "Settings", flag: int | None) -> int | None:
    configured = "port" in settings.trainer.model_fields_set
    return settings.trainer.port if flag is None and configured else flag


def show_metrics(settings: "Settings", port: int | None, default: int) -> None:
    from adbandit_services import metrics_server
    from adbandit_services.access import Access
    from adbandit_services.process import listen

    try:
        listener = listen(settings, default if port is None else port)
    except AdbanditError as error:
        if port is not None:
            raise
        # Nobody asked for this port, and most likely the process that this stands by for has it.
        logging.getLogger(__name__).warning("%s; give --port to have /metrics", error)
    else:
        metrics_server.serve(listener, Access(settings))
