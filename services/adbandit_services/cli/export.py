"""`adbandit export`."""

import sys
from contextlib import closing
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from adbandit.core.errors import AdbanditError
from adbandit_services.cli.options import Config, DataDir
from adbandit_services.cli.output import output


class Format(StrEnum):
    jsonl = "jsonl"
    parquet = "parquet"
    csv = "csv"


def export(
    out: Annotated[
        Path | None,
        typer.Option(help="FILE.jsonl, .parquet or, if labelled, .csv; .gz too. [default: stdout]"),
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(case_sensitive=False, help="[default: by the file's name, or else jsonl]"),
    ] = None,
    labelled: Annotated[
        bool, typer.Option("--labelled", help="A row for each impression, with its outcomes.")
    ] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Write the event log to a file. The services may go on running."""
    from adbandit.core.config import load_settings
    from adbandit.datasets.database import DuckDB
    from adbandit.datasets.export import LoggedEvents, write_jsonl, write_labelled, write_parquet
    from adbandit.datasets.labelled import label
    from adbandit.storage import replay
    from adbandit.storage.opening import open_existing_log

    format = format or _format_of(out)
    if format == Format.csv and not labelled:
        raise AdbanditError(
            "events are nested, which CSV cannot hold: use .jsonl or .parquet, or add --labelled"
        )
    if format == Format.parquet and out is None and sys.stdout.isatty():
        raise AdbanditError("Parquet is not text: name a file with --out")
    settings, where = load_settings(config, data_dir=data_dir), f" to {out}" if out else ""
    with closing(open_existing_log(settings)) as log, output(out, "events.jsonl") as file:
        if labelled:
            database, ends = DuckDB(), {name: held.stop for name, held in log.bounds().items()}
            count = write_labelled(
                label(partial(replay, log, None, ends), settings, database), format, file
            )
            typer.echo(f"Exported {count:,} impressions{where}.", err=True)
            return
        logged = LoggedEvents(log)
        (write_parquet if format == Format.parquet else write_jsonl)(logged, file)
    notes = [f"Exported {logged.read:,} events{where}"]
    if logged.malformed:
        notes.append(f"left out {logged.malformed:,} malformed records")
    if logged.expired:
        notes.append(f"retention deleted {logged.expired:,} meanwhile")
    typer.echo("; ".join(notes) + ".", err=True)


def _format_of(out: Path | None) -> Format:
    suffixes = {suffix.lower() for suffix in out.suffixes} if out else set()
    if suffixes & {".tsv", ".xlsx"}:
        raise AdbanditError("export writes .jsonl, .parquet or, with --labelled, .csv")
    if ".csv" in suffixes:
        return Format.csv
    return Format.parquet if suffixes & {".parquet", ".pq"} else Format.jsonl
