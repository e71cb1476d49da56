"""How far the log has been read, in offsets and in the events' own time."""

from collections.abc import Mapping

from adbandit.events import Offsets
from adbandit.learning.state import State

_MARKS_A_WINDOW = 16
SPARE_WINDOWS = 0.25  # kept beyond the one, to tell a late click from an unknown one


class Progress:
    def __init__(self, window: float) -> None:
        self._window = window
        self.start: Offsets = {}
        """Where the click window begins."""
        self.end: Offsets = {}
        self.now = 0.0
        """The time of the slowest partition that still has records waiting."""
        self._times: dict[str, float] = {}
        self._marks: list[tuple[float, Offsets]] = []
        """Every record before these offsets had happened by this time."""

    def advance(
        self, end: Offsets, times: Mapping[str, float], logged: float, behind: frozenset[str]
    ) -> None:
        """`times` are of each partition's last event, and `logged` is the log's own time."""
        self.end = self.end | end
        self._times.update(times)
        if not self._times:
            return
        latest = max(self._times.values())
        self.now = min((self._times.get(part, self.now) for part in behind), default=latest)
        # Old events can come late, from an outbox. What lies before them is not old for that.
        latest = max(latest, logged)
        if not self._marks or abs(latest - self._marks[-1][0]) >= self._window / _MARKS_A_WINDOW:
            self._marks.append((latest, self.end))

    def expire(self) -> None:
        horizon = self.now - self._window * (1 + SPARE_WINDOWS)
        passed = [i for i, (time, _) in enumerate(self._marks) if time < horizon]
        if passed:
            self.start = self._marks[passed[-1]][1]
            del self._marks[: passed[-1] + 1]

    def state(self) -> State:
        return {
            "start": self.start,
            "end": self.end,
            "now": self.now,
            "times": self._times,
            "marks": self._marks,
        }

    def restore(self, state: State) -> None:
        self.start, self.end, self.now = state["start"], state["end"], state["now"]
        self._times = state["times"]
        self._marks = [(time, offsets) for time, offsets in state["marks"]]
