"""How a process group's workers exchange bytes: over torch.distributed, with its Gloo backend."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from adbandit.core.arrays import Array
from adbandit.core.messages import Pieces
from adbandit.core.process_group import WorkerLost

_ROUND = "adbandit/round"
_HEAD = np.dtype([("size", "<i8"), ("longest", "<i8"), ("start", "u1", 2032)])
"""Of a part: its size, that of its sender's longest, and the part itself if it fits."""
_LONGEST_START = 300.0  # seconds that rank 0 waits for the others to start


class GlooTransport:
    def __init__(self, seconds: float, file: Path | None = None) -> None:
        """Waits so many `seconds` for the others, now and in each exchange.

        They meet in a `file` on one machine, or else where torchrun's variables say. Those also
        give the rank and the size.
        """
        timeout, self._lost = timedelta(seconds=seconds), False
        self.rank, self.size = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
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

    def all_to_all(self, parts: Sequence[Pieces]) -> list[memoryview]:
        """A receiver must know how much will come. Short parts need only that first round."""
        if self._lost:
            raise WorkerLost("the workers are out of step")
        heads, room = np.zeros(self.size, _HEAD), _HEAD["start"].itemsize
        heads["size"] = sizes = [sum(map(len, part)) for part in parts]
        heads["longest"] = max(sizes)
        for start, part, size in zip(heads["start"], parts, sizes, strict=True):
            if size <= room:
                start[:size] = np.frombuffer(b"".join(part), np.uint8)
        self._lost = True  # unless it gets through
        heads = _all_to_all(heads.view(np.uint8), *[[_HEAD.itemsize] * self.size] * 2).view(_HEAD)
        coming = heads["size"].tolist()
        if heads["longest"].max() <= room:
            found = [start[:size] for start, size in zip(heads["start"], coming, strict=True)]
        else:
            sent = np.frombuffer(bytearray().join(chain.from_iterable(parts)), np.uint8)
            whole = _all_to_all(sent, sizes, coming)
            found = np.split(whole, np.cumsum(coming)[:-1])
        self._lost = False
        return [part.data for part in found]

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
                raise WorkerLost("not all workers have started")
            for rank in range(1, self.size):
                store.set(f"{_ROUND}/answers/{rank}/{store.add(f'{_ROUND}/asks/{rank}', 0)}", name)
            time.sleep(0.02)
        return name


def _all_to_all(data: Array, sent: list[int], coming: list[int]) -> Array:
    found = np.empty(sum(coming), np.uint8)
    with _in_touch():
        dist.all_to_all_single(torch.from_numpy(found), torch.from_numpy(data), coming, sent)
    return found


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise WorkerLost(f"a worker has died, or does not answer: {cause}") from None
