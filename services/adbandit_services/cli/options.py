"""Flags that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

_YEAR_2001 = 1e9

Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.", show_default=False)]
DataDir = Annotated[
    Path | None, typer.Option(help="Where events and models are kept. [default: adbandit-data]")
]
Arm = Annotated[str | None, typer.Option(help="Needed where there are several.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def age_or_seconds(text: str, now: float) -> float | None:
    """The time that an age such as 2h, or seconds since 1970, stands for."""
    from adbandit.core.config.base import parse_duration
    from adbandit.core.wire.schema import MAX_SECONDS

    with suppress(ValueError):
        seconds = float(str(parse_duration(text)))
        if text.strip()[-1].isalpha() and 0 <= seconds < now:
            return now - seconds
        if _YEAR_2001 <= seconds <= MAX_SECONDS:  # less could be an age, or a date's digits
            return seconds
    return None
