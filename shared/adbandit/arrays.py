"""Names for the kinds of array that the library passes around, and the logistic function."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]

_LARGEST_LOGIT = 30.0


def sigmoid(logits: Floats) -> Floats:
    """In double precision, and never quite 0 or 1, so that one can divide by it."""
    bounded = np.minimum(np.maximum(logits, -_LARGEST_LOGIT, dtype=np.float64), _LARGEST_LOGIT)
    rates: Floats = 1 / (1 + np.exp(-bounded))
    return rates
