"""`adbandit statement`."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from adbandit.core.errors import AdbanditError, ConfigError, InvalidRequest
from adbandit_services.cli.messages import tell
from adbandit_services.cli.options import Config, DataDir, Json, age_or_seconds
from adbandit_services.cli.output import output

_WHEN = "a date, ISO 8601 (in `timezone` without a zone), seconds since 1970, or an age such as 7d"
_TEXTS = 3  # columns, before those of figures


def statement(
    advertiser: Annotated[str | None, typer.Option(metavar="NAME", help="[default: all]")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Give {_WHEN}.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Up to, and without; a date is included.")
    ] = None,
    as_json: Json = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write it for a spreadsheet.")
    ] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """The charges and credits that were posted in a period, for each campaign and day."""
    from adbandit.campaigns import statement as formats
    from adbandit.campaigns.accounts import Accounts
    from adbandit.campaigns.store.database import Database
    from adbandit.core.config import load_settings

    if out and out.suffix.lower() in (".json", ".jsonl", ".parquet", ".tsv", ".xls", ".xlsx"):
        raise ConfigError("--out writes CSV, so name a FILE.csv; --json prints JSON")
    now, settings = time.time(), load_settings(config, data_dir=data_dir)
    period = _moment("--since", since, now), _moment("--until", until, now)
    with closing(Database.open(settings)) as database:
        if not database.exists():
            raise AdbanditError(
                f"there are no campaigns in {settings.data_dir}; check --data-dir, "
                "or the setting `database`"
            )
        try:
            rows = Accounts(database, settings).exact_statement(advertiser, *period)
        except InvalidRequest as error:
            first = error.problems[0]
            raise ConfigError(f"--{first['loc'][-1]}: {first['msg']}") from None
    if out:
        with output(out, "statement.csv") as file:
            file.write(formats.as_csv(rows).encode())
        tell(f"Wrote {len(rows):,} {'row' if len(rows) == 1 else 'rows'} to {out}.")
    if as_json:
        typer.echo(_without_controls(formats.as_json(rows).decode()))
    elif not out:
        typer.echo(_table([formats.HEADINGS, *formats.as_cells(rows)]))
    if since or until:  # the service may have been given other settings
        tell(f"Dates and times without a zone were read in {settings.timezone}.")


def _moment(flag: str, text: str | None, now: float) -> str | float | None:
    if text is None:
        return None
    if seconds := age_or_seconds(text, now):
        return seconds
    with suppress(ValueError):
        datetime.fromisoformat(text.strip())
        return text
    raise ConfigError(f"{flag} {text!r} is no time: give {_WHEN}")


def _table(rows: Sequence[Sequence[str]]) -> str:
    """No amount is wrapped or cut off, however narrow the terminal is."""
    from rich.cells import cell_len

    plain = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*plain, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < _TEXTS else gap + cell

    head, *body, total = ("  ".join(map(padded, range(len(row)), row)) for row in plain)
    rule = "-" * len(head)
    return "\n".join([head, rule, *body, *[rule] * bool(body), total])


def _without_controls(json: str) -> str:
    """JSON escapes only the lowest of the codes that steer a terminal."""
    return json.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)})
