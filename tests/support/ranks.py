"""Running the ranks of a process group as threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

from adbandit.core.process_group import ProcessGroup, WorkerLost


def on_ranks(size, program):
    """Each rank's result of `program(process_group)`. The lowest rank's error is raised."""
    sent, barrier = [None] * size, threading.Barrier(size, timeout=120)

    def all_to_all(rank, parts):
        try:
            sent[rank] = parts
            barrier.wait()
            found = [memoryview(bytearray().join(theirs[rank])) for theirs in sent]
            barrier.wait()
        except threading.BrokenBarrierError:
            raise WorkerLost("a rank has left") from None
        return found

    def run(rank):
        transport = SimpleNamespace(rank=rank, size=size, all_to_all=partial(all_to_all, rank))
        group = ProcessGroup(transport)
        with group.together():
            return program(group)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))
