"""The biller's main loop. Of several billers one works, and the others stand by."""

import logging
import threading
import time
from contextlib import closing

from adbandit.campaigns.biller import Biller, read_progress
from adbandit.campaigns.store.changes import first_change
from adbandit.campaigns.store.database import Database
from adbandit.core.config import Settings
from adbandit.core.errors import FormatError
from adbandit_services.biller import metrics
from adbandit_services.biller.reader import Reader
from adbandit_services.process import Trouble, calm_collector

logger = logging.getLogger(__name__)
_TURN_SECONDS = 0.5
_TAKEOVER_SECONDS = 5.0
_MOST_LAG_SECONDS = 10.0  # further behind, a plan would allow what is spent already
# With many campaigns, plans and saves are large and slow, and so are made less often.
_PLAN_PATIENCE, _SAVED_BYTES_A_SECOND = 8, 200_000


def run_biller(settings: Settings, stop: threading.Event) -> None:
    trouble, name = Trouble("billing"), ""
    calm_collector()
    with closing(Database.open(settings)) as database:
        while not stop.is_set():
            try:
                if (first := _await_turn(database, name, stop, trouble)) is not None:
                    name = (biller := Biller(database, settings)).name
                    with closing(Reader(settings, biller.progress, first)) as reader:
                        _work(biller, reader, stop, trouble)
            except Exception as error:  # nothing of a failed turn is stored, so begin anew
                if isinstance(error, FormatError) and not name:  # a newer release's database
                    raise
                metrics.ERRORS.inc()
                trouble.report(error)
                stop.wait(1)


def _await_turn(
    database: Database, name: str, stop: threading.Event, trouble: Trouble
) -> float | None:
    """Until there is a campaign, and no other biller at work. Returns when the first was made."""
    seen, since, told = None, 0.0, False
    while not stop.is_set():
        with database.transaction() as db:
            (stamp, progress), first = read_progress(db), first_change(db)
        if stamp != seen:
            seen, since = stamp, time.monotonic()
        if first is None:
            metrics.BILLED_UNTIL.set(time.time())
            trouble.clear()
        elif progress.holder in ("", name) or time.monotonic() - since > _TAKEOVER_SECONDS:
            return first
        elif not told:
            told = True
            logger.info("standing by until the last biller has been silent for a few seconds")
        stop.wait(_TURN_SECONDS)
    return None


def _work(biller: Biller, reader: Reader, stop: threading.Event, trouble: Trouble) -> None:
    plan_at = save_at = 0.0
    while not stop.is_set():
        began, read = time.monotonic(), reader.read()
        turn = biller.bill(read.events, read.until)
        metrics.CHARGED.inc(turn.charged)
        metrics.CREDITED.inc(turn.credited)
        metrics.GIVEN_AWAY.inc(turn.given_away)
        metrics.UNBILLED.inc(turn.unbilled)
        trouble.clear()
        if read.until:
            metrics.BILLED_UNTIL.set(read.until)
        fresh = read.until and time.time() - read.until < _MOST_LAG_SECONDS
        if fresh and (now := time.monotonic()) >= plan_at:
            biller.plan()
            plan_at = now + _PLAN_PATIENCE * (time.monotonic() - now)
        if (now := time.monotonic()) >= save_at:
            save_at = now + max(2.0, biller.save() / _SAVED_BYTES_A_SECOND)
        if not read.behind:
            stop.wait(began + _TURN_SECONDS - time.monotonic())
    biller.save(stopping=True)
