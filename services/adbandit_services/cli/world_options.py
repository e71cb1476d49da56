"""Flags that the commands which play a world share."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import ConfigError
from adbandit_services.cli.click_files import open_and_tell
from adbandit_services.cli.messages import warn

if TYPE_CHECKING:
    from adbandit.simulation.world import WorldSpec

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


def check_click_files(worlds: Iterable["WorldSpec"]) -> None:
    """Say once for each file how it is read and what looks wrong, before any run begins."""
    from adbandit.simulation.data.clicks import ClickFileSpec, TruthSpec, with_keys

    files = {(w.data, w.options): w for w in worlds if isinstance(w, ClickFileSpec)}
    for (data, options), world in files.items():
        if data.is_dir():
            continue
        rows = open_and_tell([data], options, with_keys).rows
        if isinstance(world, TruthSpec) and rows > world.rows:
            warn(f"only the first {world.rows:,} rows are used; --set rows={rows} takes them all")


def parse_seconds(text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from adbandit.core.config.base import Duration

    try:
        return float(TypeAdapter(Duration).validate_python(text))
    except ValidationError:
        raise ConfigError(f"--duration is above 0, such as 90, 90s or 10m, not {text!r}") from None
