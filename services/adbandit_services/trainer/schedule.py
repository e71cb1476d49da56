"""When to publish."""

FIRST_SECONDS = 1.0
_GROWTH = 1.3
_WORK_PER_COST = 20  # seconds of learning from a backlog, for each second of publishing
_LEAST_WORK = 10.0  # the last version may have been of a far smaller model, and cheap


class Schedule:
    """Soon after the first traffic, then at growing intervals up to `longest`.

    A young model gains much from each update, and an old one little. An arm that is behind the log
    spends its time on catching up, and publishes once it has.
    """

    def __init__(self, longest: float, now: float) -> None:
        self._longest = longest
        self._interval = min(FIRST_SECONDS, longest)
        self._last = now
        self._cost = 0.0
        self._behind = False
        self._backlog_seconds = 0.0
        self._owed = False

    def worked(self, seconds: float, behind: bool) -> None:
        """A page took this long, and left more waiting or not."""
        self._behind = behind
        self._backlog_seconds = self._backlog_seconds + seconds if behind else 0.0
        # A short backlog earns no version: publishing leaves one behind itself.
        self._owed |= self._backlog_seconds >= max(FIRST_SECONDS, _WORK_PER_COST * self._cost)

    def due(self, now: float, share: float = 1.0) -> bool:
        """Or whether this share of the wait is over."""
        waited = (now - self._last) / share
        if waited >= self._longest:
            return True
        if self._behind:
            work = max(_WORK_PER_COST * self._cost, _LEAST_WORK) if self._cost else 0
            return waited >= self._interval and self._backlog_seconds >= work * share
        return self._owed or waited >= self._interval

    def done(self, began: float, ended: float) -> None:
        self._last, self._cost = began, ended - began
        self._interval = min(self._interval * _GROWTH, self._longest)
        self._backlog_seconds, self._owed = 0.0, self._behind
