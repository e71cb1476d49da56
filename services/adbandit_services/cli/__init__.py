"""The `adbandit` command.

Each command module imports the library inside its function, which keeps `--help` quick.
"""

import sys

import typer

from adbandit.errors import AdbanditError
from adbandit_services.cli import (
    demo,
    evaluate,
    export,
    models,
    report,
    serve,
    simulate,
    traffic,
    train,
)

app = typer.Typer(
    help="An ad ranker that learns from its own traffic and explores on purpose.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (demo, serve, train, simulate, traffic, evaluate, report, models, export):
    _module.register(app)


def main() -> None:
    try:
        app(prog_name="adbandit")
    except AdbanditError as error:
        sys.exit(f"adbandit: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"adbandit: {where}{error.strerror or error}")
