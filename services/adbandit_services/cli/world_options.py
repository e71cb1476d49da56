"""Flags that the commands which play a world share."""

import tomllib
from pathlib import Path
from typing import Annotated

import typer

from adbandit.errors import ConfigError

Data = Annotated[
    Path | None, typer.Option(help="The file or folder of a world that is made from real data.")
]
Keys = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replace a key of the world file; repeatable."),
]


def parse_keys(pairs: list[str] | None) -> dict[str, object]:
    """A value is TOML, and text needs no quotes."""
    keys: dict[str, object] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"--set {pair}: should be KEY=VALUE")
        try:
            keys[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            keys[key.strip()] = value
    return keys


def parse_seconds(text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from adbandit.config.base import Duration

    try:
        return float(TypeAdapter(Duration).validate_python(text))
    except ValidationError:
        raise ConfigError("--duration should be above 0, such as 90, 90s or 10m") from None
