"""When garbage is collected, and when freed memory goes back to the system (with glibc)."""

import ctypes
import gc
import sys

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_modules = 0


def keep() -> None:
    """Reuse it until `give_back`. Fresh pages for each large array cost a fifth of training."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_MMAP_MAX, 0)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**30)
        _LIBC.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would not keep its pages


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
