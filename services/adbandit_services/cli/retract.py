"""`adbandit retract`."""

import re
import time
from contextlib import closing, suppress
from typing import Annotated

import typer

from adbandit.core.errors import ConfigError
from adbandit_services.cli.messages import warn
from adbandit_services.cli.options import Config, DataDir, age_or_seconds

_WHEN = "ISO 8601 (UTC without a zone), seconds since 1970, or an age such as 2h."


def retract(
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    ad: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_WHEN)] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, and without.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count; change nothing.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Take back the impressions that match all flags, with their clicks and conversions."""
    from adbandit.attribution.retractions.search import Selection, find, send
    from adbandit.evaluation.report import wording
    from adbandit.storage.opening import open_existing_log
    from adbandit_services.cli.registry import settings_in_force

    if not (user or ad or since or until):
        raise ConfigError("say what to take back, with --user, --ad, --since or --until")
    now = time.time()
    start, stop = _moment("--since", since, now, -1e12), _moment("--until", until, now, 1e12)
    if start >= stop:
        raise ConfigError(f"--since {since} is not before --until {until}")
    settings = settings_in_force(config, data_dir)
    wanted = Selection(set(user or ()), set(ad or ()), start, stop)
    with closing(open_existing_log(settings)) as log:
        found = find(log, wanted, settings.trainer.click_window)
        if not dry_run:
            send(log, found.impressions, now)
    counts = f"{len(found.impressions):,} impressions with {found.clicks:,} clicks"
    again = f"; {found.already:,} more were retracted before" if found.already else ""
    typer.echo(f"{'Would retract' if dry_run else 'Retracted'} {counts}{again}.")
    if found.oldest and start < found.oldest:
        warn(
            f"the log begins at {wording.moment(found.oldest)}; "
            "earlier traffic is too old to take back, and stays whole"
        )
    if not (found.impressions or found.already):
        warn(f"nothing matches, among the {found.searched:,} impressions that the log still holds")


def _moment(flag: str, text: str | None, now: float, default: float) -> float:
    from adbandit.core.wire.schema import iso_seconds

    if text is None:
        return default
    with suppress(ValueError):
        if re.match(r"\s*\d{4}-", text):
            return iso_seconds(text.strip())
    if seconds := age_or_seconds(text, now):
        return seconds
    raise ConfigError(f"{flag} {text!r} is no time: give {_WHEN}")
