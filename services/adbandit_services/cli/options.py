"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.", show_default=False)]
DataDir = Annotated[
    Path | None, typer.Option(help="Where events and models are kept. [default: adbandit-data]")
]
Arm = Annotated[str | None, typer.Option(help="Needed where there are several.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
