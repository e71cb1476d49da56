"""Hashing whole columns in compiled loops, and telling the keys of one apart."""

import numpy as np
from numpy import uint64 as u64

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled, compiled_step

LONGEST = 128
"""Bytes that `short_hash` takes. With more, a call of the library costs little beside the work."""
# The constants of XXH3's specification.
_SECRET = np.frombuffer(
    bytes.fromhex(
        "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671f"
        "cb79e64eccc0e578825ad07dccff7221b8084674f743248ee03590e6813a264c"
        "3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
        "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364"
    ),
    "<u8",
)
_PRIMES = u64(0x9E3779B185EBCA87), u64(0xC2B2AE3D27D4EB4F), u64(0x165667B19E3779F9)
_MIXERS = u64(0x165667919E3779F9), u64(0x9FB21C651E98DF25)
_LOW, _HALF = u64(0xFFFFFFFF), u64(32)


class Keys:
    """A set of 64-bit keys. Each has a place: the number of those that came before it."""

    def __init__(self, room: int = 16) -> None:
        self._count = 0
        self._clear(room)

    def __len__(self) -> int:
        return self._count

    @property
    def all(self) -> Ints:
        """Unsigned, in the order of their places."""
        return self._keys[: self._count]

    def find(self, keys: Ints) -> Ints:
        """Their places, or -1."""
        return _look_up(self._table, self._keys, self._count, keys.astype(u64), False)[0]

    def admit(self, keys: Ints) -> Ints:
        """Their places."""
        if self._count + len(keys) > len(self._keys):
            old, self._count = self.all, 0
            self._clear(2 * len(old) + len(keys))
            self.admit(old)
        places, self._count = _look_up(self._table, self._keys, self._count, keys.astype(u64), True)
        return places

    def _clear(self, room: int) -> None:
        self._keys = np.empty(room, u64)
        self._table = np.zeros(2 << room.bit_length(), np.int32)  # 1 + a place; by open addressing


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """Where each key first stands, in that order; and for each entry, which of those it is.

    It is several times quicker than `np.unique`, which sorts.
    """
    owners = Keys(len(keys)).admit(keys)
    return _firsts(owners), owners


def among(keys: Ints, others: Ints) -> Array:
    """As `np.isin`, and likewise quicker."""
    (known := Keys(len(others))).admit(others)
    return known.find(keys) >= 0


@compiled
def _look_up(table: Ints, known: Ints, count: int, keys: Ints, add: bool) -> tuple[Ints, int]:
    places, mask = np.empty(len(keys), np.int64), u64(len(table) - 1)
    for i, key in enumerate(keys):
        slot = _folded(key, 32) * _PRIMES[0] >> _HALF & mask
        while table[slot] and known[table[slot] - 1] != key:
            slot = slot + u64(1) & mask
        if add and not table[slot]:
            known[count], table[slot], count = key, count + 1, count + 1
        places[i] = table[slot] - 1
    return places, count


@compiled
def _firsts(owners: Ints) -> Ints:
    firsts, count = np.empty(len(owners) + 1, np.int64), 0
    for i, owner in enumerate(owners):
        firsts[count] = i
        count += owner == count
    return firsts[:count]


@compiled_step
def short_hash(data: Array, start: int, size: int) -> u64:
    """`xxh3_64_intdigest` of 1 to `LONGEST` bytes."""
    stop = start + size
    if size <= 3:
        ends = u64(data[start]) << u64(16) | u64(data[stop - 1]) | u64(size << 8)
        code = (ends | u64(data[start + size // 2]) << u64(24)) ^ _folded(_SECRET[0], 32) & _LOW
        code = _folded(_folded(code, 33) * _PRIMES[1], 29) * _PRIMES[2]
        return _folded(code, 32)
    if size <= 8:
        code = word(data, start, 4) << _HALF | word(data, stop - 4, 4)
        code ^= _SECRET[1] ^ _SECRET[2]
        code = (code ^ _rotated(code, 49) ^ _rotated(code, 24)) * _MIXERS[1]
        return _folded((code ^ (code >> u64(35)) + u64(size)) * _MIXERS[1], 28)
    if size <= 16:
        low = word(data, start, 8) ^ _SECRET[3] ^ _SECRET[4]
        high = word(data, stop - 8, 8) ^ _SECRET[5] ^ _SECRET[6]
        code = u64(size) + high + _product(low, high)
        for byte in range(8):
            code += (low >> u64(8 * byte) & u64(255)) << u64(56 - 8 * byte)
    else:
        code = u64(size) * _PRIMES[0]
        for i in range(2 * ((size + 31) // 32)):  # 16 bytes from either end in turn
            at = stop - 8 * (i + 1) if i % 2 else start + 8 * i
            low, high = word(data, at, 8), word(data, at + 8, 8)
            code += _product(low ^ _SECRET[2 * i], high ^ _SECRET[2 * i + 1])
    return _folded(_folded(code, 37) * _MIXERS[0], 32)


@compiled_step
def word(data: Array, start: int, size: int) -> u64:
    """Little-endian. For a constant size it compiles to one load."""
    found = u64(0)
    for i in range(size):
        found |= u64(data[u64(start) + u64(i)]) << u64(8 * i)
    return found


@compiled_step
def _folded(code: u64, bits: int) -> u64:
    return code ^ code >> u64(bits)


@compiled_step
def _rotated(code: u64, bits: int) -> u64:
    return code << u64(bits) | code >> u64(64 - bits)


@compiled_step
def _product(a: u64, b: u64) -> u64:
    """The low half of the 128 bits, XOR the high half."""
    across = (a >> _HALF) * (b & _LOW)
    middle = ((a & _LOW) * (b & _LOW) >> _HALF) + (across & _LOW) + (a & _LOW) * (b >> _HALF)
    return a * b ^ (a >> _HALF) * (b >> _HALF) + (across >> _HALF) + (middle >> _HALF)
