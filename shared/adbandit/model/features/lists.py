"""Values with several parts: the members of a set, the words of a text, the axes of a vector."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.wire.schema import MAX_LIST_LENGTH
from adbandit.model.features.numbers import spell
from adbandit.model.features.tokens import KEY_MASK, TOKEN, key_of

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: a sign is a word
_MARKS = "\u0300-\u036f\u0900-\u0dff"  # accents, and the vowel signs of Indian scripts
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+")
_LARGEST = 1e15


def words(text: str) -> list[str]:
    return [found[0].casefold() for found in islice(_WORD.finditer(text), MAX_LIST_LENGTH)]


def members(values: Sequence[Any]) -> list[str]:
    """7, 7.0 and "7" are one."""
    return sorted({spell(v, exact=True) if isinstance(v, float) else str(v) for v in values})


def vector(values: Sequence[Any], known: bool) -> Floats | None:
    """None for a set. Whole numbers are a vector only under a name that is `known` as one."""
    kinds = set(map(type, values))
    if not values or str in kinds or not (known or float in kinds):
        return None
    found = np.array(values, float)
    return found.clip(-_LARGEST, _LARGEST) if known or (found % 1).any() else None


def axes(stem: str, field: int, values: Floats) -> bytes:
    """A token for each. Vectors of two lengths have no axis in common."""
    tokens = np.zeros(len(values), TOKEN)
    tokens["key"] = (key_of(f"{stem}v{len(values)}") + np.arange(len(values))) & KEY_MASK
    tokens["field"], tokens["value"] = field, values
    return tokens.tobytes()
