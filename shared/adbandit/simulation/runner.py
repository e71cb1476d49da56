"""Every agent on every seed of a world, in parallel."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.pool import IMapIterator
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from adbandit.core.errors import AdbanditError
from adbandit.simulation.play import Agent, play
from adbandit.simulation.trace import Trace
from adbandit.simulation.world import World, WorldSpec

AgentFactory = Callable[[World], Agent]
"""Makes a fresh agent from `world.seed` and `world.clock`. Workers get it by pickle."""


class Run(NamedTuple):
    agent: str
    seed: int
    trace: Trace


def play_all(
    spec: WorldSpec, agents: Mapping[str, AgentFactory], seeds: Sequence[int], jobs: int = 0
) -> Iterator[Run]:
    """Yield runs as they end. `jobs` is the number of processes; 0 is one for each core."""
    tasks = [(spec, name, make, seed) for seed in seeds for name, make in agents.items()]
    jobs = min(jobs or cores(), len(tasks))
    if jobs <= 1:
        yield from map(_run, tasks)
        return
    # Ctrl-C goes to the parent alone, and leaving the pool ends its workers.
    deaf = signal.SIGINT, signal.SIG_IGN
    others = set(multiprocessing.active_children())
    with multiprocessing.get_context("spawn").Pool(jobs, signal.signal, deaf) as pool:
        workers = set(multiprocessing.active_children()) - others
        runs = pool.imap_unordered(_run, tasks)
        for _ in tasks:
            yield _next(runs, workers)


def _next(runs: "IMapIterator[Run]", workers: set[BaseProcess]) -> Run:
    """A pool would wait for ever for the run of a worker that was killed."""
    while all(worker.is_alive() for worker in workers):
        with suppress(multiprocessing.TimeoutError):
            return runs.next(timeout=1)
    raise AdbanditError("a worker process died, perhaps for want of memory; try fewer --jobs")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(task: tuple[WorldSpec, str, AgentFactory, int]) -> Run:
    spec, name, make, seed = task
    # One thread, so that a result does not depend on how many processes share the work.
    with threadpool_limits(1):
        world = spec.build(seed)
        agent = make(world)
        return Run(name, seed, play(world, agent))
