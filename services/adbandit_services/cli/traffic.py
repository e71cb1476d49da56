"""`adbandit traffic`: a simulated ad server."""

import math
import os
import signal
from typing import Annotated

import typer

from adbandit.core.errors import ConfigError
from adbandit_services.cli.world_options import (
    Data,
    Keys,
    check_click_files,
    parse_keys,
    parse_seconds,
)


def traffic(
    url: Annotated[str, typer.Option(help="The ranker's address.")] = "http://127.0.0.1:8000",
    world: Annotated[str, typer.Option(help="A built-in world or a TOML file.")] = "demo",
    rate: Annotated[
        float | None, typer.Option(help="Requests a second, at most. [default: the world's]")
    ] = None,
    requests: Annotated[
        int | None, typer.Option(min=1, help="Stop after so many. [default: the world's]")
    ] = None,
    duration: Annotated[str | None, typer.Option(help="Stop after 90, 90s or 10m.")] = None,
    forever: Annotated[bool, typer.Option("--forever", help="Stop only at Ctrl-C.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Which draw of the world.")] = 0,
    data: Data = None,
    keys: Keys = None,
) -> None:
    """Play a world against a running ranker. An API key is read from ADBANDIT_API_KEY."""
    if (requests is not None) + (duration is not None) + forever > 1:
        raise ConfigError("give only one of --requests, --duration and --forever")
    if rate is not None and not 0 < rate < math.inf:
        raise ConfigError("--rate should be a number above 0")
    seconds = math.inf if forever else None if duration is None else parse_seconds(duration)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from adbandit.simulation.worlds import load_world
    from adbandit_services.simulator.traffic import Plan, run_traffic

    spec = load_world(world, **{"data": data, **parse_keys(keys)})
    check_click_files([spec])
    run_traffic(url, os.environ.get("ADBANDIT_API_KEY"), Plan(spec, seed, rate, requests, seconds))
