"""What a shop reports to `/v2/events`, and a browser to `/track`, as events of the log."""

from collections.abc import Iterator
from typing import Literal
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.storefront import topsort
from adbandit.campaigns.tokens import Win
from adbandit.core.errors import InvalidRequest
from adbandit.core.events import FeedbackEvent, OrderEvent
from adbandit.core.wire.orders import order_event
from adbandit.core.wire.problems import Where, problem, validate
from adbandit.core.wire.schema import MAX_TOKEN_LENGTH

LARGEST_BEACON = 2 * MAX_TOKEN_LENGTH


class Beacon(BaseModel):
    """All that a browser may say. It sets no time, price or user."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"token": "TOKEN", "event": "click"}]}
    )

    token: str = Field(strict=True, min_length=1, max_length=MAX_TOKEN_LENGTH)
    event: Literal["impression", "click"]


_BEACON = TypeAdapter(Beacon)


def shop_events(
    body: object, bidder: Bidder | None, now: float
) -> Iterator[FeedbackEvent | OrderEvent]:
    """A fault raises only when it is reached, so act on no event before the last has come."""
    given = topsort.parse(topsort.EVENTS, body)
    lists: dict[Literal["impression", "click"], list[topsort.Interaction] | None]
    lists = {"impression": given.impressions, "click": given.clicks}
    for kind, events in lists.items():
        for i, one in enumerate(events or ()):
            if token := one.resolved_bid_id:
                request_id, win = _opened(token, bidder, [f"{kind}s", i, "resolvedBidId"])
                event = FeedbackEvent(
                    time=now, request_id=request_id, ad_id=win.ad_id, event=kind, token=token
                )
                event.timestamp = one.occurred_at
                if kind == "click":
                    event.user_id = one.opaque_user_id
                yield event
    for order in given.purchases or ():
        items = ((item.product_id, item.unit_price * item.quantity) for item in order.items)
        yield order_event(order.id, order.opaque_user_id, order.occurred_at, items, now)


def beacon_event(body: bytes, bidder: Bidder | None, now: float, window: float) -> FeedbackEvent:
    """The body is JSON, whatever its content type says, or a form."""
    is_form = body.startswith((b"token=", b"event="))
    beacon = validate(_BEACON, dict(parse_qsl(body.decode("latin-1"))) if is_form else body)
    request_id, win = _opened(beacon.token, bidder, ["token"])
    if now - win.time > window:  # it would count for nothing, and anyone could fill the log with it
        message = "The token is older than trainer.click_window"
        raise InvalidRequest([problem(["token"], message, "expired_token")])
    return FeedbackEvent(
        time=now, request_id=request_id, ad_id=win.ad_id, event=beacon.event, token=beacon.token
    )


def _opened(token: str, bidder: Bidder | None, where: Where) -> tuple[str, Win]:
    if opened := bidder.open(token) if bidder else None:
        return opened
    message = "The token is damaged, or is not from this service"
    raise InvalidRequest([problem(where, message, "invalid_token")])
