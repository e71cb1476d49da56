"""`adbandit train`: warm start an arm from click files."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from adbandit.errors import ConfigError
from adbandit.files.options import FileOptions
from adbandit_services.cli import click_files as flags
from adbandit_services.cli.options import Config, DataDir, Json

_FIGURES = {
    "auc": ("AUC", ".4f"),
    "pr_auc": ("PR AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "rce": ("RCE", ".2f"),
    "calibration": ("predicted / observed", ".3f"),
}


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    files: Annotated[
        list[Path], typer.Argument(help="Click logs in time order: CSV, TSV, JSON Lines, Parquet.")
    ],
    config: Config = None,
    data_dir: DataDir = None,
    arm: Annotated[str | None, typer.Option(help="Needed where there are several.")] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Passes over the rows. [default: the model's]")
    ] = None,
    holdout: Annotated[float, typer.Option(help="The last share of rows, scored first.")] = 0.2,
    negative_rate: Annotated[
        float, typer.Option(help="The share of non-clicks that the log kept.")
    ] = 1.0,
    no_publish: Annotated[bool, typer.Option("--no-publish", help="Score; store nothing.")] = False,
    label: flags.Label = None,
    click_value: flags.ClickValue = None,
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
    """Warm start an arm's model from click logs, and publish it."""
    from adbandit.config import load_settings
    from adbandit_services.cli.warm_start import Plan, warm_start

    if not 0 <= holdout < 1:
        raise ConfigError(f"--holdout is a share from 0 to below 1, such as 0.2, not {holdout:g}")
    if not 0 < negative_rate <= 1:
        raise ConfigError(f"--negative-rate is above 0 and at most 1, not {negative_rate:g}")
    settings = load_settings(config, data_dir=data_dir)
    options = FileOptions(
        format=format,
        columns=flags.names(columns),
        decimal=decimal,
        label=label,
        click_value=click_value,
        ad_id=ad_id,
        position=position,
        ad_features=flags.names(ad_features),
        ads=ads,
        categorical=flags.names(categorical),
        known_categorical=settings.features.categorical,
        ignore=flags.names(ignore),
    )
    plan = Plan(
        _choose_arm(arm, list(settings.arms)), holdout, epochs, negative_rate, not no_publish
    )
    result = warm_start(settings, files, options, plan)
    typer.echo(json.dumps(result) if as_json else _summary(result))


def _choose_arm(arm: str | None, arms: list[str]) -> str:
    arm = arm or (arms[0] if len(arms) == 1 else "default")
    if arm not in arms:
        raise ConfigError(f"there is no arm {arm!r}; give --arm one of: {', '.join(arms)}")
    return arm


def _summary(result: dict[str, Any]) -> str:
    lines = [f"{result['rows']:,} rows, {result['clicks']:,} clicks."]
    if result["holdout_rows"]:
        lines.append(f"On the last {result['holdout_rows']:,} rows, before learning them:")
        for key, (name, style) in _FIGURES.items():
            figure = "undefined" if result[key] is None else format(result[key], style)
            lines.append(f"  {name:<22}{figure}")
    if version := result["model_version"]:
        return "\n".join([*lines, f"Published version {version} of arm {result['arm']}."])
    return "\n".join([*lines, "Nothing was stored."])
