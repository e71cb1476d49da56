"""Reading a `/rank` body while leaving each ad's features as bytes, for the cache to recognise.

The quick parser accepts nothing that pydantic would refuse. Whatever it cannot read goes through
pydantic, which either names the fault or hands back a tidied body.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from adbandit import schema
from adbandit.config.service import Limits
from adbandit.errors import InvalidRequest, Problem, RequestTooLarge
from adbandit.events import NO_FEATURES
from adbandit.schema import FeatureMap, Features

_Text = Annotated[str, msgspec.Meta(min_length=1, max_length=schema.MAX_ID_LENGTH)]
_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Id = _Text | _Whole
_Money = Annotated[float, msgspec.Meta(ge=0, le=schema.MAX_MONEY)]


class RawCandidate(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: _Id
    bid: _Money = 1.0
    features: msgspec.Raw = NO_FEATURES


class RawRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    candidates: list[RawCandidate]
    request_id: _Id | None = None
    user_id: _Id | None = None
    k: Annotated[int, msgspec.Meta(ge=1)] = 1
    context: msgspec.Raw = NO_FEATURES
    arm: str | None = None
    shadow: bool = False
    reserve_price: _Money | None = None
    ext: msgspec.Raw = NO_FEATURES


_Value = (
    str
    | bool
    | _Whole
    | float
    | Annotated[list[str], msgspec.Meta(max_length=schema.MAX_LIST_LENGTH)]
    | None
)
_QUICK_FEATURES = msgspec.json.Decoder(list[dict[str, _Value]])
_DECODER = msgspec.json.Decoder(RawRequest)
_FEATURE_MAPS = TypeAdapter(list[FeatureMap | None])
_EXT: TypeAdapter[dict[str, Any] | None] = TypeAdapter(dict[str, Any] | None)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError


def _as_json(body: object) -> bytes:
    if isinstance(body, BaseModel):
        body = body.model_dump()
    try:
        data = msgspec.json.encode(body, enc_hook=_plain)
        # msgspec writes NaN as null, and it must not pass for a missing value.
        return json.dumps(body, default=_plain).encode() if b"null" in data else data
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return _tidied(body)


def _tidied(body: object) -> bytes:
    request = schema.validate(schema.RANK_REQUEST, body)
    return request.model_dump_json(exclude={"ext"}).encode()


class Request:
    """A checked request, except for the ads' features: `features` checks those when asked."""

    def __init__(self, body: object, limits: Limits) -> None:
        self._body = body if isinstance(body, bytes) else _as_json(body)
        self._limits = limits
        try:
            self.raw = self._decode(self._body)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            if isinstance(error, InvalidRequest):
                raise
            self._refuse_many_candidates()
            self.raw = self._decode(_tidied(self._body))
        self.ids = [str(candidate.id) for candidate in self.raw.candidates]
        if len(set(self.ids)) < len(self.ids):
            raise self._fault()
        (self.context,) = self._checked([self.raw.context])
        self._limit_features(self.context, ["context"])

    def features(self, indices: Sequence[int]) -> list[Features]:
        candidates = self.raw.candidates
        found = self._checked([candidates[i].features for i in indices])
        if max(map(len, found), default=0) > self._limits.features:
            for i, features in zip(indices, found, strict=True):
                self._limit_features(features, ["candidates", i, "features"])
        return found

    def _decode(self, body: bytes) -> RawRequest:
        raw = _DECODER.decode(body)
        self._limit_candidates(len(raw.candidates))
        if raw.ext is not NO_FEATURES:
            _EXT.validate_json(bytes(raw.ext))
        return raw

    def _checked(self, raws: Sequence[msgspec.Raw]) -> list[Features]:
        listed = b"[%b]" % b",".join(raws)
        with suppress(msgspec.MsgspecError, ValueError):
            return [*_QUICK_FEATURES.decode(listed)]
        try:
            found = _FEATURE_MAPS.validate_json(listed)
        except ValidationError:
            raise self._fault() from None
        return [features or {} for features in found]

    def _fault(self) -> InvalidRequest:
        """Pydantic's account of a fault that the quick path has noticed."""
        try:
            schema.validate(schema.RANK_REQUEST, self._body)
        except InvalidRequest as error:
            return error
        # Only a repeated JSON key makes the two parsers see different requests.
        return InvalidRequest([Problem(loc=["body"], msg="A key is repeated", type="json_invalid")])

    def _refuse_many_candidates(self) -> None:
        """Pydantic would spend seconds on listing the faults of a million candidates."""
        try:
            outline = msgspec.json.decode(self._body, type=_Outline)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return
        self._limit_candidates(len(outline.candidates))

    def _limit_candidates(self, count: int) -> None:
        _limit(count, self._limits.candidates, "candidates", ["candidates"])

    def _limit_features(self, features: Features, where: list[str | int]) -> None:
        _limit(len(features), self._limits.features, "features", where)


class _Outline(msgspec.Struct):
    candidates: list[msgspec.Raw]


def _limit(count: int, most: int, what: str, where: list[str | int]) -> None:
    if count > most:
        message = f"{count} {what} are more than the limit of {most} (limits.{what})"
        raise RequestTooLarge([Problem(loc=["body", *where], msg=message, type="too_long")])
