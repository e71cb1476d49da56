"""Parsing a `/rank` body. Each ad's features stay bytes, so that a cached ad is never decoded.

msgspec reads the usual body ten times as fast as pydantic, and accepts nothing that pydantic would
refuse. Any other body goes to pydantic, which names its faults or normalises its values. So a new
field goes both in `schema` and in the `Raw` struct here.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any

import msgspec
import numpy as np
from pydantic import BaseModel, TypeAdapter
from xxhash import xxh3_64_intdigest

from adbandit.core.config.service import Limits
from adbandit.core.errors import InvalidRequest
from adbandit.core.events import NO_FEATURES
from adbandit.core.wire import schema
from adbandit.core.wire.features import DECODED_AT_ONCE, Int64, decode_features, validate_features
from adbandit.core.wire.pieces import PIECE_BYTES, emptied, items, well_formed
from adbandit.core.wire.problems import Where, validate
from adbandit.core.wire.schema import Candidate, Features, RankRequest
from adbandit.core.wire.validation import UNREADABLE, limit, outline, reading_json

_GROUP_BYTES = DECODED_AT_ONCE // 2
_LEAST_VALUE_BYTES = 5
_MEMBERS_A_VALUE = 3
_ATTEMPT = re.compile(rb'"%b":"(\w+)"}}$' % schema.ATTEMPT.encode())

_Text = Annotated[str, msgspec.Meta(min_length=1, max_length=schema.MAX_ID_LENGTH)]
_Id = _Text | Int64
_Money = Annotated[float, msgspec.Meta(ge=0, le=schema.MAX_MONEY)]


NO_BID = float("1")
"""The default, as an object of its own: only a bid that was sent lowers a campaign's."""


class RawCandidate(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: _Id
    bid: _Money = NO_BID
    features: msgspec.Raw = NO_FEATURES
    bid_per: schema.Unit = "click"
    boost: Annotated[float, msgspec.Meta(gt=0, le=schema.MAX_MONEY)] = 1.0
    group: _Id | None = None
    campaign: _Id | None = None
    value: _Money | None = None


class RawRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    candidates: list[RawCandidate]
    request_id: _Id | None = None
    user_id: _Id | None = None
    k: Annotated[int, msgspec.Meta(ge=1)] = 1
    max_per_group: Annotated[int, msgspec.Meta(ge=1)] | None = None
    context: msgspec.Raw = NO_FEATURES
    arm: str | None = None
    shadow: bool = False
    explain: bool = False
    reserve_price: _Money | None = None
    ext: msgspec.Raw = NO_FEATURES


_DECODER = msgspec.json.Decoder(RawRequest)
_EXT: TypeAdapter[dict[str, Any] | None] = TypeAdapter(dict[str, Any] | None)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError


def _as_json(body: object, limits: Limits) -> bytes:
    if isinstance(body, BaseModel):
        body = body.model_dump(exclude_unset=isinstance(body, RankRequest))
    try:
        data = msgspec.json.encode(body, enc_hook=_plain)
        # msgspec writes NaN as null, and it must not pass for a missing value.
        return json.dumps(body, default=_plain).encode() if b"null" in data else data
    except (TypeError, *UNREADABLE):
        if isinstance(body, dict) and isinstance(candidates := body.get("candidates"), list):
            _limit_candidates(len(candidates), limits)
        return _normalised(body)


def _normalised(body: object) -> bytes:
    request = validate(schema.RANK_REQUEST, body)
    return request.model_dump_json(exclude={"ext"}, exclude_unset=True).encode()


def _limit_candidates(count: int, limits: Limits) -> None:
    limit(count, limits.candidates, "candidates", ["candidates"])


def _read_quickly(body: bytes, limits: Limits) -> RawRequest | None:
    try:
        raw = _DECODER.decode(body)
        if raw.ext is not NO_FEATURES:
            ext = bytes(raw.ext)
            _EXT.validate_json(ext if len(ext) <= PIECE_BYTES else emptied(ext))
    except UNREADABLE:
        return None
    _limit_candidates(len(raw.candidates), limits)
    return raw


def _read_slowly(body: bytes, limits: Limits) -> RawRequest:
    with reading_json():
        if len(body) <= PIECE_BYTES:
            raw = _DECODER.decode(_normalised(body))
            _limit_candidates(len(raw.candidates), limits)
            return raw
        request, fields = outline(RankRequest, well_formed(body))
        listed = list(islice(items(fields["candidates"]), limits.candidates + 1))
        _limit_candidates(len(listed), limits)
        return RawRequest(
            candidates=[_candidate(item, i) for i, item in enumerate(listed)],
            context=msgspec.Raw(fields.get("context", b"{}")),
            **request.model_dump(exclude={"candidates", "context", "ext"}),
        )


def _candidate(item: bytes, index: int) -> RawCandidate:
    ad, fields = outline(Candidate, item, ["candidates", index])
    features = msgspec.Raw(fields.get("features", b"{}"))
    return RawCandidate(
        features=features, **ad.model_dump(exclude={"features"}, exclude_unset=True)
    )


def _as_text(ids: list[Any]) -> list[str]:
    try:
        "".join(ids)  # the quickest way to learn that all are text already
    except TypeError:
        return list(map(str, ids))
    return ids


class _ValueCounter:
    """Counts the encoder's work: it hashes a repeated value once, and a list every time."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        self._listed = 0

    def __len__(self) -> int:
        return len(self._hashes) + self._listed

    def add(self, rows: Sequence[Features]) -> None:
        for row in rows:
            try:
                self._hashes.update(map(hash, row.items()))
            except TypeError:  # a list has no hash
                for name, value in row.items():
                    if isinstance(value, list):
                        self._listed += math.ceil(len(set(value)) / _MEMBERS_A_VALUE) or 1
                    else:
                        self._hashes.add(hash((name, value)))


class Request:
    """A checked request, except for the ads' features: `features` checks those when asked."""

    def __init__(self, body: object, limits: Limits) -> None:
        self._body = body if isinstance(body, bytes) else _as_json(body, limits)
        self._limits = limits
        self._values = _ValueCounter()
        self.raw = _read_quickly(self._body, limits) or _read_slowly(self._body, limits)
        self.ids = _as_text([candidate.id for candidate in self.raw.candidates])
        if len(set(self.ids)) < len(self.ids):
            self._name_all_faults()
            validate(schema.RANK_REQUEST, {"candidates": [{"id": name} for name in self.ids]})
        self.context = self._checked(self.raw.context, ["context"])

    @property
    def names_campaigns(self) -> bool:
        candidates = self.raw.candidates
        return [one.campaign for one in candidates].count(None) < len(candidates)

    @property
    def digest(self) -> int:
        """A hash of the context and ids, to recognise a retry. Any JSON reader keeps 53 bits."""
        asked = msgspec.json.encode((self.context, sorted(self.ids)), order="sorted")
        return xxh3_64_intdigest(asked) >> 11

    @property
    def attempt(self) -> str | None:
        """The id that `Client` gave this try of the request."""
        found = _ATTEMPT.search(self._body[-64:])
        return found[1].decode() if found else None

    def groups(self, most: int) -> Iterator[range]:
        """The candidates' indices, `most` at a time, or fewer where their features are large."""
        start, size = 0, 0
        if len(self._body) > _GROUP_BYTES:
            for i, candidate in enumerate(self.raw.candidates):
                size += len(candidate.features)
                if i - start == most or (size > _GROUP_BYTES and i > start):
                    yield range(start, i)
                    start, size = i, len(candidate.features)
        count = len(self.ids)
        yield from (range(i, min(i + most, count)) for i in range(start, count, most))

    def features(self, indices: Sequence[int]) -> list[Features]:
        candidates = self.raw.candidates
        raws = [candidates[i].features for i in indices]
        found = decode_features(raws, self._limits.features) or [
            self._checked(raw, ["candidates", i, "features"])
            for i, raw in zip(indices, raws, strict=True)
        ]
        if len(self._body) > _LEAST_VALUE_BYTES * self._limits.values:
            self._values.add(found)
            limit(len(self._values), self._limits.values, "values", ["candidates"])
        return found

    def _checked(self, raw: msgspec.Raw, where: Where) -> Features:
        if found := decode_features([raw], self._limits.features):
            return found[0]
        try:
            return validate_features(bytes(raw), self._limits.features, where)
        except InvalidRequest:
            self._name_all_faults()
            raise

    def _name_all_faults(self) -> None:
        """Raise with every fault of the body, if it is small enough for that to be cheap."""
        if len(self._body) <= PIECE_BYTES:
            validate(schema.RANK_REQUEST, self._body)
