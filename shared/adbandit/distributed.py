"""A team's link over torch.distributed, whose workers torchrun or `--workers` has started."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from adbandit.team import TeamLost

_ROUND = "adbandit/round"
_LONGEST_START = 300.0  # seconds that the leader waits for the others to start


class GlooLink:
    def __init__(self, seconds: float, file: Path | None = None, place: Sequence[int] = ()) -> None:
        """Waits so many `seconds` for the others, now and in each exchange.

        They meet in a `file` on one machine, or else where torchrun's variables say. Those also
        give the rank and the size, unless `place` does.
        """
        timeout = timedelta(seconds=seconds)
        self.rank, self.size = place or (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
        with _in_touch():
            store: dist.Store
            if file:
                os.environ["GLOO_SOCKET_IFNAME"] = "lo"
                store = dist.FileStore(str(file), -1)
                store.set_timeout(timeout)
            else:
                store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
            store = dist.PrefixStore(self._round(store, min(seconds, _LONGEST_START)), store)
            dist.init_process_group(
                "gloo", store=store, rank=self.rank, world_size=self.size, timeout=timeout
            )

    def exchange(self, parts: Sequence[bytes]) -> list[memoryview]:
        sent, counts = list(map(len, parts)), torch.empty(self.size, dtype=torch.int64)
        with _in_touch():
            dist.all_to_all_single(counts, torch.tensor(sent))
            sizes = counts.tolist()
            given, taken = bytearray().join(parts), np.empty(sum(sizes), np.uint8)
            source = torch.from_numpy(np.frombuffer(given, np.uint8))
            dist.all_to_all_single(torch.from_numpy(taken), source, sizes, sent)
        return [taken.data[start:stop] for start, stop in pairwise([0, *accumulate(sizes)])]

    def close(self) -> None:
        dist.destroy_process_group()

    def _round(self, store: dist.Store, seconds: float) -> str:
        """A prefix for these workers alone.

        torchrun keeps its store across restarts, with the dead workers' addresses in it, and its
        count of restarts differs from host to host.
        """
        if self.rank:
            ticket = store.add(f"{_ROUND}/asks/{self.rank}", 1)
            name = store.get(f"{_ROUND}/answers/{self.rank}/{ticket}").decode()
            store.set(f"{name}/here/{self.rank}", "1")
            return name
        name, deadline = f"{_ROUND}/{store.add(_ROUND, 1)}", time.monotonic() + seconds
        while not store.check([f"{name}/here/{rank}" for rank in range(1, self.size)]):
            if time.monotonic() > deadline:
                raise TeamLost("not all workers have started")
            for rank in range(1, self.size):
                store.set(f"{_ROUND}/answers/{rank}/{store.add(f'{_ROUND}/asks/{rank}', 0)}", name)
            time.sleep(0.02)
        return name


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise TeamLost(f"a worker has died, or does not answer: {cause}") from None
