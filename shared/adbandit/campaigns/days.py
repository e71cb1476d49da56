"""Days in the setting `timezone`. One may have 23 or 25 hours."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

HOUR, DAY = 3600.0, 86400.0


class Day(NamedTuple):
    name: str
    """As in 2027-01-31."""
    start: float
    end: float


class Calendar:
    def __init__(self, timezone: str) -> None:
        self.zone = ZoneInfo(timezone)
        self._last = Day("", 0.0, 0.0)

    def day(self, moment: float) -> Day:
        if not (day := self._last).start <= moment < day.end:
            day = self._last = self._whole(datetime.fromtimestamp(moment, self.zone).date())
        return day

    def moment(self, text: str, closing: bool = False) -> float:
        """Of ISO 8601 text. A date alone is its day's start or, for a `closing` bound, its end."""
        try:
            day = self._whole(date.fromisoformat(text))
        except ValueError:
            given = datetime.fromisoformat(text)
            return given.replace(tzinfo=given.tzinfo or self.zone).timestamp()
        return day.end if closing else day.start

    def _whole(self, day: date) -> Day:
        # The last date that Python has stands for "never", and has no day after it.
        after = day + timedelta(day < date.max)
        start, end = (datetime.combine(one, time(), self.zone).timestamp() for one in (day, after))
        return Day(day.isoformat(), start, end)
