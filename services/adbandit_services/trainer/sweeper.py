"""Looking through the log for old retracted impressions, between the pages of new traffic."""

import time

from adbandit.attribution import Read
from adbandit.attribution.retractions.sweep import Sweep
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.training.feed import Feed

_TURN_SECONDS = 0.2
_REST = 3  # times as long as the last sweep worked
_MOST_WAITING = 1_000_000


class Sweeper:
    def __init__(self, feed: Feed, read: Read) -> None:
        self._feed, self._read = feed, read
        self.sweep: Sweep | None = None
        self._worked = self._not_before = 0.0

    @property
    def busy(self) -> bool:
        return self.sweep is not None

    def step(self, behind: bool) -> bool:
        """Returns whether a sweep has ended. One that fails starts again."""
        join, began = self._feed.join, time.monotonic()
        # In a backlog more may follow, and one sweep can serve them all.
        due = len(join.pending) > _MOST_WAITING * behind and began >= self._not_before
        if self.sweep is None and due:
            self.sweep, self._worked = join.sweep(self._read), 0.0
        if (sweep := self.sweep) is None:
            return False
        try:
            while more := sweep.read():
                if behind or time.monotonic() - began > _TURN_SECONDS:
                    break
            if not more:
                self._finish(sweep)
        except BaseException:
            self.close()
            raise
        self._worked += time.monotonic() - began
        if not more:
            self._not_before = time.monotonic() + _REST * self._worked
            self.close()
        return not more

    def _finish(self, sweep: Sweep) -> None:
        try:
            self._feed.finish(sweep)
        except Unavailable as error:  # halfway, so this learner must not be saved
            raise AdbanditError(str(error)) from None

    def close(self) -> None:
        sweep, self.sweep = self.sweep, None
        if sweep:
            sweep.close()
