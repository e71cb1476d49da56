"""Which rank owns a request: the one that owns the partition to which Kafka's clients send it."""

from collections.abc import Sequence

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled
from adbandit.core.config.service import PARTITIONS
from adbandit.core.process_group import ProcessGroup
from adbandit.core.texts import Texts, bounds
from adbandit.training.lending import borrowers

# Shares of a single worker's time: what only rank 0 can do, the model's two parts, and the rest.
_DECIDING, _REGRESSION, _NETWORK, _JOINING = 0.3, 0.27, 0.2, 0.26
_FETCHING, _SENDING = 0.25, 0.12  # more: from Kafka, and to rank 0
_INTERRUPTING = 0.1  # what a rank with other work must save the others, to be worth interrupting


class Ownership:
    """A `Share` of the log. Ranks that have other work too own fewer partitions, or none."""

    def __init__(self, process_group: ProcessGroup, kafka: bool) -> None:
        self._rank, loads = process_group.rank, np.zeros(process_group.size)
        np.add.at(loads, [0, *borrowers(process_group.size)], [_DECIDING, _REGRESSION, _NETWORK])
        self._ranks, spared = np.zeros(PARTITIONS, int), loads > 0
        for partition in range(PARTITIONS):
            self._ranks[partition] = rank = (loads + _INTERRUPTING * spared).argmin()
            loads[rank] += (_JOINING + _FETCHING * kafka + _SENDING * (rank > 0)) / PARTITIONS
            spared[rank] = False

    def __bool__(self) -> bool:
        return self._rank in self._ranks

    @property
    def has_all(self) -> bool:
        return bool((self._ranks == self._rank).all())

    def has_partition(self, number: int) -> bool:
        return bool(self._ranks[number % PARTITIONS] == self._rank)

    def has_keys(self, keys: Sequence[str]) -> list[bool]:
        if self.has_all:
            return [True] * len(keys)
        own: list[bool] = (self.owners(keys) == self._rank).tolist()
        return own

    def owners(self, request_ids: Sequence[str]) -> Ints:
        return np.asarray(self._ranks[partitions_of(request_ids)])


def partitions_of(keys: Sequence[str]) -> Ints:
    """In a topic with the usual number of them."""
    return (_murmur2(*Texts.of(keys).arrays) & 0x7FFFFFFF) % PARTITIONS


@compiled
def _murmur2(data: Array, spans: Ints) -> Ints:
    """With Kafka's seed. Its client's own takes as long for one key as the join for an event."""
    hashes, mixer, low = np.empty(len(spans), np.int64), 0x5BD1E995, 0xFFFFFFFF
    for i, span in enumerate(spans):
        start, end = bounds(span)
        code = 0x9747B28C ^ (end - start)
        for at in range(start, end, 4):
            word = 0
            for k in range(min(end - at, 4)):
                word |= int(data[at + k]) << 8 * k
            if end - at >= 4:
                word = word * mixer & low
                code = (code * mixer ^ (word ^ word >> 24) * mixer) & low
            else:
                code = (code ^ word) * mixer & low
        code = (code ^ code >> 13) * mixer & low
        hashes[i] = code ^ code >> 15
    return hashes
