"""Running `adbandit` commands as child processes that never outlive their parent."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, Self

from adbandit.core.errors import AdbanditError

logger = logging.getLogger(__name__)

GRACE_SECONDS = 25
REFUSED = os.EX_CONFIG
"""A child's exit status after an error written for the user, such as a bad setting."""
_LONGEST_PAUSE = 10.0
_HEALTHY_SECONDS = 10.0


@dataclass
class Child:
    """`adbandit ARGS`. It shares the parent's output unless `output` names a file."""

    name: str
    args: Sequence[str]
    restart: bool = True
    env: Mapping[str, str] = field(default_factory=dict)
    output: IO[Any] | None = None
    pass_fds: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.starts = 0
        self.pause = 0.0
        self.restart_at: float | None = None

    def spawn(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only the parent, which then stops it.
        # -P keeps files in the working directory from standing in for modules.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "adbandit_services.cli.child", *self.args],
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.output,
            env={**os.environ, **self.env},
            pass_fds=self.pass_fds,
            start_new_session=True,
        )
        self.starts += 1
        self.started, self.restart_at = time.monotonic(), None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()


class Supervisor:
    """Leaving the block stops the children. Inside it, SIGTERM and SIGHUP act as Ctrl-C does."""

    def __init__(self, on_exit: Callable[[int], None] = lambda pid: None) -> None:
        self.children: list[Child] = []
        self._on_exit = on_exit

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        self._handlers = {n: signal.signal(n, signal.default_int_handler) for n in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._handlers.keys() - {signal.SIGINT}:
            signal.signal(number, signal.SIG_IGN)
        with suppress(KeyboardInterrupt):  # a second Ctrl-C does not wait
            self._stop()
        for child in self.children:
            child.close()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def start(self, child: Child) -> Child:
        child.spawn()
        self.children.append(child)
        return child

    def poll(self) -> None:
        """Restart the children that have died. Raises if one refuses its first start."""
        for child in self.children:
            if not child.restart or child.process.poll() is None:
                continue
            if child.restart_at is None:
                self._plan_restart(child)
            elif time.monotonic() >= child.restart_at:
                child.spawn()

    def run(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Keep the children running. Returns False if it was a signal that ended that."""
        with suppress(KeyboardInterrupt):
            while not until():
                self.poll()
                time.sleep(0.1)
            return True
        return False

    def _plan_restart(self, child: Child) -> None:
        child.close()
        self._on_exit(child.process.pid)
        status, now = child.process.returncode, time.monotonic()
        if status == REFUSED and child.starts == 1:
            raise AdbanditError(f"stopping, because the {child.name} cannot start")
        # A killed child is not at fault; one that fails by itself will likely fail again.
        failing = status > 0 and now - child.started < _HEALTHY_SECONDS
        child.pause = min(max(0.5, 2 * child.pause), _LONGEST_PAUSE) if failing else 0.0
        child.restart_at = now + child.pause
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        logger.warning("the %s %s, and is restarted", child.name, how)

    def _stop(self) -> None:
        for child in self.children:
            child.process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for child in self.children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
