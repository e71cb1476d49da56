"""The `adbandit` command.

Each command module imports the library inside its function, which keeps `--help` quick.
"""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from adbandit.errors import AdbanditError

_COMMANDS = ("demo", "serve", "train", "simulate", "traffic", "evaluate", "report", "models", "export")

app = typer.Typer(
    help="An ad ranker that learns from its own traffic and explores on purpose.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in _COMMANDS:
    if find_spec(f"{__name__}.{_name}"):
        import_module(f"{__name__}.{_name}").register(app)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    try:
        app(prog_name="adbandit")
    except AdbanditError as error:
        sys.exit(f"adbandit: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"adbandit: {where}{error.strerror or error}")
