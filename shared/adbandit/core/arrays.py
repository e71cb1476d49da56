"""Names for the kinds of array that the library passes around, and the logistic function."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]

LARGEST_LOGIT = 30.0


def sigmoid(logits: Floats, dtype: DTypeLike = np.float64) -> Floats:
    """Never quite 0, so that one can divide by it."""
    bounded = logits.astype(dtype, copy=False).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    rates: Floats = 1 / (1 + np.exp(-bounded))
    return rates
