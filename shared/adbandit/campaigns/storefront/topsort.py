"""The bodies of Topsort's protocol for sponsored listings, as far as adbandit speaks it.

Clients add fields between versions, so unknown ones are ignored. A known one that would change the
answer, and that adbandit cannot apply, is refused.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from adbandit.core.errors import RequestTooLarge
from adbandit.core.wire.orders import MOST_ITEMS, EventTime, Quantity
from adbandit.core.wire.problems import problem, validate
from adbandit.core.wire.schema import MAX_TOKEN_LENGTH, Id, Money, Slots
from adbandit.core.wire.validation import within

T = TypeVar("T")

LARGEST_BODY, MOST_VALUES = 2**22, 250_000
MOST_SLOTS, MOST_PRODUCTS, MOST_CATEGORIES, MOST_EVENTS = 500, 10_000, 50, 10_000


def parse(adapter: TypeAdapter[T], body: object) -> T:
    """pydantic builds every value, and again for each error, so they are counted first."""
    within(body, LARGEST_BODY, ())
    if isinstance(body, bytes) and sum(map(body.count, b",[{")) > MOST_VALUES:
        message = f"It has more than the limit of {MOST_VALUES} values"
        raise RequestTooLarge([problem((), message, "too_large")])
    return validate(adapter, body)


def _unsupported(what: str) -> Callable[[object], None]:
    def refuse(value: object) -> None:
        if value not in _NOTHING:
            message = "adbandit does not support {what}"
            raise PydanticCustomError("unsupported", message, {"what": what})

    return refuse


def _is_listings(kind: object) -> object:
    if isinstance(kind, str) and kind != "listings":
        message = "adbandit does not support auctions of type {kind}, only listings"
        raise PydanticCustomError("unsupported", message, {"kind": ascii(kind[:32])})
    return kind


_NOTHING: list[object] = [None, {}, [], ""]
_Nothing = Annotated[None, WithJsonSchema({"enum": _NOTHING})]
_LIST = Field(max_length=MOST_EVENTS, fail_fast=True)
_Text = Annotated[str, Field(strict=True, max_length=1000)]
_Ids = Annotated[list[Id], Field(min_length=1, max_length=MOST_CATEGORIES, fail_fast=True)]
_Score = Annotated[float, Field(strict=True, gt=0, le=1)]


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Products(_Object):
    ids: Annotated[list[Id], Field(min_length=1, max_length=MOST_PRODUCTS, fail_fast=True)]
    quality_scores: (
        Annotated[list[_Score], Field(max_length=MOST_PRODUCTS, fail_fast=True)] | None
    ) = Field(default=None, description="One for each id. It is the product's `boost`.")

    @model_validator(mode="after")
    def _are_paired(self) -> Self:
        if self.quality_scores is not None and len(self.quality_scores) != len(self.ids):
            raise PydanticCustomError("value", "There should be as many qualityScores as ids")
        return self


class Category(_Object):
    """A product must meet each field that is given."""

    id: Id | None = None
    ids: _Ids | None = Field(default=None, description="It is in all of these.")
    disjunctions: Annotated[list[_Ids], Field(min_length=1, max_length=5)] | None = Field(
        default=None, description="It is in at least one category of each list."
    )

    @model_validator(mode="after")
    def _names_some(self) -> Self:
        if not self.lists():
            raise PydanticCustomError("missing", "Give id, ids or disjunctions")
        return self

    def lists(self) -> list[list[str]]:
        """As `disjunctions`."""
        singles = [*filter(None, [self.id]), *(self.ids or ())]
        return [[one] for one in singles] + (self.disjunctions or [])


class Place(_Object):
    location: _Text


class Page(_Object):
    type: _Text | None = None
    page_id: _Text | None = None


class Auction(_Object):
    """It needs at least one of `products`, `category` and `searchQuery`."""

    type: Annotated[Literal["listings"], BeforeValidator(_is_listings)]
    slots: Annotated[
        Slots,
        Field(le=MOST_SLOTS),
        WithJsonSchema({"type": "integer", "minimum": 1, "maximum": MOST_SLOTS}),
    ]
    products: Products | None = None
    category: Category | None = None
    search_query: _Text | None = None
    opaque_user_id: Id | None = Field(default=None, description="It is the `user_id`.")
    geo_targeting: Place | None = None
    page: Page | None = None
    placement_id: Id | None = None
    device_type: _Text | None = None
    filter: Annotated[_Nothing, BeforeValidator(_unsupported("filters on attributes"))] = None

    @model_validator(mode="after")
    def _has_candidates(self) -> Self:
        if not (self.products or self.category) and self.search_query is None:
            raise PydanticCustomError("missing", "Give products, category or searchQuery")
        return self


class Auctions(_Object):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"auctions": [{"type": "listings", "slots": 2, "searchQuery": "kettle"}]}]
        }
    )

    auctions: list[Auction] = Field(min_length=1, max_length=5, fail_fast=True)


class Winner(_Object):
    rank: int = Field(description="From 1.")
    type: Literal["product"]
    id: str
    resolved_bid_id: str = Field(description="The token, for its impression and its click.")
    campaign_id: str


class Result(_Object):
    result_type: Literal["listings"]
    winners: list[Winner]
    error: Literal[False]


class Results(_Object):
    results: list[Result] = Field(description="One for each auction, in their order.")


class _Event(_Object):
    id: Id
    occurred_at: EventTime
    opaque_user_id: Id


class Interaction(_Event):
    """An impression or a click. One with an `entity` and no token is organic, and is dropped."""

    resolved_bid_id: Annotated[str, Field(strict=True, max_length=MAX_TOKEN_LENGTH)] | None = None
    entity: dict[str, Any] | None = None
    additional_attribution: Annotated[
        _Nothing, BeforeValidator(_unsupported("attribution to other products"))
    ] = None

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        if not (self.resolved_bid_id or self.entity):
            raise PydanticCustomError("missing", "Give resolvedBidId or entity")
        return self


class PurchasedItem(_Object):
    product_id: Id
    unit_price: Money
    quantity: Quantity = 1


class Purchase(_Event):
    """Its id is that of the order."""

    items: list[PurchasedItem] = Field(min_length=1, max_length=MOST_ITEMS, fail_fast=True)


class Events(_Object):
    """At least one of the lists. Page views are accepted and dropped."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"impressions": []}]})

    impressions: Annotated[list[Interaction], _LIST] | None = None
    clicks: Annotated[list[Interaction], _LIST] | None = None
    purchases: Annotated[list[Purchase], _LIST] | None = None
    pageviews: Annotated[list[dict[str, Any]], _LIST] | None = None

    @model_validator(mode="after")
    def _has_some(self) -> Self:
        if all(events is None for _, events in self):
            raise PydanticCustomError("missing", "Give impressions, clicks, purchases or pageviews")
        return self


class Failure(_Object):
    err_code: str = Field(description="The cause, for programs.")
    message: str = Field(description="The field and the cause, in words.")


AUCTIONS, EVENTS = TypeAdapter(Auctions), TypeAdapter(Events)
