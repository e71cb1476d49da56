"""Campaigns with no servers, for `Bandit` and the simulator: the biller runs between calls."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.biller import Biller, Turn
from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.store.database import Database
from adbandit.campaigns.store.products import follow_catalogue, has_products
from adbandit.campaigns.storefront.catalogue import Catalogue
from adbandit.core import events
from adbandit.core.config import Settings
from adbandit.core.events import Event, Message, Record

_TURN_SECONDS = 60.0
_MOST_WAITING = 5000
_SECONDS_A_CAMPAIGN, _FEW = 1e-5, 1000  # a plan for many takes time, so it is made less often


class InProcess:
    """Call `catch_up` before each request, and `add` with all that is logged."""

    def __init__(
        self,
        settings: Settings,
        bidders: Sequence[Bidder],
        clock: Callable[[], float],
        dumped: bytes | None = None,
    ) -> None:
        self._bidders, self._clock = bidders, clock
        self._database = Database.in_memory(dumped)
        self._accounts = Accounts(self._database, settings, clock)
        self._new_biller = partial(Biller, self._database, settings, clock)
        self._biller = self._new_biller()
        for bidder in bidders:
            bidder.tokens = self._biller.tokens
        self._waiting: list[Event] = []
        self._last_event = self._last_turn = clock()
        self._changed, self._urgent = True, False
        self.given_away = 0.0

    def put(self, id: object, fields: object) -> dict[str, object]:
        self._bill()  # at the budgets that held so far
        self._changed = True
        return self._accounts.put(id, fields).model_dump()

    def put_products(self, products: object) -> int:
        return self._accounts.put_products(products)

    def catalogue(self, known: Catalogue | None) -> Catalogue | None:
        """That one brought up to date, or a new one. None while there are no products."""
        with self._database.transaction() as db:
            return follow_catalogue(db, known or Catalogue()) if has_products(db) else None

    def accounts(self) -> Accounts:
        """With all events billed."""
        self._bill(everything=True)
        return self._accounts

    def add(self, messages: Iterable[Message], feedback: bool = False) -> None:
        self._waiting += (events.decode(Record("", 0, one.value, 0.0)) for one in messages)
        self._last_event, self._urgent = self._clock(), self._urgent or feedback

    def catch_up(self) -> None:
        """Bill and plan, if anything has happened that could change a bid."""
        waited, count = abs(self._clock() - self._last_turn), len(self._biller.directory)
        urgent = self._urgent or any(one.allowances.exhausted for one in self._bidders)
        if (
            self._changed
            or waited >= _TURN_SECONDS
            or len(self._waiting) >= _MOST_WAITING
            or (urgent and (count <= _FEW or waited >= count * _SECONDS_A_CAMPAIGN))
        ):
            self.turn()

    def turn(self) -> None:
        biller = self._biller
        if self._changed:  # a bidder reports nothing until it knows of a campaign
            biller.bill([], None)
            for bidder in self._bidders:
                bidder.follow(biller.directory, None, self._clock())
        self._bill(greeting=True)
        plan, self._last_turn = biller.plan(publish=False), self._clock()
        for bidder in self._bidders:
            bidder.follow(biller.directory, plan, self._last_turn)
        self._changed = self._urgent = False

    def dump(self) -> bytes:
        self._bill(everything=True)
        self._biller.save(stopping=True)
        return self._database.dump()

    def _bill(self, greeting: bool = False, everything: bool = False) -> None:
        if not self._waiting and not greeting and not everything:
            return
        # They are dated as a running biller would have, however far the clock has moved since.
        now = self._clock()
        then = min(self._last_event, now) if self._waiting else now
        reports = [event for one in self._bidders for event in one.report(then, at_once=True)]
        waiting, self._waiting = self._waiting, []
        try:
            turn: Turn = self._biller.bill([*reports, *waiting], then, posted=then)
        except BaseException:  # such as Ctrl-C in a notebook; nothing of the turn was stored
            self._waiting, self._biller = [*reports, *waiting], self._new_biller()
            raise
        self.given_away += turn.given_away
