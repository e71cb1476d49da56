"""Progress, notes and warnings. They go to stderr, so that stdout holds the result alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer


@contextmanager
def progress_bar(task: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share of the task that is done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = (
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        job = bar.add_task(f"{task:<9}", total=1)
        try:
            yield lambda done: bar.update(job, completed=done)
        except BaseException:
            # The error's message stands alone.
            bar.live.transient, console.quiet = True, not console.is_terminal
            raise
        bar.update(job, completed=1)


def tell(message: str) -> None:
    typer.echo(message, err=True)


def warn(message: str) -> None:
    tell(f"warning: {message}")
