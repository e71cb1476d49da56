"""`adbandit models`: seeing an arm's versions, and choosing the one that serves."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import AdbanditError, FormatError
from adbandit_services.cli.messages import warn
from adbandit_services.cli.options import Arm, Config, DataDir, Json

if TYPE_CHECKING:
    from adbandit.storage import Catalog, ModelRegistry


app = typer.Typer(
    help="List model versions, roll back, pin and unpin.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command("list")
def list_versions(
    arm: Annotated[str | None, typer.Option(help="[default: all]")] = None,
    config: Config = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Each arm's versions: which one serves, and why any is held back."""
    from adbandit.evaluation.deployment import choose_arm
    from adbandit_services.cli.registry import opened

    with opened(config, data_dir) as (settings, registry):
        arms = [choose_arm(arm, settings)] if arm else settings.arms
        catalogs = {name: registry.catalog(name) for name in arms}
    if as_json:
        shown = {"serving", "pinned", "versions"}
        listed = {name: one.model_dump(include=shown) for name, one in catalogs.items()}
        typer.echo(json.dumps({"arms": listed}))
    else:
        typer.echo("\n\n".join(_listing(name, catalog) for name, catalog in catalogs.items()))


@app.command()
def rollback(
    version: Annotated[
        int | None, typer.Argument(help="[default: the last good one before the serving one]")
    ] = None,
    arm: Arm = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Serve an earlier version, and have the trainer go on from its weights."""
    with _one_arm(arm, config, data_dir) as (name, registry):
        wanted = _previous(name, registry.catalog(name)) if version is None else version
        _check_usable(registry, name, wanted)
        catalog = registry.amend(name, lambda catalog: catalog.rolling_back(wanted))
        _warn_of_retractions(registry, name, catalog)
    state = "is pinned to" if catalog.pinned else "serves"
    typer.echo(
        f"Arm {name} {state} version {wanted}. "
        "Its trainer forgets what it learnt since, but for retractions."
    )


@app.command()
def pin(
    version: Annotated[int | None, typer.Argument(help="[default: the serving one]")] = None,
    arm: Arm = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Serve one version until `unpin`, even one that is held back. Learning goes on."""
    with _one_arm(arm, config, data_dir) as (name, registry):
        if (wanted := registry.catalog(name).serving if version is None else version) is None:
            raise AdbanditError(f"arm {name} has no version to pin yet")
        _check_usable(registry, name, wanted)
        _warn_of_retractions(registry, name, registry.pin(name, wanted))
    typer.echo(f"Arm {name} is pinned to version {wanted}.")


@app.command()
def unpin(arm: Arm = None, config: Config = None, data_dir: DataDir = None) -> None:
    """Serve the newest version that is not held back, and each good one after it."""
    with _one_arm(arm, config, data_dir) as (name, registry):
        catalog = registry.unpin(name)
    typer.echo(f"Arm {name} is not pinned, and serves version {catalog.serving or 0}.")


@contextmanager
def _one_arm(
    arm: str | None, config: Path | None, data_dir: Path | None
) -> Iterator[tuple[str, "ModelRegistry"]]:
    from adbandit.evaluation.deployment import choose_arm
    from adbandit_services.cli.registry import opened

    with opened(config, data_dir) as (settings, registry):
        yield choose_arm(arm, settings), registry


def _previous(arm: str, catalog: "Catalog") -> int:
    good = [v.version for v in catalog.versions if not v.held]
    if not (earlier := [version for version in good if version < (catalog.serving or 0)]):
        raise AdbanditError(f"arm {arm} has no earlier version to roll back to")
    return earlier[-1]


def _check_usable(registry: "ModelRegistry", arm: str, version: int) -> None:
    from adbandit.model.snapshot import Snapshot

    registry.catalog(arm).find(version)
    try:
        Snapshot.from_bytes(registry.snapshot(arm, version) or b"")
    except FormatError as error:
        raise AdbanditError(f"version {version} of arm {arm} cannot serve: {error}") from None


def _warn_of_retractions(registry: "ModelRegistry", arm: str, catalog: "Catalog") -> None:
    from adbandit.evaluation.experiment.verdict import read_figures
    from adbandit.evaluation.report import wording

    if catalog.pinned and read_figures(registry.figures(arm)).has_retracted(catalog.serving):
        warn(wording.has_retracted(catalog.serving))


def _listing(arm: str, catalog: "Catalog") -> str:
    from adbandit.evaluation.report import wording
    from adbandit.evaluation.report.model import ModelVersion

    if not catalog.versions:
        return f"Arm {arm} has no versions yet."
    lines = [f"Arm {arm}", f"{'version':>9}  {'made':<23} {'impressions':>13} {'clicks':>10}"]
    for one in catalog.versions:
        known = ModelVersion.model_validate(one, from_attributes=True)
        state = wording.version_state(known, catalog.serving, catalog.pinned)
        counts = f"{one.trained.impressions:>13,} {one.trained.clicks:>10,}"
        lines.append(f"{one.version:>9}  {wording.moment(one.created)} {counts}  {state}".rstrip())
    return "\n".join(lines)
