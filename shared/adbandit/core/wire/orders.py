"""The body of `/orders`: one order, or an array that is validated a piece at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import PydanticCustomError

from adbandit.core.errors import InvalidRequest
from adbandit.core.events import OrderEvent, SoldItem
from adbandit.core.wire.problems import problem
from adbandit.core.wire.schema import MAX_MONEY, MAX_SECONDS, Id, Money, Timestamp
from adbandit.core.wire.validation import limit, one_or_many

MOST_ITEMS = 1000
LARGEST_ORDER = 2**19  # bytes
Quantity = Annotated[float, Field(strict=True, gt=0, le=1e9, allow_inf_nan=False)]


def _is_possible(seconds: float) -> float:
    """A client's unset time is often the year 1, and its event would count for nothing."""
    if not 0 <= seconds <= MAX_SECONDS:
        raise PydanticCustomError("timestamp", "Input should be between the years 1970 and 5000")
    return seconds


EventTime = Annotated[Timestamp, AfterValidator(_is_possible)]


class Item(BaseModel):
    model_config = ConfigDict(extra="forbid")

    product_id: Id = Field(description="The id of the product's ad.")
    price: Money = Field(description="Of one unit.")
    quantity: Quantity = 1


class Order(BaseModel):
    """What a user bought. Each item goes to that user's last click on its product."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={
            "examples": [
                {"order_id": "o1", "user_id": "u7", "items": [{"product_id": "p1", "price": 19.9}]}
            ]
        },
    )

    order_id: Id = Field(description="An order that is sent twice counts once.")
    user_id: Id
    timestamp: EventTime | None = Field(
        default=None, description="When it was placed: seconds since 1970, or ISO 8601."
    )
    items: list[Item] = Field(min_length=1, max_length=MOST_ITEMS)


_ORDER = TypeAdapter(Order)


def parse_orders(body: object, now: float, most: int) -> Iterator[OrderEvent]:
    """A fault raises only when it is reached, so act on no order before the last has come."""
    count = 0
    for order in one_or_many(_ORDER, body, LARGEST_ORDER):
        limit(count := count + len(order.items), most, "events", ())
        items = ((item.product_id, item.price * item.quantity) for item in order.items)
        yield order_event(order.order_id, order.user_id, order.timestamp, items, now)


def order_event(
    order_id: str,
    user_id: str,
    timestamp: float | None,
    items: Iterable[tuple[str, float]],
    now: float,
) -> OrderEvent:
    """`items` are products with their values. Lines of the same product are added up."""
    values = defaultdict[str, float](float)
    for product, value in items:
        values[product] += value
        if values[product] > MAX_MONEY:
            message = f"In the order {order_id!r}, price times quantity is over {MAX_MONEY:g}"
            raise InvalidRequest([problem((), message, "less_than_equal")])
    sold = [SoldItem(*item) for item in values.items()]
    return OrderEvent(time=now, order_id=order_id, user_id=user_id, timestamp=timestamp, items=sold)
