"""`adbandit evaluate`: what another policy or model version would have earned."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from adbandit.errors import ConfigError
from adbandit.files.options import FileOptions
from adbandit_services.cli import click_files as flags
from adbandit_services.cli.options import Config, DataDir, Json


class Reward(StrEnum):
    ctr = "ctr"
    revenue = "revenue"


def register(app: typer.Typer) -> None:
    app.command()(evaluate)


def evaluate(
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
    reward: Annotated[Reward, typer.Option(help="Per impression.")] = Reward.ctr,
    config: Config = None,
    data_dir: DataDir = None,
    label: flags.Label = None,
    click_value: flags.ClickValue = None,
    propensity: flags.Propensity = None,
    ad_id: flags.AdId = None,
    position: flags.Position = None,
    ad_features: flags.AdFeatures = None,
    ads: flags.Ads = None,
    categorical: flags.Categorical = None,
    ignore: flags.Ignore = None,
    format: flags.Format = None,
    columns: flags.Columns = None,
    decimal: flags.Decimal = None,
    as_json: Json = False,
) -> None:
    """Estimate what another policy or model version would have earned on logged traffic."""
    from adbandit_services.cli import off_policy

    options = FileOptions(
        format=format,
        columns=flags.names(columns),
        decimal=decimal,
        label=label,
        click_value=click_value,
        ad_id=ad_id,
        position=position,
        propensity=propensity,
        ad_features=flags.names(ad_features),
        ads=ads,
        categorical=flags.names(categorical),
        ignore=flags.names(ignore),
        extra=[target] if target else [],
    )
    if not files and (target or label or propensity or ad_id or ads):
        raise ConfigError("column flags describe a file, and no file was named")
    if files and reward != Reward.ctr:
        raise ConfigError("a file has no prices: --reward revenue needs the event log")
    if target and (policy or arm or version is not None):
        raise ConfigError("--target is the whole policy: leave out --policy, --arm and --version")
    choice = off_policy.Choice(config, data_dir, arm, version, policy)
    if files:
        result = off_policy.on_files(files, options, choice)
    else:
        result = off_policy.on_log(choice, "ctr" if reward == Reward.ctr else "revenue")
    typer.echo(result.model_dump_json() if as_json else off_policy.summary(result))
    for warning in result.warnings:
        flags.warn(warning)
