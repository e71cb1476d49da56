"""`adbandit evaluate`: what another policy or model version would have earned."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import ConfigError
from adbandit_services.cli.click_files import NegativeRate, with_file_flags
from adbandit_services.cli.messages import warn
from adbandit_services.cli.options import Config, DataDir, Json

if TYPE_CHECKING:
    from adbandit.datasets.options import FileOptions


class Reward(StrEnum):
    ctr = "ctr"
    revenue = "revenue"
    conversions = "conversions"
    value = "value"


@with_file_flags
def evaluate(
    options: "FileOptions",
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Click logs with propensities. [default: the event log]"),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="ucb, thompson, greedy, epsilon, random or passthrough. "
            "[default: the arm's, or random where there is no model]",
        ),
    ] = None,
    arm: Annotated[str | None, typer.Option(help="Whose model ranks.")] = None,
    version: Annotated[int | None, typer.Option(help="[default: the serving one]")] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COL", help="A file's column of any policy's chance of each row."),
    ] = None,
    reward: Annotated[
        Reward, typer.Option(case_sensitive=False, help="Per impression.")
    ] = Reward.ctr,
    negative_rate: NegativeRate = 1.0,
    config: Config = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Estimate what another policy or model version would have earned on logged traffic."""
    from adbandit_services.cli import off_policy

    if not files and (target or options.model_fields_set):
        raise ConfigError("column flags describe a file, and no file was named")
    if not files and negative_rate < 1:
        raise ConfigError("--negative-rate describes a file; the event log keeps every impression")
    if files and reward != Reward.ctr:
        raise ConfigError(f"a file is judged by its clicks: --reward {reward} needs the event log")
    if target and (policy or arm or version is not None):
        raise ConfigError("--target is the whole policy: leave out --policy, --arm and --version")
    flags = off_policy.TargetFlags(config, data_dir, arm, version, policy)
    if files:
        options = options.but(extra=[target] if target else [], negative_rate=negative_rate)
        result = off_policy.on_files(files, options, flags, negative_rate)
    else:
        result = off_policy.on_log(flags, reward.value)
    typer.echo(result.model_dump_json() if as_json else off_policy.summary(result))
    for warning in result.warnings:
        warn(warning)
