"""Bodies that fill a given size in the ways that cost the most, valid and not."""

import string
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, cycle, islice, product, repeat
from typing import NamedTuple

from adbandit.core.config.service import Limits

_SIGNS = (string.ascii_letters + string.digits).encode()
_CLICK = b'{"request_id":"r","ad_id":"a","event":"click"%b}'
_ONE_AD = b'{"candidates":[{"id":"a"}],%b}'


class Shape(NamedTuple):
    name: str
    path: str
    valid: bool
    """It breaks no rule of the schema, though it may be over a limit."""
    build: Callable[[int], bytes]
    """Gives a body of at most that many bytes."""


def _words(length: int) -> Iterator[bytes]:
    return cycle(map(bytes, product(_SIGNS, repeat=length)))


def _fields(value: bytes, length: int = 4) -> Iterator[bytes]:
    return (b'"%b":%b' % (word, value) for word in _words(length))


def _fill(frame: bytes, items: Iterable[bytes], size: int) -> bytes:
    """As many items as fit, in the place of the frame's `%b`."""
    taken, room = [], size - len(frame)
    for item in items:
        if (room := room - len(item) - 1) < 0:
            break
        taken.append(item)
    return frame % b",".join(taken)


def _filled(frame: bytes, items: bytes | Callable[[], Iterable[bytes]]) -> Callable[[int], bytes]:
    return lambda size: _fill(frame, repeat(items) if isinstance(items, bytes) else items(), size)


def _long(frame: bytes, unit: bytes = b"a") -> Callable[[int], bytes]:
    return lambda size: frame % (unit * ((size - len(frame)) // len(unit)))


def _ads(
    features: Callable[[], Iterator[bytes]], each: int = 256, top: bytes = b"", last: bytes = b""
) -> Callable[[int], bytes]:
    """Up to 10,000 candidates that take `each` features in turn."""

    def build(size: int) -> bytes:
        stream = features()
        ads = (
            b'{"id":%d,"features":{%b}}' % (i, b",".join(islice(stream, each))) for i in range(9999)
        )
        return _fill(b'{%b"candidates":[%%b%b]}' % (top, last), ads, size)

    return build


def _named(values: Iterable[bytes]) -> Iterator[bytes]:
    """The same 256 names, over and over."""
    return (b'"%b":%b' % pair for pair in zip(cycle(islice(_words(2), 256)), values))


def _lists(length: int) -> Iterator[bytes]:
    words = _words(2)
    return _named(b'["%b"]' % b'","'.join(islice(words, length)) for _ in count())


def _plain() -> Iterator[bytes]:
    return _named(repeat(b'"a"'))


def _differing_then_plain() -> Iterator[bytes]:
    return _named(chain((b"%d.5" % n for n in range(Limits().values - 256)), repeat(b'"a"')))


def _most_events() -> Iterator[bytes]:
    return repeat(_TIMED, Limits().events)


def _nested(size: int) -> bytes:
    return b"[" * (size // 2) + b"]" * (size // 2)


_EXT = _ONE_AD % b'"ext":{"a":[%b]}'
_CONTEXT = _ONE_AD % b'"context":{%b}'
_MEMBERS = b'"%b"' % b'","'.join(islice(_words(2), 256))
_BAD_AD = b',{"id":"last","features":{"a":{}}}'
_TIMED = _CLICK % b',"timestamp":"2026-03-01T12:00:00","position":1.0'

_VALID_RANK = {
    "`ext` of empty lists": _filled(_EXT, b"[]"),
    "`ext` of NaN": _filled(_EXT, b"NaN"),
    "one field repeated": _filled(_ONE_AD, b'"k":1.0'),
    "one feature repeated": _filled(_CONTEXT, b'"a":1'),
    "one long value": _long(_CONTEXT % b'"a":"%b"'),
    "one long name of many words, with a list": _long(_CONTEXT % b'"%%b":[%b]' % _MEMBERS, b"ab "),
    "ads with the same values": _ads(_plain),
    "the same, `k` = 10,000 with ties": _ads(_plain, 185, b'"k":10000,'),
    "the same, by Thompson sampling": _ads(_plain, 185, b'"k":10000,"arm":"thompson",'),
    "the same, `k` = 1.0": _ads(_plain, 185, b'"k":1.0,'),
    "ads with integers over 64 bits": _ads(lambda: _named(b"%d" % n for n in count(2**64))),
    "ads whose strings all differ": _ads(lambda: _named(b'"%b"' % word for word in _words(4))),
    "ads whose numbers all differ": _ads(lambda: _named(b"%d.5" % n for n in count())),
    "ads whose numbers differ up to the limit, then repeat": _ads(_differing_then_plain),
    "ads whose names all differ": _ads(lambda: _fields(b"1")),
    "ads with lists of 1": _ads(lambda: _lists(1)),
    "ads with lists of 8": _ads(lambda: _lists(8)),
    "ads with lists of 256": _ads(lambda: _lists(256), 16),
}
_INVALID_RANK = {
    "unknown fields": _filled(_ONE_AD, lambda: _fields(b"0")),
    "unknown fields in an ad": _filled(b'{"candidates":[{%b}]}', lambda: _fields(b"0")),
    "one long unknown field": _long(_ONE_AD % b'"%b":0'),
    "deep nesting": lambda size: _EXT % _nested(size - len(_EXT)),
    "a list for `k`": _filled(_ONE_AD % b'"k":[%b]', b"[]"),
    "too many candidates": _filled(b'{"candidates":[%b]}', b'{"id":1}'),
    "too many empty candidates": _filled(b'{"candidates":[%b]}', b"{}"),
    "too many features": _filled(_CONTEXT, lambda: _fields(b"0.5")),
    "bad features in one map": _filled(_CONTEXT, lambda: _fields(b"{}")),
    "bad features in all ads": _ads(lambda: _named(repeat(b"{}"))),
    "one bad feature at the end": _ads(_plain, last=_BAD_AD),
    "one id twice": _ads(_plain, last=b',{"id":0}'),
    "one long list": _filled(_CONTEXT % b'"a":[%b]', b'"ab"'),
    "no end": lambda size: _fill(_EXT, repeat(b"[]"), size)[:-1],
}
_VALID_FEEDBACK = {
    "clicks": _filled(b"[%b]", _CLICK % b""),
    "as many clicks as allowed, with dates": _filled(b"[%b]", _most_events),
    "one field repeated": _filled(_CLICK % b",%b", b'"ad_id":1'),
}
_INVALID_FEEDBACK = {
    "empty objects": _filled(b"[%b]", b"{}"),
    "unknown fields": _filled(b"{%b}", lambda: _fields(b"0")),
    "unknown fields in an array": _filled(b"[{%b}]", lambda: _fields(b"0")),
    "a list for an id": _filled(b'{"ad_id":[%b]}', b"[]"),
    "one bad event at the end": _filled(b"[%b,{}]", _most_events),
    "deep nesting": _nested,
}
SHAPES = [
    Shape(name, path, valid, build)
    for path, valid, builders in [
        ("/rank", True, _VALID_RANK),
        ("/rank", False, _INVALID_RANK),
        ("/feedback", True, _VALID_FEEDBACK),
        ("/feedback", False, _INVALID_FEEDBACK),
    ]
    for name, build in builders.items()
]
