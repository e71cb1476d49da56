"""The flags that describe click files, and opening them, for every command that reads some."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.files.options import FileOptions

if TYPE_CHECKING:
    from adbandit.files.log import ClickLog

_MOST_NAMED = 16
_ROLES = ("label", "ad id", "position", "propensity", "ad feature", "context", "extra", "ignored")


def _option(metavar: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=text, show_default=False)
    return option


Label = Annotated[str | None, _option("COL", "The label: a column's name, or its number from 0.")]
ClickValue = Annotated[str | None, _option("TEXT", "The label's value that means a click.")]
AdId = Annotated[str | None, _option("COL", "The ad's id.")]
Position = Annotated[str | None, _option("COL", "The slot, counted from 0 or from 1.")]
Propensity = Annotated[str | None, _option("COL", "The logged chance of showing this ad here.")]
AdFeatures = Annotated[list[str] | None, _option("A,B", "Ad features; the rest are context.")]
Ads = Annotated[Path | None, _option("FILE", "More ad features, a row for each ad id.")]
Categorical = Annotated[list[str] | None, _option("A,B", "Columns whose numbers are codes.")]
Ignore = Annotated[list[str] | None, _option("A,B", "Columns that are no features.")]
Columns = Annotated[list[str] | None, _option("A,B", "Names for a file without a header.")]
Decimal = Annotated[str | None, _option("MARK", "The decimal mark, where 1,234 could be either.")]
Format = Annotated[
    str | None, _option("NAME", "csv, tsv, jsonl, parquet or criteo. [default: by content]")
]


def names(flags: Sequence[str] | None) -> list[str]:
    """A list flag takes `a,b`, and may be repeated."""
    return [name.strip() for flag in flags or () for name in flag.split(",") if name.strip()]


@contextmanager
def progress_bar(task: str) -> Iterator[Callable[[float], None]]:
    """On stderr, so that stdout holds the result alone. Takes the share that is done."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        job = bar.add_task(f"{task:<9}", total=1)
        yield lambda done: bar.update(job, completed=done)
        bar.update(job, completed=1)


def tell(message: str) -> None:
    typer.echo(message, err=True)


def warn(message: str) -> None:
    tell(f"warning: {message}")


def open_log(paths: Sequence[Path], options: FileOptions) -> "ClickLog":
    """Check the files, and tell the user on stderr how they are read and what looks wrong."""
    from adbandit.files.leaks import find_leaks
    from adbandit.files.log import ClickLog

    with progress_bar("Reading") as progress:
        log = ClickLog(paths, options, progress)
        leaks = list(find_leaks(chunk.examples for chunk in log.chunks()))
    groups: dict[str, list[str]] = {}
    for column, role, detail in sorted(log.roles, key=lambda told: _ROLES.index(told.role)):
        groups.setdefault(f"{role} ({detail})" if detail else role, []).append(column)
    for role, columns in groups.items():
        if len(columns) > _MOST_NAMED:
            more = f"{len(columns) - _MOST_NAMED + 1} more"
            columns = [*columns[: _MOST_NAMED - 2], more, columns[-1]]
        tell(f"  {role}: {', '.join(columns)}")
    for message in (*log.warnings, *leaks):
        warn(message)
    return log
