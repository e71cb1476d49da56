"""The trainer's main loop, which every rank runs: its arms take turns in one thread."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from adbandit.core.config import Settings
from adbandit.core.process_group import ProcessGroup
from adbandit_services import memory
from adbandit_services.process import calm_collector
from adbandit_services.trainer.arm import Arm
from adbandit_services.trainer.pages import Pages

_IDLE_SECONDS = 0.2


def run_trainer(
    settings: Settings, arms: Sequence[str], stop: threading.Event, process_group: ProcessGroup
) -> None:
    """Train until any worker's `stop` is set, then save."""
    process_group.stop = stop
    calm_collector()
    memory.keep()
    pages = Pages(process_group, len(arms), kafka=bool(settings.log))
    with ExitStack() as stack:
        running = [stack.enter_context(closing(Arm(name, settings, pages))) for name in arms]
        while not process_group.stopping():
            busy = [arm.step() for arm in running if not process_group.stopping()]
            if not any(busy):
                stop.wait(_IDLE_SECONDS)
