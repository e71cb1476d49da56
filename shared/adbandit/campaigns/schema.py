"""Campaigns and statements as the API takes and gives them."""

from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from adbandit.campaigns.storefront.words import words
from adbandit.core.config.base import parse_duration
from adbandit.core.wire.schema import Id, Slots, Unit

MILLION = 1_000_000
LARGEST_BODY = 2**20
LARGEST_PAGE = 10_000
MOST_CAPPED, MOST_PRODUCTS, MOST_KEYWORDS = 1000, 10_000, 1000
LONGEST_CAP_DAYS = 90
LOSSES = ("bid", "rate", "boost", "reserve", "group", "pacing", "budget", "cap")
State: TypeAlias = Literal["active", "paused", "scheduled", "ended", "out_of_budget"]


def millionths(amount: float) -> int:
    """Rounded down as it is written, so that a limit never grows."""
    return int(Decimal(f"{amount:.15g}") * MILLION)


def _in_millionths(amount: float) -> float:
    if amount and not millionths(amount):
        raise PydanticCustomError("amount", "An amount should be 0 or at least 0.000001")
    return millionths(amount) / MILLION


def _has_no_nul(text: str) -> str:
    if "\0" in text:  # PostgreSQL cannot store one
        raise PydanticCustomError("string", "The text should have no NUL character")
    return text


def _iso(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


def _is_iso(text: str) -> str:
    try:
        datetime.fromisoformat(text := text.strip())
    except ValueError:
        message = "Input should be an ISO 8601 date, or a date and time"
        raise PydanticCustomError("datetime", message) from None
    return text


def seconds_of(span: str | float) -> float:
    seconds = parse_duration(span)
    assert isinstance(seconds, int | float)
    return seconds


def _is_span(span: str | float) -> str | float:
    with suppress(ValueError):
        if 1 <= seconds_of(span) <= LONGEST_CAP_DAYS * 86400:
            return span
    message = 'Input should be a duration from one second to {days} days, such as "30m" or "1d"'
    raise PydanticCustomError("duration", message, {"days": LONGEST_CAP_DAYS})


def _has_words(keyword: str) -> str:
    if not words(keyword):
        raise PydanticCustomError("keyword", "A keyword should have a letter or a digit")
    return keyword


Name = Annotated[Id, AfterValidator(_has_no_nul)]
_Keyword = Annotated[Name, AfterValidator(_has_words)]
_Number = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
# Their millionths, and sums of those, fit into 64 bits.
Bid = Annotated[_Number, Field(le=1e8), AfterValidator(_in_millionths)]
Budget = Annotated[_Number, Field(le=1e12), AfterValidator(_in_millionths)]
Moment = Annotated[str, Field(max_length=64), BeforeValidator(_iso), AfterValidator(_is_iso)]
_Span = Annotated[Annotated[str, Field(max_length=64)] | _Number, AfterValidator(_is_span)]


class Cap(BaseModel):
    """The most impressions that one user gets of a campaign, in any span of that length."""

    model_config = ConfigDict(extra="forbid")

    impressions: Annotated[
        Slots,
        Field(le=MOST_CAPPED),
        WithJsonSchema({"type": "integer", "minimum": 1, "maximum": MOST_CAPPED}),
    ]
    per: _Span = Field(description='A duration, such as "1d" or "30m".')


class CampaignFields(BaseModel):
    """What an operator sets. Amounts are in the unit of bids, and are kept in millionths."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"advertiser": "acme", "bid": 0.5, "daily_budget": 20}]},
    )

    advertiser: Name = Field(description="Who pays. It is the `group` of the campaign's ads.")
    bid: Bid | None = Field(default=None, description="The campaign never pays more.")
    bid_per: Unit = Field(default="click", description="What one bid buys.")
    target_roas: Annotated[_Number, Field(ge=1e-6, le=1e6)] | None = Field(
        default=None, description="Sales wanted for each unit spent."
    )
    daily_budget: Budget | None = Field(default=None, description="For each day's auctions.")
    total_budget: Budget | None = Field(default=None, description="For the campaign's life.")
    start: Moment | None = Field(default=None, description="ISO 8601; a date is its whole day.")
    end: Moment | None = Field(default=None, description="Likewise.")
    paused: bool = Field(default=False, strict=True)
    cap: Cap | None = None
    products: Annotated[list[Name], Field(max_length=MOST_PRODUCTS, fail_fast=True)] | None = Field(
        default=None, description="The ids that it promotes through `/v2/auctions`."
    )
    keywords: Annotated[list[_Keyword], Field(max_length=MOST_KEYWORDS, fail_fast=True)] | None = (
        Field(default=None, description="Each matches the searches that have all its words.")
    )

    @model_validator(mode="after")
    def _can_bid(self) -> Self:
        if self.bid is None and self.target_roas is None:
            raise PydanticCustomError("missing", "A campaign needs a bid or a target_roas")
        if self.target_roas and self.bid_per != "click":
            message = "A campaign with a target_roas pays per click, so leave out bid_per"
            raise PydanticCustomError("value", message)
        return self


class Results(BaseModel):
    """What reading a campaign adds to its fields."""

    id: str
    state: State
    spend_today: float = Field(description="Charges less credits, for today's auctions.")
    spend_total: float
    impressions: int = Field(description="This and the next three are of its whole life.")
    clicks: int
    conversions: int
    sales: float
    lost: dict[str, int] = Field(description="Today's auctions that it lost, by cause.")
    suggested_bid: float | None = Field(description="What would have won half of those.")


class CampaignReport(CampaignFields, Results):
    """A campaign with its results."""

    model_config = ConfigDict(json_schema_extra=None)


class StatementRow(BaseModel):
    """One campaign, on the day of its auctions."""

    day: str
    advertiser: str
    campaign: str
    impressions: int
    clicks: int
    conversions: int
    charged: float = Field(description="Before credits.")
    credited: float = Field(description="Charges taken back; a positive amount.")


NAME: TypeAdapter[str] = TypeAdapter(Name)
CAMPAIGN_FIELDS = TypeAdapter(CampaignFields)
