"""Keeping a worker's catalogue in step with the database, off the request path."""

from contextlib import suppress

from adbandit.campaigns.storefront.auctions import Auctioneer, rehearse
from adbandit.campaigns.storefront.catalogue import Catalogue
from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit.core.wire.request import Request
from adbandit.ranking import Ranker
from adbandit_services.process import Trouble
from adbandit_services.ranker.campaigns import Campaigns
from adbandit_services.ranker.poller import Poller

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
        # While the database cannot be read, only this says that a request's ids may be products.
        self._marker = settings.data_dir / "has-products"
        if self._unread and self._marker.exists():
            ranker.catalogue = _Unread()
        self.poller = Poller("catalogue", self._follow, Trouble("reading the catalogue"))
        self.poller.start(_START_SECONDS)

    def auctioneer(self) -> Auctioneer:
        if self._unread:  # it would answer that no product matches
            raise Unavailable(_UNREAD)
        return self._auctioneer

    def check_ready(self) -> None:
        if isinstance(self._ranker.catalogue, _Unread):
            raise Unavailable(_UNREAD)

    def close(self) -> None:
        self.poller.close()

    def _follow(self) -> None:
        if not self._campaigns.exist():
            return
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
        if self._ranker.catalogue is None:
            with suppress(OSError):  # the recorder reports a full disk
                self._marker.touch()
        self._ranker.catalogue, self._unread = catalogue, False
