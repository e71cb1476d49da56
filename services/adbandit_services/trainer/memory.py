"""Giving freed memory back to the system."""

import ctypes
import gc

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def give_back() -> None:
    """Publishing needs hundreds of MB for a moment, which glibc would keep for good."""
    gc.collect()  # it seldom runs by itself, and a cycle may hold large arrays
    if _TRIM:
        _TRIM(ctypes.c_size_t(0))
