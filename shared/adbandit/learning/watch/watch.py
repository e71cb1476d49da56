"""The ledger, the trial and the watch for silence, fed from one join."""

from adbandit.config import Settings
from adbandit.evaluation.check import Objection
from adbandit.learning.join import Change, Join
from adbandit.learning.state import State
from adbandit.learning.watch.ledger import Ledger
from adbandit.learning.watch.packing import pack, unpack
from adbandit.learning.watch.silence import Silence
from adbandit.learning.watch.trial import Trial
from adbandit.snapshot import Snapshot


class Watch:
    def __init__(self, arm: str, settings: Settings, join: Join) -> None:
        self._join, self._window = join, settings.trainer.click_window
        # Older traffic would go on favouring the serving model after the world has changed.
        self._memory = max(3600.0, 3 * settings.trainer.publish_every)
        self.ledger = Ledger(arm, settings)
        self.silence = Silence()
        self.trial = Trial(settings.arms[arm])

    def sift(self, changes: list[Change]) -> list[Change]:
        """Take note of the join's last batch, and return the changes that may be learnt now."""
        join, horizon = self._join, self._join.progress.now - self._window
        self.ledger.add(join.ranked, changes)
        changes = self.silence.sift(changes, [one.time for one in join.ranked], join.click_times)
        self.silence.expire(horizon)
        self.trial.add(changes, horizon)
        return changes

    def pause(self, seconds: float) -> list[Change]:
        """The changes that need wait no longer, as the log has been idle for this long."""
        changes = self.silence.pause(seconds)
        self.trial.add(changes, self._join.progress.now - self._window)
        return changes

    def judge(self, challenger: Snapshot) -> Objection | None:
        """Why it should not replace the serving model, if there is a reason."""
        return self.trial.judge(
            challenger, self._join.progress.now - self._memory, self._join.arrived
        )

    def state(self) -> State:
        return {
            "ledger": self.ledger.state(),
            "silence": pack(self.silence),
            "trial": self.trial.state(),
        }

    def restore(self, state: State) -> None:
        self.ledger.restore(state["ledger"])
        self.silence = unpack(state["silence"], Silence)
        self.trial.restore(state["trial"])
