"""Compiled readers of single JSON values, for `Scanner`.

Each takes the place where its value starts, and returns the place after it. It returns `REFUSED`
for all that is invalid, and for some rare valid forms. Every text ends with a zero byte, which no
value can contain, so none reads past that.
"""

import numpy as np
from numpy import uint64 as u64

from adbandit.core.arrays import Array
from adbandit.core.compiled import compiled_step
from adbandit.core.hashing import word

REFUSED = 0
_QUOTE, _ESCAPE, _MINUS, _PLUS, _POINT, _ZERO, _COMMA, _COLON, _U, _E = b'"\\-+.0,:ue'
_OPEN, _CLOSE, _CLOSE_LIST = b"{}]"
_NULL, _TRUE, _FALS = (int.from_bytes(one, "little") for one in (b"null", b"true", b"fals"))
_PLAIN = np.array([32 <= byte < 128 and byte not in b'"\\' for byte in range(256)])
_ESCAPED, _HEX = (
    np.array([byte in own for byte in range(256)])
    for own in (b'"\\/bfnrt', b"0123456789abcdefABCDEF")
)
_POWERS = np.array([float(10**power) for power in range(23)])  # all that a float holds exactly
_SPLITTER = 2.0**27 + 1
_DEEPEST = 60


@compiled_step
def at(data: Array, place: int) -> int:
    """An unsigned index spares the test for a negative one."""
    return np.int64(data[u64(place)])  # type: ignore[return-value]


@compiled_step
def is_null(data: Array, place: int) -> bool:
    return bool(word(data, place, 4) == _NULL)


@compiled_step
def string(data: Array, place: int, escapes: bool) -> int:
    if at(data, place) != _QUOTE:
        return REFUSED
    place += 1
    while True:
        while _PLAIN[data[u64(place)]]:
            place += 1
        if at(data, place) == _QUOTE:
            return place + 1
        place = _unusual(data, place, escapes)
        if place == REFUSED:
            return REFUSED


@compiled_step
def _unusual(data: Array, place: int, escapes: bool) -> int:
    """One character of a string that is escaped, or not ASCII."""
    first, second = at(data, place), at(data, place + 1)
    if first == _ESCAPE and escapes:
        if second != _U:
            return place + 2 if _ESCAPED[second] else REFUSED
        for i in range(2, 6):
            if not _HEX[at(data, place + i)]:
                return REFUSED
        surrogate = at(data, place + 2) | 32 == _E - 1 and at(data, place + 3) >= _ZERO + 8
        return REFUSED if surrogate else place + 6
    # The second byte's range rules out forms that are too long, surrogates, and what is too high.
    least = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    most = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    if not (0xC2 <= first <= 0xF4 and least <= second <= most):
        return REFUSED
    size = 2 + (first >= 0xE0) + (first >= 0xF0)
    for i in range(2, size):
        if at(data, place + i) & 0xC0 != 0x80:
            return REFUSED
    return place + size


@compiled_step
def decimal(data: Array, place: int) -> tuple[int, int, int, bool]:
    """Also its unsigned digits, or -1 for over 18; their power of ten; and if it is whole."""
    first = place + (at(data, place) == _MINUS)
    place, digits = _digits(data, first, 0)
    if place == first or (at(data, first) == _ZERO and place > first + 1):
        return REFUSED, 0, 0, False
    whole, power = place, 0
    if at(data, place) == _POINT:
        place, digits = _digits(data, place + 1, digits)
        power = whole + 1 - place
        if not power:
            return REFUSED, 0, 0, False
    if at(data, place) | 32 == _E:
        sign = at(data, place + 1)
        first = place + 1 + (sign in (_MINUS, _PLUS))
        place, exponent = _digits(data, first, 0)
        if not first < place <= first + 2:
            return REFUSED, 0, 0, False
        power += -exponent if sign == _MINUS else exponent
    return place, digits, power, place == whole


@compiled_step
def _digits(data: Array, place: int, before: int) -> tuple[int, int]:
    many = before < 0
    while u64(at(data, place) - _ZERO) <= u64(9):
        many |= before >= 10**17
        before, place = 10 * before + at(data, place) - _ZERO, place + 1
    return place, -1 if many else before


@compiled_step
def nearest_float(digits: int, power: int) -> float:
    """To digits x 10 ** power. It is NaN where 106 bits of precision cannot tell."""
    if digits < 0 or not -len(_POWERS) < power <= 0:
        return np.nan
    high, divisor = float(digits), _POWERS[-power]
    rough: float = high / divisor
    if digits < 2**53:
        return rough
    # The division's exact remainder, by Dekker's product.
    (a, b), (c, d), product = _halves(rough), _halves(divisor), rough * divisor
    error = a * c - product + a * d + b * c + b * d
    rest: float = (high - product - error + (digits - int(high))) / divisor
    return rough + rest if rough + rest * 0.999999999 == rough + rest * 1.000000001 else np.nan


@compiled_step
def _halves(value: float) -> tuple[float, float]:
    high = value * _SPLITTER - (value * _SPLITTER - value)
    return high, value - high


@compiled_step
def any_value(data: Array, place: int) -> int:
    """It may have spaces within it, as features keep their caller's layout."""
    depth, objects = 0, 0  # a bit for each level, set if that is an object
    while True:
        if objects & 1:
            place = _after_name(data, place)
            if place == REFUSED:
                return REFUSED
        byte = at(data, place)
        if byte | 32 == _OPEN and depth < _DEEPEST:  # or a list's bracket
            depth, objects = depth + 1, objects << 1 | (byte == _OPEN)
            place = _spaces(data, place + 1)
            if at(data, place) != byte + _CLOSE - _OPEN:
                continue
        else:
            place = _simple(data, place)
            if place == REFUSED:
                return REFUSED
        while depth:
            place = _spaces(data, place)
            if at(data, place) == _COMMA:
                break
            if at(data, place) != (_CLOSE if objects & 1 else _CLOSE_LIST):
                return REFUSED
            depth, objects, place = depth - 1, objects >> 1, place + 1
        if not depth:
            return place
        place = _spaces(data, place + 1)


@compiled_step
def _after_name(data: Array, place: int) -> int:
    """Of an object's member: where its value starts."""
    place = string(data, place, True)
    if place == REFUSED:
        return REFUSED
    place = _spaces(data, place)
    return _spaces(data, place + 1) if at(data, place) == _COLON else REFUSED


@compiled_step
def _simple(data: Array, place: int) -> int:
    if at(data, place) == _QUOTE:
        return string(data, place, True)
    start = word(data, place, 4)
    if start in (_NULL, _TRUE):
        return place + 4
    if start == _FALS:
        return place + 5 if at(data, place + 4) == _E else REFUSED
    return decimal(data, place)[0]


@compiled_step
def _spaces(data: Array, place: int) -> int:
    while at(data, place) == 32 or at(data, place) == 9:
        place += 1
    return place
