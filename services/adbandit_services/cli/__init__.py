"""The `adbandit` command.

Each command module imports the library inside its function, which keeps `--help` quick.
"""

import sys
from typing import Annotated

import typer

from adbandit.core.errors import AdbanditError
from adbandit_services import memory
from adbandit_services.cli import (
    biller,
    demo,
    evaluate,
    export,
    forget,
    inspect,
    models,
    products,
    report,
    retract,
    serve,
    simulate,
    statement,
    traffic,
    train,
)

app = typer.Typer(
    help="An ad ranker that learns from its own traffic and explores on purpose.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    *(demo.demo, serve.serve, serve.ranker, serve.trainer, biller.biller, train.train),
    *(simulate.simulate, traffic.traffic, evaluate.evaluate),
    *(report.report, inspect.inspect, export.export, retract.retract, statement.statement),
    *(products.products, forget.forget),
):
    app.command()(_command)
app.add_typer(models.app, name="models")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"adbandit {version('adbandit')}")
        raise typer.Exit


@app.callback()
def _flags(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main() -> None:
    memory.freeze_imports()
    try:
        app(prog_name="adbandit")
    except AdbanditError as error:
        sys.exit(f"adbandit: {error}")
    except MemoryError:
        sys.exit("adbandit: out of memory; is a size in the flags or the settings too large?")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"adbandit: {where}{error.strerror or error}")
