"""How a process group's workers exchange bytes: over torch.distributed, with its Gloo backend."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from adbandit.core.arrays import Array
from adbandit.core.workers.process_group import WorkerLost

_ROUND = "adbandit/round"
_SIZE_BYTES, _HEAD_BYTES = 8, 16384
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

    def exchange(self, parts: Mapping[int, bytes], sources: Sequence[int]) -> list[memoryview]:
        """From worker to worker, as a collective takes several times as long for a short call."""
        heads = [np.empty(_HEAD_BYTES, np.uint8) for _ in sources]
        with _in_touch():
            arrivals = list(map(_receive, heads, sources))
            pending = [work for rank, part in parts.items() for work in _send(part, rank)]
            found = []
            for arrival, head, rank in zip(arrivals, heads, sources, strict=True):
                arrival.wait()
                size = _SIZE_BYTES + int.from_bytes(head[:_SIZE_BYTES].tobytes(), "little")
                whole = head[:size]
                if size > _HEAD_BYTES:
                    (whole := np.empty(size, np.uint8))[:_HEAD_BYTES] = head
                    pending.append(_receive(whole[_HEAD_BYTES:], rank))
                found.append(whole[_SIZE_BYTES:].data)
            for work in pending:
                work.wait()
        return found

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


def _send(part: bytes, rank: int) -> list[Any]:
    """A receiver must know how much will come, so a head of one size goes first."""
    padding = bytes(max(_HEAD_BYTES - _SIZE_BYTES - len(part), 0))
    whole = bytearray().join([len(part).to_bytes(_SIZE_BYTES, "little"), part, padding])
    pieces = np.split(np.frombuffer(whole, np.uint8), [_HEAD_BYTES])
    return [dist.isend(torch.from_numpy(piece), rank) for piece in pieces if len(piece)]


def _receive(place: Array, rank: int) -> Any:
    return dist.irecv(torch.from_numpy(place), rank)


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise WorkerLost(f"a worker has died, or does not answer: {cause}") from None
