"""When in the week the traffic comes, learnt from the last four weeks' hourly counts."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from statistics import median

import numpy as np

from adbandit.campaigns.days import DAY, HOUR, Calendar
from adbandit.core.arrays import Floats

_WEEK = 168  # hours
_KEPT = 4 * _WEEK
_PAST, _AHEAD = 26, _WEEK  # hours that a forecast covers
_QUIETEST = 0.01  # of the mean, so that an hour that was empty so far gets a little of a budget


class Traffic:
    def __init__(self, calendar: Calendar, counts: dict[int, int]) -> None:
        """`counts` has the requests of each hour since 1970 that had any."""
        self._calendar, self.counts = calendar, counts
        self._made_in: int | None = None
        self._times: Floats = np.zeros(0)
        self._sums: Floats = np.zeros(0)

    def add(self, time: float, requests: int) -> None:
        if requests:
            hour = int(time // HOUR)
            self.counts[hour] = self.counts.get(hour, 0) + requests

    def between(self, start: float, end: Floats | float) -> Floats:
        """The traffic expected from a time of today on, in seconds of average traffic."""
        beyond = np.maximum(end - self._times[-1], 0)
        found: Floats = np.interp(end, self._times, self._sums) + beyond
        return found - np.interp(start, self._times, self._sums)

    def today(self, now: float) -> list[tuple[float, float]]:
        """As `Plan.traffic`."""
        day = self._calendar.day(now)
        times = np.append(np.arange(day.start, day.end, HOUR), day.end)
        sums = self.between(day.start, times)
        return list(zip(times.tolist(), (sums / sums[-1]).round(4).tolist(), strict=True))

    def forecast(self, now: float) -> None:
        """It changes once an hour."""
        if (hour := int(now // HOUR)) == self._made_in:
            return
        for old in [one for one in self.counts if one < hour - _KEPT - DAY / HOUR]:
            del self.counts[old]
        by_hour, by_day = defaultdict[int, list[int]](list), defaultdict[object, list[int]](list)
        for past in self._observed(hour):
            by_day[local := self._local(past)].append(count := self.counts.get(past, 0))
            if past >= hour - _WEEK:
                by_hour[local[1]].append(count)
        # Medians, so that one spike or outage is not expected again.
        usual = {one: median(counts) for one, counts in by_hour.items()}
        mean = sum(usual.values()) / len(usual) if usual else 0.0

        def expected(local: tuple[int, int]) -> float:
            rate = usual.get(local[1], mean)
            return median([rate, *(min(max(own, rate / 2), rate * 2) for own in by_day[local])])

        hours = range(hour - _PAST, hour + _AHEAD)
        rates = np.array([expected(self._local(one)) / mean if mean else 1.0 for one in hours])
        self._times, self._made_in = np.arange(hours.start, hours.stop + 1) * HOUR, hour
        self._sums = np.append(0, rates.clip(min=_QUIETEST).cumsum()) * HOUR

    def _observed(self, hour: int) -> list[int]:
        """The past hours, but for silences of over a day and the partly seen hour after each."""
        busy = sorted(one for one in self.counts if one < hour)
        gaps = (range(a + 1, b + 1) for a, b in pairwise([*busy, hour]) if b - a <= 24)
        return [one for gap in gaps for one in gap if hour - _KEPT <= one < hour]

    def _local(self, hour: int) -> tuple[int, int]:
        moment = datetime.fromtimestamp(hour * HOUR, self._calendar.zone)
        return moment.weekday(), moment.hour
