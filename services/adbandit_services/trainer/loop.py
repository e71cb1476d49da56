"""The trainer's main loop: its arms take turns in one thread."""

import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from adbandit.config import Settings
from adbandit.team import Team
from adbandit_services import memory
from adbandit_services.process import calm_collector
from adbandit_services.trainer.arm import Arm

_IDLE_SECONDS = 0.2


def run_trainer(settings: Settings, arms: Sequence[str], stop: threading.Event, team: Team) -> None:
    """Train until any worker's `stop` is set, then save."""
    team.stop = stop
    calm_collector()
    memory.keep()
    if team.rank:
        sys.setswitchinterval(0.0001)  # so that reading ahead keeps no call waiting
        team.follow()
        return
    with ExitStack() as stack:
        running = [stack.enter_context(closing(Arm(name, settings, team))) for name in arms]
        # Asking also tells the others that the leader lives, when it has no work for them.
        while not any(team.each(Team.is_stopping, team)):
            busy = [arm.step() for arm in running if not stop.is_set()]
            if not any(busy):
                stop.wait(_IDLE_SECONDS)
