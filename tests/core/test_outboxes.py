from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import numpy as np
import pytest

from adbandit.core.outboxes import OutboxTransport
from adbandit.core.process_group import ProcessGroup, WorkerLost


def on_three(folder, program):
    """Each rank's future. A rank that ends closes its links, as a process does."""
    first, others = zip(Pipe(), Pipe(), strict=True)

    def run(rank):
        links = [others[rank - 1]] if rank else first
        try:
            return program(ProcessGroup(OutboxTransport(rank, 3, folder, links)))
        finally:
            for link in links:
                link.close()

    with ThreadPoolExecutor(3) as pool:
        return [pool.submit(run, rank) for rank in range(3)]


def test_parts_of_any_size_arrive_whole_and_stay_so(tmp_path):
    def part(step, source, target):
        rng = np.random.default_rng([step, source, target])
        return rng.random(rng.choice([0, 1, 1000, 100_000]))

    def program(group):
        own = ([part(step, group.rank, to) for to in range(3)] for step in range(40))
        return list(map(group.all_to_all, own))

    for rank, steps in enumerate(on_three(tmp_path, program)):
        for step, found in enumerate(steps.result()):
            for source, values in enumerate(found):
                np.testing.assert_array_equal(values, part(step, source, rank))
                assert values.flags.writeable


@pytest.mark.parametrize("dead", range(3))
def test_a_death_ends_the_others(tmp_path, dead):
    def program(group):
        return [group.all_gather(0) for _ in range(2 if group.rank == dead else 3)]

    errors = [type(rank.exception()) for rank in on_three(tmp_path, program)]
    assert errors == [type(None) if rank == dead else WorkerLost for rank in range(3)]
