"""Decorators that compile an inner loop with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
# Nothing here calls through a C pointer, and that wrapper would have each loop optimised again.
_ALWAYS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_REORDERING = {"reassoc", "contract"}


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
    return register_jitable(fastmath=_REORDERING, **_ALWAYS)(function)


def compiled_step(function: F) -> F:
    """For a part of `compiled` loops that makes no array, and so need not count references."""
    return register_jitable(fastmath=False, _nrt=False, **_ALWAYS)(function)


def _compiled(function: F, **options: Any) -> F:
    try:
        return cast(F, njit(cache=True, **_ALWAYS, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(F, njit(**_ALWAYS, **options)(function))
