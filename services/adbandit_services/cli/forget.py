"""`adbandit forget`."""

import math
import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import AdbanditError, ConfigError
from adbandit_services.cli.options import Config, DataDir

if TYPE_CHECKING:
    from adbandit.core.config import Settings


def forget(
    user: Annotated[list[str], typer.Option(metavar="ID", help="May be repeated.")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Erase a user's id and contexts. Charges and totals stay. The services need not be running."""
    from adbandit.core.config import load_settings
    from adbandit.storage.erasures import Erasures
    from adbandit.storage.opening import has_registry, open_embedded_log
    from adbandit_services.eraser import erase_machine

    users = list(dict.fromkeys(map(_checked, user)))
    settings = load_settings(config, data_dir=data_dir)
    if not (has_registry(settings) or open_embedded_log(settings).exists()):
        raise AdbanditError(f"there is no event log in {settings.data_dir}; check --data-dir")
    billing = _forget_in_campaigns(settings, users)
    with closing(Erasures(settings)) as erasures:
        erasures.add(users, now := time.time(), billing)
        erasures.read()
        erase_machine(settings, erasures, trained=set())
        if settings.data_dir.exists():
            erasures.mirror()
    here = f" in {settings.data_dir}" if settings.data_dir.exists() else ""
    typer.echo(f"Forgot {len(users):,} user{'s' * (len(users) > 1)}{here}.")
    typer.echo("Running services follow within a minute, and a stopped machine when it starts.")
    if settings.log:
        typer.echo(_left_in_kafka(settings, now))


def _checked(user_id: str) -> str:
    from adbandit.core.wire.schema import MAX_ID_LENGTH

    if not 1 <= len(user_id) <= MAX_ID_LENGTH:
        raise ConfigError(f"--user should have 1 to {MAX_ID_LENGTH} characters")
    try:
        user_id.encode()
    except UnicodeEncodeError:
        raise ConfigError("--user should be UTF-8") from None
    return user_id


def _forget_in_campaigns(settings: "Settings", users: list[str]) -> list[bytes]:
    """Drops their frequency caps. Returns their hashes, if there is a database."""
    from adbandit.campaigns.store.location import has_database

    if not has_database(settings):
        if (settings.data_dir / "token-secret").exists():  # without its hashes, bills would change
            raise ConfigError(f"the rankers of {settings.data_dir} use `database`, so set that too")
        return []
    from adbandit.campaigns.serving.cap_stores import open_caps
    from adbandit.campaigns.store.database import SECRET, Database, get_state
    from adbandit.campaigns.tokens import Tokens

    with closing(Database.open(settings)) as database, database.transaction() as db:
        hashes = list(map(Tokens(get_state(db, SECRET)[1]).user, users))
    with closing(open_caps(settings)) as caps:
        for user in hashes:
            caps.drop(user)
    return hashes


def _left_in_kafka(settings: "Settings", now: float) -> str:
    from adbandit.evaluation.report.wording import moment
    from adbandit.storage.kafka_log import KafkaLog

    held = "Kafka holds their earlier events, which adbandit's readers skip,"
    try:
        with closing(KafkaLog(settings, create=False)) as log:
            seconds = log.longest_kept()
    except AdbanditError as error:
        guess = moment(now + settings.storage.retention)
        return f"{held} until its retention ends: by storage.retention, after {guess} ({error})."
    if seconds == math.inf:
        return f"{held} for ever: its topics have no retention by time. Set their retention.ms."
    return f"{held} until its retention ends, by {moment(now + seconds)} at the latest."
