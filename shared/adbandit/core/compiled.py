"""Decorators that compile an inner loop with Numba."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

from numba import njit
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
# Nothing here calls through a C pointer, and that wrapper would have each loop optimised again.
_ALWAYS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_REORDERING = {"reassoc", "contract"}
_digests: dict[str, tuple[int, int]] = {}
"""For each module with compiled code: that of its source, and that of what it imports."""


def compiled(function: F) -> F:
    """Compiled at its first call, and kept on disk for later processes where there is a place."""
    return _compiled(function, nogil=True)


def compiled_short(function: F) -> F:
    """For a short loop within a request. It may reorder sums, which lets them be vectorised.

    It holds the GIL: getting that back from a busy thread takes far longer.
    """
    return _compiled(function, fastmath=_REORDERING)


def compiled_part(function: F) -> F:
    """For a part of `compiled_short` loops. With no entry from Python, it compiles sooner."""
    _imported(function)
    return register_jitable(fastmath=_REORDERING, **_ALWAYS)(function)


def compiled_step(function: F) -> F:
    """For a part of `compiled` loops that makes no array, and so need not count references."""
    _imported(function)
    return register_jitable(fastmath=False, _nrt=False, **_ALWAYS)(function)


def _compiled(function: F, **options: Any) -> F:
    # Numba names its cache after this. By itself it sees only changes to the function's own file.
    function.__qualname__ += f"_{_imported(function):x}"
    try:
        return cast(F, njit(cache=True, **_ALWAYS, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(F, njit(**_ALWAYS, **options)(function))


def _imported(function: Callable[..., Any]) -> int:
    """A digest of the modules with compiled code that its own imports, directly or not."""
    if (name := function.__module__) not in _digests:
        values = function.__globals__.values()
        used = {getattr(one, "__module__", getattr(one, "__name__", "")) for one in values}
        imported = crc32(str(sorted(_digests[one] for one in used & _digests.keys())).encode())
        _digests[name] = crc32(Path(function.__code__.co_filename).read_bytes()), imported
    return _digests[name][1]
