"""When to publish."""

FIRST_SECONDS = 1.0
_GROWTH = 1.3


class Schedule:
    """Soon after the first traffic, then at growing intervals up to `longest`.

    A young model gains much from each update, and an old one little.
    """

    def __init__(self, longest: float, now: float) -> None:
        self._longest = longest
        self._interval = min(FIRST_SECONDS, longest)
        self._last = now

    def due(self, now: float) -> bool:
        return now - self._last >= self._interval

    def done(self, now: float) -> None:
        self._last = now
        self._interval = min(self._interval * _GROWTH, self._longest)
