"""The bodies of `/rank`, `/feedback` and `/status`. Pydantic owns their rules and errors."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, LiteralString, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)
from pydantic_core import PydanticCustomError, core_schema

Value: TypeAlias = str | bool | int | float | list[str] | list[str | int] | list[float] | None
"""A number is a quantity, a string or boolean a category, and None missing.

A list is a set of categories or, with a fraction in it, a vector.
"""
Features: TypeAlias = Mapping[str, Value]

MAX_ID_LENGTH = 256
MAX_TOKEN_LENGTH = 8192
MAX_LIST_LENGTH = 256
MAX_VECTOR_LENGTH = 2048
MAX_MONEY = 1e15
MAX_POSITION = 1_000_000
MAX_SECONDS = 1e11
_EPOCH, _NAIVE_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)


def _digits(value: object) -> object:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _value_schema(*_: object) -> core_schema.CoreSchema:
    """One error for a bad feature, where a plain union would list one for each member."""
    text = core_schema.str_schema(strict=True, min_length=0)  # a bound makes it check the UTF-8
    whole = core_schema.int_schema(strict=True, gt=-(10**308), lt=10**308)
    fraction = core_schema.float_schema(strict=True, allow_inf_nan=False)
    return core_schema.nullable_schema(
        core_schema.union_schema(
            [
                text,
                core_schema.bool_schema(strict=True),
                whole,
                fraction,
                core_schema.list_schema(
                    core_schema.union_schema([text, whole]), max_length=MAX_LIST_LENGTH
                ),
                core_schema.list_schema(
                    core_schema.union_schema([whole, fraction]), max_length=MAX_VECTOR_LENGTH
                ),
            ],
            mode="left_to_right",
            custom_error_type="feature_value",
            custom_error_message="A feature should be a finite number, a string, a boolean, "
            f"a list of at most {MAX_LIST_LENGTH} strings or whole numbers, "
            f"a vector of at most {MAX_VECTOR_LENGTH} finite numbers, or null",
        )
    )


def _since_1970(moment: datetime) -> float:
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)).total_seconds()


def iso_seconds(text: str) -> float:
    """A time without a zone is in UTC."""
    return _since_1970(datetime.fromisoformat(text))


def _seconds(value: object) -> object:
    if isinstance(value, int | float) and value > MAX_SECONDS:
        raise PydanticCustomError("timestamp", "Input should be in seconds, not milliseconds")
    if isinstance(value, str):
        try:
            return iso_seconds(value)
        except ValueError:
            message = "Input should be seconds since 1970 or an ISO 8601 date and time"
            raise PydanticCustomError("timestamp", message) from None
    return _since_1970(value) if isinstance(value, datetime) else value


Id = Annotated[
    str,
    Field(strict=True, min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_digits),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH},
                {"type": "integer"},
            ]
        },
        mode="validation",
    ),
]
Money = Annotated[float, Field(strict=True, ge=0, le=MAX_MONEY, allow_inf_nan=False)]
Boost = Annotated[float, Field(strict=True, gt=0, le=MAX_MONEY, allow_inf_nan=False)]
Slots = Annotated[int, Field(strict=True, ge=1), BeforeValidator(_whole)]
Position = Annotated[int, Field(strict=True, ge=0, le=MAX_POSITION), BeforeValidator(_whole)]
Timestamp = Annotated[
    float,
    Field(strict=True, allow_inf_nan=False),
    BeforeValidator(_seconds),
    WithJsonSchema(
        {"anyOf": [{"type": "number", "maximum": 1e11}, {"type": "string", "format": "date-time"}]}
    ),
]
FeatureMap: TypeAlias = dict[
    Annotated[str, Field(strict=True, min_length=0)],
    Annotated[Value, GetPydanticSchema(_value_schema)],
]
FeedbackKind: TypeAlias = Literal["click", "dismiss", "impression", "conversion", "retract"]
Unit: TypeAlias = Literal["click", "impression", "conversion"]


ATTEMPT = "adbandit_attempt"
"""`Client` puts this key last in a request's `ext`, with an id for that try of the request."""
_ONLY_FOR: dict[str, tuple[str, LiteralString]] = {
    "value": ("conversion", "Only a conversion has a value"),
    "order_id": ("conversion", "Only a conversion has an order_id"),
    "attempt": ("retract", "Only a retract has an attempt"),
}


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Candidate(_Body):
    """An ad that may be shown."""

    id: Id = Field(description="The ad's id, which is always a feature too.")
    bid: Money = Field(default=1.0, description="Under the reserve: not eligible.")
    bid_per: Unit = Field(default="click", description="What one bid buys.")
    boost: Boost = Field(default=1.0, description="Your own weight, such as a quality score.")
    group: Id | None = Field(default=None, description="Its ads never set each other's price.")
    features: FeatureMap | None = Field(default=None, description="What describes the ad.")
    campaign: Id | None = Field(
        default=None, description="The ad bids for it. A `bid` sent here can only lower its bid."
    )
    value: Money | None = Field(default=None, description="What one sale is worth.")


class RankRequest(_Body):
    """The candidates for one page view."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "user_id": "u7",
                    "k": 1,
                    "shadow": True,
                    "context": {"device": "ios", "age": 31, "interests": ["cars", "golf"]},
                    "candidates": [
                        {"id": "ad-1", "bid": 0.8, "features": {"category": "auto"}},
                        {"id": "ad-2", "bid": 0.5, "features": {"category": "travel"}},
                    ],
                }
            ]
        }
    )

    request_id: Id | None = Field(default=None, description="Generated when absent.")
    user_id: Id | None = Field(default=None, description="Keeps a user in one arm.")
    k: Slots = Field(default=1, description="The number of slots.")
    max_per_group: Slots | None = Field(default=None, description="In one slate.")
    context: FeatureMap | None = Field(default=None, description="The user and the page.")
    candidates: list[Candidate] = Field(description="The ads to choose from; no id twice.")
    arm: str | None = Field(default=None, description="Overrides the hash of `user_id`.")
    shadow: bool = Field(default=False, strict=True, description="Scored, never counted as shown.")
    explain: bool = Field(default=False, strict=True, description="Adds each ad's `explanation`.")
    reserve_price: Money | None = Field(default=None, description="Overrides the configured one.")
    ext: dict[str, Any] | None = Field(default=None, description="Any object; ignored.")

    @field_validator("candidates")
    @classmethod
    def _distinct(cls, candidates: list[Candidate]) -> list[Candidate]:
        seen: set[str] = set()
        for candidate in candidates:
            if candidate.id in seen:
                message = "The candidate id '{id}' is repeated"
                raise PydanticCustomError("repeated_id", message, {"id": candidate.id})
            seen.add(candidate.id)
        return candidates


class Part(BaseModel):
    """What a feature, or a cross of two, adds to the logit of `ctr`."""

    feature: str
    logit: float


class RankedAd(BaseModel):
    """An ad in the slate."""

    id: str
    position: int = Field(description="The slot, from 0.")
    ctr: float = Field(description="Calibrated click probability in position 0, with no bonus.")
    uncertainty: float = Field(description="The posterior standard deviation of `ctr`.")
    score: float = Field(
        description="What the policy made of its rate; ads go by bid x score x boost."
    )
    propensity: float = Field(description="The chance that this arm gives this ad this position.")
    price: float = Field(description="In the unit of its bid.")
    cvr: float | None = Field(
        default=None, description="Conversions per click, for an ad that bids per conversion."
    )
    campaign: str | None = Field(default=None, description="Only for the ad of a campaign.")
    token: str | None = Field(
        default=None, description="Likewise. Send it with feedback, which is then billed."
    )
    explanation: list[Part] | None = Field(
        default=None, description="With `explain`: parts that add up to the logit of `ctr`."
    )


class RankResponse(BaseModel):
    """The slate, best first."""

    request_id: str = Field(description="Send it back with feedback.")
    arm: str = Field(description="The arm that ranked.")
    model_version: int = Field(description="0 until a first model is published.")
    randomized: bool = Field(description="The request fell into the uniformly random share.")
    ads: list[RankedAd]


class Feedback(_Body):
    """What a user did with a ranked ad."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"request_id": "r1", "ad_id": "ad-1", "event": "click"}]}
    )

    token: str | None = Field(
        default=None,
        strict=True,
        min_length=1,
        max_length=MAX_TOKEN_LENGTH,
        description="A ranked ad's, in place of `request_id` and `ad_id`.",
    )
    request_id: Id | None = Field(default=None, validate_default=True)
    event: FeedbackKind
    ad_id: Id | None = Field(
        default=None, validate_default=True, description="A `retract` with none takes back all."
    )
    timestamp: Timestamp | None = Field(
        default=None, description="When it happened: seconds since 1970, or ISO 8601."
    )
    position: Position | None = Field(default=None, description="Where the ad was really shown.")
    price: Money | None = Field(
        default=None, description="What you charged for this event; revenue uses it, not ours."
    )
    value: Money | None = Field(default=None, description="What a conversion was worth.")

    order_id: Id | None = Field(default=None, description="Tells two purchases from one repeated.")
    attempt: Id | None = Field(
        default=None, description="Set by `Client`, to retract one try of a request."
    )

    @field_validator("request_id", "ad_id")
    @classmethod
    def _is_named(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None and info.data.get("token", "") is None:
            whole = info.field_name == "ad_id" and info.data.get("event", "retract") == "retract"
            if not whole:
                raise PydanticCustomError("missing", "Field required")
        return name

    @field_validator("value", "order_id", "attempt")
    @classmethod
    def _fits_the_event(cls, value: object, info: ValidationInfo) -> object:
        event, message = _ONLY_FOR[str(info.field_name)]
        if value is not None and info.data.get("event", event) != event:
            raise PydanticCustomError("value", message)
        return value


class Trained(BaseModel):
    """What a model has learnt from the event log."""

    impressions: int = 0
    clicks: int = 0
    conversions: int = 0


class MissingFeature(BaseModel):
    """A feature that the model was trained on, and that recent traffic lacks."""

    name: str = Field(description="With its side, as in context.device.")
    rows: int = Field(description="About how many have come without it, or misspelt.")
    instead: str | None = Field(default=None, description="What looks like a misspelling of it.")
    shadow: bool = Field(default=False, description="Those were this worker's shadow requests.")


class ArmStatus(BaseModel):
    """The model that an arm is serving."""

    model: str
    policy: str
    share: float
    model_version: int
    trained: Trained


RANK_REQUEST = TypeAdapter(RankRequest)
FEATURES: TypeAdapter[FeatureMap | None] = TypeAdapter(FeatureMap | None)
FEEDBACK = TypeAdapter(Feedback)
FEEDBACK_LIST = TypeAdapter(list[Feedback])
