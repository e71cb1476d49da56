"""The active biller's work on each page of the log: bill it, and plan and save when that is due."""

import time
from collections.abc import Callable

from adbandit.campaigns.biller import Biller
from adbandit_services.biller import metrics
from adbandit_services.biller.reader import Read

_MOST_LAG_SECONDS = 10.0  # further behind, a plan would allow what is spent already
# With many campaigns, plans and saves are large and slow, and so are made less often.
_PLAN_PATIENCE, _MOST_PLAN_SECONDS = 16, 2.0
_SAVED_BYTES_A_SECOND = 200_000


class Shift:
    def __init__(self, biller: Biller, clock: Callable[[], float] = time.monotonic) -> None:
        self._biller, self._clock = biller, clock
        self._plan_at = self._save_at = 0.0

    def turn(self, read: Read) -> None:
        turn = self._biller.bill(read.events, read.until, logged=read.logged)
        metrics.CHARGED.inc(turn.charged)
        metrics.CREDITED.inc(turn.credited)
        metrics.GIVEN_AWAY.inc(turn.given_away)
        metrics.UNBILLED.inc(turn.unbilled)
        if read.until:
            metrics.BILLED_UNTIL.set(read.until)
        fresh = read.until and self._biller.clock() - read.until < _MOST_LAG_SECONDS
        if fresh and (now := self._clock()) >= self._plan_at:
            began = time.process_time()
            self._biller.plan()
            wait = _PLAN_PATIENCE * (time.process_time() - began)
            self._plan_at = now + min(wait, _MOST_PLAN_SECONDS)
        if (now := self._clock()) >= self._save_at:
            self._save_at = now + max(2.0, self._biller.save() / _SAVED_BYTES_A_SECOND)
