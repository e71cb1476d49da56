"""`adbandit report`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from adbandit_services.cli.options import Config, DataDir, Json


def report(
    config: Config = None,
    data_dir: DataDir = None,
    as_json: Json = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write it as a page, with charts.")
    ] = None,
) -> None:
    """The A/B result so far, and the health of each arm's model."""
    from rich.console import Console

    from adbandit.evaluation.experiment.verdict import build_report, read_figures
    from adbandit.evaluation.report import page, terminal
    from adbandit_services.cli.registry import opened

    with opened(config, data_dir) as (settings, registry):
        figures = {arm: read_figures(registry.figures(arm)) for arm in settings.arms}
        catalogs = {arm: registry.catalog(arm) for arm in settings.arms}
    result = build_report(settings, figures, catalogs, time.time())
    if html:
        html.write_text(page.render(result), encoding="utf-8")
        typer.echo(f"Wrote {html}", err=True)
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        console = Console()
        terminal.show(result, console if console.is_terminal else Console(width=200))
