"""From features as the event log has them, in JSON, straight to tokens."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from adbandit.features.encoder import Side
from adbandit.schema import Features

T = TypeVar("T")
_MOST_TEXTS, _MOST_MEMBERS = 20_000, 200_000
_LONGEST_TEXT, _LONGEST_MEMBER = 1000, 100


class _Memo(dict[bytes, T]):
    """`functools.lru_cache` would also keep the long ones."""

    def __init__(self, compute: Callable[[bytes], T], most: int, longest: int) -> None:
        self._compute, self._most, self._longest = compute, most, longest

    def __missing__(self, text: bytes) -> T:
        value = self._compute(text)
        if len(self) >= self._most:
            self.clear()
        if len(text) <= self._longest:
            self[text] = value
        return value


class LoggedSide:
    """Remembers the tokens of each `"name":value`, so that most texts need no parsing at all.

    A text is cut at its commas. If every piece is a whole member, those are the text's members.
    Their tokens are the ranker's, in another order.
    """

    def __init__(self, side: Side, read: Callable[[bytes], Features], recurring: bool) -> None:
        """Whole texts are worth remembering too if they are `recurring`, as those of ads are."""
        self._side, self._read = side, read
        self._member = _Memo(self._encode_member, _MOST_MEMBERS, _LONGEST_MEMBER).__getitem__
        self._text = self._encode
        if recurring:
            self._text = _Memo(self._encode, _MOST_TEXTS, _LONGEST_TEXT).__getitem__

    def encode_all(self, texts: list[bytes]) -> list[bytes | None]:
        """None for a text that holds no features."""
        distinct = dict.fromkeys(texts)
        tokens = dict(zip(distinct, map(self._text, distinct), strict=True))
        return list(map(tokens.__getitem__, texts))

    def _encode(self, text: bytes, /) -> bytes | None:
        if text[:1] == b"{" and len(text) <= _LONGEST_TEXT and b"[" not in text:
            try:
                return b"".join(map(self._member, text[1:-1].split(b",")))
            except ValidationError:  # a comma in a string
                pass
        with suppress(ValidationError):
            return self._side.encode(self._read(text))
        return None

    def _encode_member(self, member: bytes) -> bytes:
        return self._side.encode(self._read(b"{%b}" % member))
