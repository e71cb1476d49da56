"""When freed memory goes back to the system. Only glibc has these calls."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep() -> None:
    """Reuse it until `give_back`. Fresh pages for each large array cost a fifth of training."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_MMAP_MAX, 0)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**30)
        _LIBC.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would not keep its pages


def give_back() -> None:
    """Publishing needs hundreds of MB for a moment, which glibc would keep for good."""
    gc.collect()  # it seldom runs by itself, and a cycle may hold large arrays
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(ctypes.c_size_t(0))


@contextmanager
def lasting() -> Iterator[None]:
    """For large imports: the collector would walk them again and again, and once more at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
