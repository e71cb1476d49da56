"""`adbandit train`: warm start an arm from click files."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adbandit_services.cli.click_files import NegativeRate, with_file_flags
from adbandit_services.cli.options import Arm, Config, DataDir, Json
from adbandit_services.cli.workers import Workers, prepare_process, run_on_workers

if TYPE_CHECKING:
    from adbandit.core.process_group import ProcessGroup
    from adbandit.datasets.options import FileOptions

_FIGURES = {
    "auc": ("AUC", ".4f"),
    "pr_auc": ("PR AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "rce": ("RCE", ".2f"),
    "calibration": ("predicted / observed", ".3f"),
}


@with_file_flags
def train(
    options: "FileOptions",
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Click logs, or folders of them: CSV, TSV, JSON Lines, Parquet, Excel."
        ),
    ],
    config: Config = None,
    data_dir: DataDir = None,
    arm: Arm = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Passes over the rows. [default: 1]")
    ] = None,
    holdout: Annotated[float, typer.Option(help="The last share of rows, scored first.")] = 0.2,
    negative_rate: NegativeRate = 1.0,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start from nothing, not from the arm's model.")
    ] = False,
    no_publish: Annotated[bool, typer.Option("--no-publish", help="Score; store nothing.")] = False,
    workers: Workers = 1,
    as_json: Json = False,
) -> None:
    """Warm start an arm's model from click logs, and publish it."""
    prepare_process()
    learning = holdout, epochs, negative_rate, not no_publish
    program = partial(_train, config, data_dir, arm, files, options, learning, fresh)
    if result := run_on_workers(workers, program):
        typer.echo(json.dumps(result) if as_json else _summary(result))


def _train(
    config: Path | None,
    data_dir: Path | None,
    arm: str | None,
    files: list[Path],
    options: "FileOptions",
    learning: tuple[float, int | None, float, bool],
    fresh: bool,
    process_group: "ProcessGroup",
) -> dict[str, Any]:
    """Each worker imports the library only here, so that all do so at the same time."""
    from adbandit.core.config import load_settings
    from adbandit.evaluation.deployment import choose_arm
    from adbandit.training.warm_start import TrainingPlan
    from adbandit_services.cli.warm_start import warm_start

    _do_without_pandas()
    plan, settings = TrainingPlan(*learning), load_settings(config, data_dir=data_dir)
    options = options.but(
        known_categorical=settings.features.categorical, negative_rate=plan.negative_rate
    )
    arm = choose_arm(arm or ("default" if "default" in settings.arms else None), settings)
    return warm_start(settings, arm, files, options, plan, fresh, process_group)


def _do_without_pandas() -> None:
    """Arrow looks for pandas once. Its import would take as long as reading 200,000 rows."""
    import pyarrow as pa

    class Absent:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, absent := Absent())
    pa.array([0])
    sys.meta_path.remove(absent)


def _summary(result: dict[str, Any]) -> str:
    lines = [f"{result['rows']:,} rows, {result['clicks']:,} clicks."]
    if result["holdout_rows"]:
        lines.append(f"On the last {result['holdout_rows']:,} rows, before learning them:")
        for key, (name, style) in _FIGURES.items():
            figure = "undefined" if result[key] is None else format(result[key], style)
            lines.append(f"  {name:<22}{figure}")
        if low := result["calibration_low"]:
            lines[-1] += f" (95% interval {low:.3f} to {result['calibration_high']:.3f})"
    if version := result["model_version"]:
        return "\n".join([*lines, f"Published version {version} of arm {result['arm']}."])
    return "\n".join([*lines, "Nothing was stored."])
