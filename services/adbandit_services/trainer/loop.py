"""The trainer's main loop: its arms take turns in one thread."""

import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from adbandit.core.config import Settings
from adbandit.core.workers.process_group import ProcessGroup
from adbandit_services import memory
from adbandit_services.process import calm_collector
from adbandit_services.trainer.arm import Arm

_IDLE_SECONDS = 0.2


def run_trainer(
    settings: Settings, arms: Sequence[str], stop: threading.Event, process_group: ProcessGroup
) -> None:
    """Train until any worker's `stop` is set, then save."""
    process_group.stop = stop
    calm_collector()
    memory.keep()
    if process_group.rank:
        sys.setswitchinterval(0.0001)  # so that reading ahead keeps no call waiting
        process_group.follow()
        return
    with ExitStack() as stack:
        running = [
            stack.enter_context(closing(Arm(name, settings, process_group))) for name in arms
        ]
        # Asking also tells the others that the leader lives, when it has no work for them.
        while not any(process_group.each(ProcessGroup.is_stopping, process_group)):
            busy = [arm.step() for arm in running if not stop.is_set()]
            if not any(busy):
                stop.wait(_IDLE_SECONDS)
