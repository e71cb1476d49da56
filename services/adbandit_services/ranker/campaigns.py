"""Keeping a worker's bidder in step with the campaigns' database, off the request path."""

import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from adbandit.campaigns.plan import Plan
from adbandit.campaigns.serving.bidder import Bidder, rehearse
from adbandit.campaigns.serving.cap_stores import open_caps
from adbandit.campaigns.store.location import has_database
from adbandit.campaigns.tokens import Tokens
from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics
from adbandit_services.ranker.poller import Poller

if TYPE_CHECKING:
    from adbandit.campaigns.accounts import Accounts

_START_SECONDS = 10.0


class Campaigns:
    """While the database is down, the campaigns that it last read go on within their allowances."""

    def __init__(self, settings: Settings) -> None:
        rehearse()
        self._settings, self._secret_file = settings, settings.data_dir / "token-secret"
        self._caps = open_caps(settings)
        self.bidder = Bidder(settings, self._caps, self.exist)
        self._accounts: Accounts | None = None
        self._opening = threading.Lock()
        if settings.database:
            self.accounts()  # refuses a bad address now
            with suppress(OSError, ValueError):
                self.bidder.tokens = Tokens(self._secret_file.read_bytes())
        self._plan_stamp, self._plan_time, self._counted = 0.0, 0.0, (0, 0)
        trouble = Trouble("reading the campaigns (budgets allow no more than they last did)")
        self.poller = Poller("campaigns", self._follow, trouble)
        self.poller.start(_START_SECONDS)

    def exist(self) -> bool:
        return has_database(self._settings)

    def accounts(self) -> "Accounts":
        """The first campaign that they accept creates the embedded database."""
        with self._opening:
            if self._accounts is None:
                from adbandit.campaigns.accounts import Accounts  # SQLAlchemy is slow to import
                from adbandit.campaigns.store.database import Database

                self._accounts = Accounts(Database.open(self._settings), self._settings)
            return self._accounts

    def forget(self, user_id: str) -> list[bytes]:
        """Drops the user's frequency caps. Returns the user's hash, if there is a database."""
        if self.bidder.tokens is None:
            self.poller.poll()
        if tokens := self.bidder.tokens:
            self._caps.drop(user := tokens.user(user_id))
            return [user]
        if self.exist():
            raise Unavailable("the campaigns' database has not been reached yet")
        return []

    def close(self) -> None:
        self.poller.close()
        self._caps.close()
        if self._accounts:
            self._accounts.database.close()

    def watch_caps(self) -> None:
        """For another thread than the one that a frozen database can hold up."""
        self.bidder.caps.probe(time.time())
        metrics.CAPS_DOWN.set(self.bidder.caps.fault is not None)
        before, self._counted = self._counted, (self.bidder.refused, self._caps.losses)
        metrics.CAMPAIGN_ADS_REFUSED.inc(self._counted[0] - before[0])
        metrics.CAPS_LOST.inc(self._counted[1] - before[1])

    def _follow(self) -> None:
        if not self.exist():
            return
        from adbandit.campaigns.store.changes import follow
        from adbandit.campaigns.store.database import PLAN, SECRET, get_newer_state, get_state

        bidder, plan = self.bidder, None
        with self.accounts().database.transaction() as db:
            if not len(bidder.directory):
                self._take_secret(get_state(db, SECRET)[1])
            # The plan first, or it might be of campaigns that are not known yet.
            stamp, stored = get_newer_state(db, PLAN, self._plan_stamp)
            if (directory := follow(db, bidder.directory)) is not bidder.directory:
                self._take_secret(get_state(db, SECRET)[1])
        if stored:
            plan, self._plan_stamp = msgspec.msgpack.decode(stored, type=Plan), stamp
            metrics.PLAN_CREATED.set(plan.time)
            restored, self._plan_time = plan.time < self._plan_time, plan.time
            if restored:  # from a backup: it would allow again what has been spent since
                bidder.allowances.load(plan := None, directory, time.time())
        bidder.follow(directory, plan, time.time())
        metrics.CAMPAIGNS.set(len(directory))

    def _take_secret(self, secret: bytes) -> None:
        """A copy on disk lets a ranker that starts while PostgreSQL is down accept tokens."""
        if self.bidder.tokens and self.bidder.tokens.secret == secret:
            return
        self.bidder.tokens = Tokens(secret)
        if self._settings.database:
            draft = self._secret_file.with_suffix(f".{os.getpid()}")
            with suppress(OSError):  # the recorder reports a full disk
                draft.touch(0o600)
                draft.write_bytes(secret)
                draft.replace(self._secret_file)
