"""Work that runs in order beside the caller, on a second core."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec

P = ParamSpec("P")


class Background:
    """Unless `threaded`, each job runs at once. The results are the same either way."""

    def __init__(self, threaded: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "network") if threaded else None
        self._jobs: deque[Future[None]] = deque()

    def run(self, job: Callable[P, None], *args: P.args, **keywords: P.kwargs) -> None:
        """The caller must leave the arguments unchanged."""
        if self._thread is None:
            job(*args, **keywords)
        else:
            self._jobs.append(self._thread.submit(job, *args, **keywords))

    def wait(self) -> None:
        """Raises what a job raised."""
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
