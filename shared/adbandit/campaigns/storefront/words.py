"""Texts as the words that a search compares, and words and categories as numbers, their *terms*.

Products' terms are stored, so a change here needs a migration that makes them again.
"""

import unicodedata
from functools import lru_cache

from xxhash import xxh3_64_intdigest

_ACCENTS = range(0x300, 0x370)  # other scripts' marks change the letter itself
_APOSTROPHES = "'\u2019\u02bc"
# Unicode does not take these apart into a letter and an accent.
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}


def words(text: str) -> list[str]:
    """Each once, in lower case and without accents.

    Chinese and Japanese have no spaces, so each ideograph is a word.
    """
    plain = unicodedata.normalize("NFKD", text).casefold()
    return list(dict.fromkeys("".join(map(_folded, plain)).split()))


def word_term(word: str) -> int:
    return xxh3_64_intdigest(word.encode(), 1) >> 1 or 1


def category_term(category: str) -> int:
    return xxh3_64_intdigest(category.encode(), 2) >> 1 or 1


@lru_cache(2**14)
def _folded(character: str) -> str:
    if ord(character) in _ACCENTS or character in _APOSTROPHES:
        return ""
    kind = unicodedata.category(character)
    if kind == "Cf":  # such as a soft hyphen
        return ""
    if kind[0] not in "LNM":
        return " "
    if unicodedata.name(character, "").startswith("CJK UNIFIED"):
        return f" {character} "
    return _PLAIN.get(character, character)
