"""Decorators that compile an inner loop with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compiled at its first call, and kept on disk for later processes where there is a place."""
    return _compiled(function, nogil=True)


def compiled_short(function: F) -> F:
    """For a short loop within a request. It may reorder sums, which lets them be vectorised.

    It holds the GIL: getting that back from a busy thread takes far longer.
    """
    return _compiled(function, fastmath={"reassoc", "contract"})


def _compiled(function: F, **options: Any) -> F:
    try:
        return cast(F, njit(cache=True, error_model="numpy", **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(F, njit(error_model="numpy", **options)(function))
