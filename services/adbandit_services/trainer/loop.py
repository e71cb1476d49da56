"""The trainer's main loop: its arms take turns in one thread."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from adbandit.config import Settings
from adbandit_services import memory
from adbandit_services.process import calm_collector
from adbandit_services.trainer.arm import Arm

_IDLE_SECONDS = 0.2


def run_trainer(settings: Settings, arms: Sequence[str], stop: threading.Event) -> None:
    """Train until `stop` is set, then save."""
    calm_collector()
    memory.keep()
    with ExitStack() as stack:
        running = [stack.enter_context(closing(Arm(name, settings))) for name in arms]
        while not stop.is_set():
            busy = [arm.step() for arm in running if not stop.is_set()]
            if not any(busy):
                stop.wait(_IDLE_SECONDS)
