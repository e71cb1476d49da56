"""When garbage is collected, and when freed memory goes back to the system (with glibc)."""

import ctypes
import gc
import mmap
import sys
from functools import cache

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MADV_HUGEPAGE, _HUGE_HEAP = 14, 2**30
_modules = 0


def keep() -> None:
    """Reuse it until `give_back`. Fresh pages for each large array cost a fifth of training."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_MMAP_MAX, 0)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**30)
        _LIBC.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would not keep its pages


@cache
def use_huge_pages() -> None:
    """After `keep`, for a process that gives nothing back: a fault for each 4 KB would add up."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc.restype = ctypes.c_void_p
        if start := _LIBC.malloc(ctypes.c_size_t(_HUGE_HEAP)):  # only addresses, until written
            page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
            _LIBC.madvise(page, ctypes.c_size_t(_HUGE_HEAP), _MADV_HUGEPAGE)
            _LIBC.malloc(ctypes.c_size_t(_HUGE_HEAP // 64))  # or DuckDB would trim the rest away
            _LIBC.free(ctypes.c_void_p(start))


def give_back() -> None:
    """Publishing needs hundreds of MB for a moment, which glibc would keep for good."""
    gc.collect()  # it seldom runs by itself, and a cycle may hold large arrays
    trim()


def trim() -> None:
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(ctypes.c_size_t(0))


def freeze_imports() -> None:
    """Until `imports_done`, keep what imports make from the collector.

    It would walk that again and again, and once more at exit: a third of a command's start.
    """
    gc.callbacks.append(_freeze_after_import)


def imports_done() -> None:
    gc.freeze()
    if _freeze_after_import in gc.callbacks:
        gc.callbacks.remove(_freeze_after_import)


def _freeze_after_import(phase: str, _: object) -> None:
    global _modules
    if phase == "start" and len(sys.modules) != _modules:
        _modules = len(sys.modules)
        gc.freeze()
