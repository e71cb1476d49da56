"""The flags that describe click files, and opening them, for every command that reads some."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adbandit.core.errors import ConfigError
from adbandit_services.cli.messages import progress_bar, tell, warn
from adbandit_services.cli.threads import limit_threads

if TYPE_CHECKING:
    from adbandit.core.config import Settings
    from adbandit.core.process_group import ProcessGroup
    from adbandit.datasets.log import ClickLog
    from adbandit.datasets.options import FileOptions
    from adbandit.datasets.roles import Role

_MOST_NAMED = 16
_ROLES = ["label", "impressions", "event", "request id", "ad id", "time", "position", "propensity"]
_ROLES += ["conversion", "ad feature", "context", "extra", "ignored"]
_FLAGS = {
    "label": ("COL", "The label: a column's name, or its number from 0."),
    "click_value": ("TEXT", "The label's value that means a click."),
    "impressions": ("COL", "A row stands for this many, and the label is a count."),
    "event": ("COL", "Says whether a row is an impression or a click."),
    "clicks": ("FILE", "The clicks, joined by the request's or the impression's id."),
    "conversion": ("COL", "Says which clicks converted, to learn conversions too."),
    "time": ("COL", "Rows are learnt in its order."),
    "ad_id": ("COL", "The ad's id."),
    "position": ("COL", "The slot, counted from 0 or from 1."),
    "propensity": ("COL", "The logged chance of showing this ad here."),
    "ad_features": ("A,B", "Ad features; the rest are context."),
    "ads": ("FILE", "More ad features, a row for each ad id."),
    "categorical": ("A,B", "Columns whose numbers are codes."),
    "sets": ("A,B", "Columns whose cells hold several values, as in a|b|c."),
    "ignore": ("A,B", "Columns that are no features."),
    "format": ("NAME", "csv, tsv, jsonl, parquet or criteo. [default: by content]"),
    "encoding": ("NAME", "Such as cp1251. [default: UTF-8, UTF-16 or Windows-1252]"),
    "columns": ("A,B", "Names for a file without a header."),
    "decimal": ("MARK", "The decimal mark, where 1,234 could be either."),
}


def _check_rate(rate: float) -> float:
    if not 0 < rate <= 1:
        raise ConfigError(f"--negative-rate is above 0 and at most 1, not {rate:g}")
    return rate


NegativeRate = Annotated[
    float, typer.Option(help="The share of non-clicks that the log kept.", callback=_check_rate)
]


def with_file_flags(
    command: Callable[..., None], names: Sequence[str] = tuple(_FLAGS)
) -> Callable[..., None]:
    """Put the flags in the place of a command's first parameter, which gets their `FileOptions`."""

    @wraps(command)
    def run(**given: Any) -> None:
        limit_threads(given.get("workers", 1))
        from adbandit.datasets.options import FileOptions

        flags = {name: flag for name in names if (flag := given.pop(name)) is not None}
        # A list flag takes `a,b`, and may be repeated.
        lists = {name: ",".join(flag) for name, flag in flags.items() if isinstance(flag, list)}
        command(FileOptions(**flags | lists), **given)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *map(_parameter, names)]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(name: str) -> inspect.Parameter:
    metavar, text = _FLAGS[name]
    kind = list[str] | None if metavar == "A,B" else str | None
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def open_and_tell(
    paths: Sequence[Path],
    options: "FileOptions",
    reword: Callable[[str], str] = str,
    settings: "Settings | None" = None,
    process_group: "ProcessGroup | None" = None,
) -> "ClickLog":
    """Check the files, and tell the user on stderr how they are read and what looks wrong."""
    from adbandit.datasets.log import ClickLog
    from adbandit.datasets.source import FileError

    try:
        with progress_bar("Reading") as progress:
            log = ClickLog(paths, options, progress, settings, process_group)
            leaks = list(log.leaks())
    except FileError as error:
        raise FileError(reword(str(error))) from None
    sales = f" and {log.conversions:,} conversions" * bool(log.conversions)
    counted = f", in {log.length:,} rows" * (log.length != log.rows)
    counted += f", from {log.files:,} files" * (log.files > 1)
    rate = f"{log.clicks / log.rows:.2%}"
    tell(f"  {log.rows:,} impressions with {log.clicks:,} clicks ({rate}){sales}{counted}")
    tell_roles(sorted(log.roles, key=lambda told: _ROLES.index(told.role)))
    tell(f"  order: {log.order}")
    for message in (*log.warnings, *leaks):
        warn(reword(message))
    return log


def tell_roles(roles: Sequence["Role"]) -> None:
    groups: dict[str, list[str]] = {}
    for column, role, detail in roles:
        groups.setdefault(f"{role} ({detail})" if detail else role, []).append(column)
    for role, columns in groups.items():
        if len(columns) > _MOST_NAMED:
            more = f"{len(columns) - _MOST_NAMED + 1} more"
            columns = [*columns[: _MOST_NAMED - 2], more, columns[-1]]
        tell(f"  {role}: {', '.join(columns)}")
