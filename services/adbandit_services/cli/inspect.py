"""`adbandit inspect`."""

import time
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import AdbanditError
from adbandit_services.cli.options import Arm, Config, DataDir, Json

if TYPE_CHECKING:
    from adbandit.evaluation.report.ads import AdReport, FeatureReport


def inspect(
    ad: Annotated[
        str | None, typer.Option(metavar="ID", help="One ad's figures, and why it loses.")
    ] = None,
    config: Config = None,
    data_dir: DataDir = None,
    arm: Arm = None,
    as_json: Json = False,
) -> None:
    """What the serving model has learnt: of the features, or of one ad."""
    from adbandit.evaluation.ads.importance import feature_report
    from adbandit.evaluation.ads.inspection import ad_report, arm_with, knows, with_model
    from adbandit.evaluation.ads.stats import AdStats
    from adbandit.evaluation.deployment import choose_arm
    from adbandit.evaluation.experiment.verdict import read_figures, stale
    from adbandit.model.snapshot import Snapshot
    from adbandit_services.cli.registry import opened

    with opened(config, data_dir) as (settings, registry):
        stats_of = cache(lambda name: AdStats.from_bytes(registry.ads(name)))
        if ad is not None and arm is None:
            arm = arm_with(settings, stats_of, lambda stats: knows(stats, ad))
        arm = choose_arm(arm or ("default" if "default" in settings.arms else None), settings)
        stats, serving, own = stats_of(arm), registry.catalog(arm).serving, settings.arms[arm]
        data = None if serving is None else registry.snapshot(arm, serving)
        figures = read_figures(registry.figures(arm))
    snapshot = None if data is None else Snapshot.from_bytes(data)
    if ad is not None and (snapshot or stats.offers.requests):
        found = ad_report(stats, arm, ad)
        found = with_model(found, stats, snapshot, own) if snapshot else found
        found.warnings += stale(arm, figures.time, time.time())
        typer.echo(found.model_dump_json() if as_json else _of_an_ad(found))
        return
    if snapshot is None:
        raise AdbanditError(f"arm {arm} has no model yet; send traffic, or run `adbandit train`")
    if not stats.rows:
        raise AdbanditError(f"arm {arm} has no recent rows to weigh features on; send it traffic")
    report = feature_report(stats, arm, snapshot, own, figures.missing)
    typer.echo(report.model_dump_json() if as_json else _of_features(report))


def _of_an_ad(report: "AdReport") -> str:
    rows = (f"  {name:<31}{value}" for name, value in report.rows().items())
    warnings = (f"Warning: {warning}" for warning in report.warnings)
    return "\n".join([f"Ad {_plain(report.id)} in arm {report.arm}", *rows, report.why, *warnings])


def _of_features(report: "FeatureReport") -> str:
    from adbandit.evaluation.report import wording

    lines = [
        f"Version {report.model_version} of arm {report.arm}. A figure is how far a part moves the "
        f"logit: its standard deviation over {report.rows} recent rows."
    ]
    for title, parts in (
        ("Features, with their crosses", report.features),
        ("Crosses", report.crosses),
    ):
        rows = [f"  {part.logit:6.3f}  {_plain(part.feature)}" for part in parts]
        lines += ["", title, *(rows or ["  none"])]
    lines += ["", f"Never used: {', '.join(map(_plain, report.unused)) or 'none'}"]
    return "\n".join(lines + [f"Warning: {wording.missing(one)}" for one in report.missing])


def _plain(text: str) -> str:
    """A caller's text must not steer the terminal."""
    return text if text.isprintable() else repr(text)
