"""The biller's main loop. Of several billers one works, and the others stand by."""

import logging
import threading
import time
from contextlib import closing

from adbandit.campaigns.biller import Biller, Superseded, read_progress
from adbandit.campaigns.store.changes import first_change
from adbandit.campaigns.store.database import Database
from adbandit.core.config import Settings
from adbandit.core.errors import FormatError
from adbandit_services.biller import metrics
from adbandit_services.biller.reader import Reader
from adbandit_services.biller.shift import Shift
from adbandit_services.process import Trouble, calm_collector

logger = logging.getLogger(__name__)
_TURN_SECONDS = 0.5
_TAKEOVER_SECONDS = 5.0
_START_SECONDS = 30.0  # that a successor is given, or two slow billers would only depose each other


def run_biller(settings: Settings, stop: threading.Event) -> None:
    trouble, name, deposed = Trouble("billing"), "", False
    calm_collector()
    with closing(Database.open(settings)) as database:
        while not stop.is_set():
            try:
                if (found := _await_turn(database, name, deposed, stop, trouble)) is None:
                    return
                (stamp, first), deposed = found, False
                with closing(Reader(settings)) as reader:
                    name = (biller := Biller(database, settings, after=stamp)).name
                    logger.info("billing %d campaign(s)", len(biller.directory))
                    reader.resume(biller.progress, first)
                    _work(biller, reader, stop, trouble)
            except Superseded as cause:
                logger.warning("%s", cause)
                deposed = True
            except Exception as error:  # nothing of a failed turn is stored, so begin anew
                if isinstance(error, FormatError) and not name:  # a newer release's database
                    raise
                metrics.ERRORS.inc()
                trouble.report(error)
                stop.wait(1)


def _await_turn(
    database: Database, name: str, deposed: bool, stop: threading.Event, trouble: Trouble
) -> tuple[float, float] | None:
    """Until there is a campaign, and no other biller at work.

    Returns the last biller's stamp, and when the first campaign was made.
    """
    seen, since, stamps, told = None, 0.0, 0, False
    while not stop.is_set():
        with database.transaction() as db:
            (stamp, progress), first = read_progress(db), first_change(db)
        if stamp != seen:
            seen, since, stamps = stamp, time.monotonic(), stamps + 1
        patience = _START_SECONDS if deposed and stamps == 1 else _TAKEOVER_SECONDS
        if first is None:
            metrics.BILLED_UNTIL.set(time.time())
            trouble.clear()
        elif progress.holder in ("", name) or time.monotonic() - since > patience:
            return stamp, first
        elif not told:
            told = True
            metrics.BILLED_UNTIL.set(0)
            logger.info("standing by until the last biller has been silent for a few seconds")
        elif stamps > 1:
            trouble.clear()
        stop.wait(_TURN_SECONDS)
    return None


def _work(biller: Biller, reader: Reader, stop: threading.Event, trouble: Trouble) -> None:
    shift = Shift(biller)
    while not stop.is_set():
        began, read = time.monotonic(), reader.read()
        shift.turn(read)
        trouble.clear()
        if not read.behind:
            stop.wait(began + _TURN_SECONDS - time.monotonic())
    biller.save(stopping=True)
