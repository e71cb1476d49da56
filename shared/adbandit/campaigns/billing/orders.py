"""Giving each item of an order to its user's last click on that product.

The trainer, which needs no database, applies the same rule in `attribution/store.py`.
"""

from bisect import bisect
from collections.abc import Iterator
from operator import attrgetter

import msgspec
from sqlalchemy import Connection
from xxhash import xxh3_128_digest

from adbandit.campaigns.billing import kept
from adbandit.campaigns.billing.history import HISTORIES, History, Sale, Windows
from adbandit.core.events import OrderEvent, happened
from adbandit.core.outcomes import impression_key

_MOST_KEPT = 1000  # clicks, and orders: a shop may give all its guests the same id
_HAPPENED = attrgetter("happened")


class Click(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    happened: float
    impression: int
    """Its `impression_key`, which decides between clicks at the same time."""
    request: bytes
    ranked: float
    """Those two find its request's history."""


class Purchase(msgspec.Struct, array_like=True, gc=False):
    received: float
    happened: float
    value: float
    click: Click | None = None


class Shopper(msgspec.Struct, array_like=True, gc=False):
    """One user's clicks on one product, and purchases of it by their orders' ids."""

    clicks: list[Click] = []
    purchases: dict[str, Purchase] = {}

    def attribute(self, window: float) -> Iterator[tuple[str, Purchase, Click | None]]:
        """Yields each purchase that goes to another click than it did, with that earlier click."""
        self.clicks.sort()
        for order_id, purchase in self.purchases.items():
            count = bisect(self.clicks, purchase.happened, key=_HAPPENED)
            last = self.clicks[count - 1] if count else None
            if last and last.happened < purchase.happened - window:
                last = None
            if last != purchase.click:
                before, purchase.click = purchase.click, last
                yield order_id, purchase, before

    def forget(self, before: float) -> None:
        """A purchase is forgotten with its click, and so stays with that click."""
        self.clicks = [one for one in self.clicks[-_MOST_KEPT:] if one.ranked >= before]
        clicks = set(self.clicks)
        self.purchases = {
            order_id: one
            for order_id, one in list(self.purchases.items())[-_MOST_KEPT:]
            if (one.click in clicks if one.click else one.received >= before)
        }

    def latest(self) -> float:
        times = [one.received for one in self.purchases.values()]
        return max([*times, *(one.ranked for one in self.clicks)], default=0.0)


_SHOPPER = msgspec.msgpack.Decoder(list[Shopper])  # of one, or of none


class Orders:
    """For one batch: add its clicks and orders, `attribute` them, and store the `rows`."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._products: dict[bytes, str] = {}
        self._clicks: list[tuple[bytes, Click, bool]] = []
        """Each with its shopper, and whether it counts or has ceased to."""
        self._purchases: list[tuple[bytes, str, Purchase]] = []
        self.rows: list[kept.Row] = []

    def add_clicks(self, history: History, request: bytes, request_id: str) -> None:
        """Once the batch's events are in that history, whose key is `request`."""
        before, history.leads = history.leads, history.present_leads(self._windows)
        for ad, lead in before.items() ^ history.leads.items():
            assert history.start is not None
            click = Click(lead.happened, impression_key(request_id, ad), request, history.start)
            self._clicks.append((self._key(lead.user, ad), click, history.leads.get(ad) == lead))

    def add_order(self, order: OrderEvent, user: bytes) -> None:
        for item in order.items:
            purchase = Purchase(order.time, happened(order), item.value)
            self._purchases.append((self._key(user, item.product_id), order.order_id, purchase))

    def attribute(
        self, db: Connection, requests: dict[bytes, list[History]], expired: float
    ) -> Iterator[History]:
        """Yields the histories that gain or lose an order. It adds them to `requests`."""
        moves: list[tuple[Click | None, str, str, Sale | None]] = []
        for key, shopper in self._shoppers(db).items():
            for order_id, purchase, before in shopper.attribute(self._windows.conversion):
                sale, product = Sale(purchase.received, purchase.value), self._products[key]
                moves += (
                    (before, product, order_id, None),
                    (purchase.click, product, order_id, sale),
                )
            shopper.forget(expired - self._windows.kept)
            self.rows.append(kept.row(key, [shopper], shopper.latest() + self._windows.kept))
        unread = {click.request for click, *_ in moves if click} - requests.keys()
        requests |= kept.read(db, list(unread), HISTORIES)
        for click, product, order_id, gained in moves:
            for history in requests[click.request] if click else ():
                if click and history.start == click.ranked:
                    history.set_order(product, order_id, gained)
                    yield history

    def _key(self, user: bytes, product_id: str) -> bytes:
        self._products[key := xxh3_128_digest(user + product_id.encode(), 2)] = product_id
        return key

    def _shoppers(self, db: Connection) -> dict[bytes, Shopper]:
        """Those that the batch changes, with its changes."""
        stored = kept.read(db, list(self._products), _SHOPPER)
        shoppers = {key: own[0] if own else Shopper() for key, own in stored.items()}
        for key, click, counts in self._clicks:
            if counts:
                shoppers[key].clicks.append(click)
            elif click in shoppers[key].clicks:
                shoppers[key].clicks.remove(click)
        for key, order_id, purchase in self._purchases:
            shoppers[key].purchases.setdefault(order_id, purchase)  # a repeat changes nothing
        return shoppers
