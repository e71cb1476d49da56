"""Keeping a worker's catalogue in step with the database, off the request path."""

import threading
from contextlib import suppress

from adbandit.campaigns.storefront.auctions import Auctioneer, rehearse
from adbandit.campaigns.storefront.catalogue import Catalogue
from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit.core.wire.request import Request
from adbandit.ranking import Ranker
from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics
from adbandit_services.ranker.campaigns import Campaigns

_POLL_SECONDS = 0.25
_START_SECONDS = 120.0
_UNREAD = "the catalogue has not been read from the database yet"


class _Unread:
    def complete(self, request: Request) -> None:
        raise Unavailable(_UNREAD)  # or a product that is out of stock could win


class Storefront:
    """It has its own thread, since a million products take longer than a plan may wait."""

    def __init__(self, settings: Settings, ranker: Ranker, campaigns: Campaigns) -> None:
        rehearse()
        self._settings, self._ranker, self._campaigns = settings, ranker, campaigns
        self._auctioneer = Auctioneer(
            settings, ranker, campaigns.bidder, Catalogue(settings.data_dir)
        )
        self._unread = campaigns.exist()
        # With PostgreSQL down, only this says that a request's ids may be products.
        self._marker = settings.data_dir / "has-products"
        if self._unread and self._marker.exists():
            ranker.catalogue = _Unread()
        self._trouble = Trouble("reading the catalogue")
        self._polling = threading.Lock()
        self._done, self._polled = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="catalogue", daemon=True)
        self._thread.start()
        self._polled.wait(_START_SECONDS)

    def auctioneer(self) -> Auctioneer:
        if self._unread:  # it would answer that no product matches
            raise Unavailable(_UNREAD)
        return self._auctioneer

    def check_ready(self) -> None:
        if isinstance(self._ranker.catalogue, _Unread):
            raise Unavailable(_UNREAD)

    def poll(self) -> None:
        """It never raises. A route calls it too, so that its worker serves a change at once."""
        with self._polling:
            try:
                if self._campaigns.exist():
                    self._follow()
            except Exception as error:  # whatever it is, the polling thread must outlive it
                metrics.STORE_ERRORS.labels("database").inc()
                self._trouble.report(error)
            else:
                self._trouble.clear()

    def close(self) -> None:
        self._done.set()
        self._thread.join(2)

    def _run(self) -> None:
        while not self._done.is_set():
            self.poll()
            self._polled.set()
            self._done.wait(_POLL_SECONDS)

    def _follow(self) -> None:
        from adbandit.campaigns.store.products import follow_catalogue, has_products

        known = self._auctioneer.catalogue
        with self._campaigns.accounts().database.transaction() as db:
            if known.empty and not has_products(db):
                self._ranker.catalogue, self._unread = None, False
                return
            catalogue = follow_catalogue(db, known)
        if catalogue is not known:
            bidder = self._campaigns.bidder
            self._auctioneer = Auctioneer(self._settings, self._ranker, bidder, catalogue)
        if self._ranker.catalogue is None and self._settings.database:
            with suppress(OSError):  # the recorder reports a full disk
                self._marker.touch()
        self._ranker.catalogue, self._unread = catalogue, False
