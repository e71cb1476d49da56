"""One worker's parts, and the threads that keep them in touch with the stores."""

import logging
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import product

from adbandit.campaigns.store.location import allows_campaigns
from adbandit.core.config import Settings, make_settings
from adbandit.core.errors import Unavailable
from adbandit.core.events import Event
from adbandit.evaluation.experiment.verdict import build_report, control_of, read_figures
from adbandit.evaluation.report import Report, wording
from adbandit.ranking import Ranker
from adbandit.storage import open_log
from adbandit.storage.erasures import Erasures
from adbandit.storage.opening import OUTBOX
from adbandit.storage.outbox import Outbox
from adbandit_services.ranker.campaigns import Campaigns
from adbandit_services.ranker.forwarder import Forwarder
from adbandit_services.ranker.models import Models
from adbandit_services.ranker.recorder import Recorder
from adbandit_services.ranker.storefront import Storefront

logger = logging.getLogger(__name__)
POLL_SECONDS = 0.25


def rehearse(settings: Settings) -> None:
    """Have the loops compiled that these arms need, so that no request waits for that."""
    ranker = Ranker(make_settings({"random_share": 0}).model_copy(update={"arms": settings.arms}))
    ads = [{"id": n, "group": n // 2, "bid_per": "conversion"} for n in range(3)]
    kinds = {"k": 2}, {"k": len(ads)}, {"k": 2, "max_per_group": 1}
    for arm, random_share, kind in product(settings.arms, (0.0, 1.0), kinds):
        ranker.least_random_share = random_share
        ranker.rank({"arm": arm, "candidates": ads} | kind)


class Service:
    def __init__(self, settings: Settings) -> None:
        control_of(settings)  # a wrong name stops the start, not the first report
        self.settings = settings
        rehearse(settings)
        self.ranker = Ranker(settings)
        self._forwarder: Forwarder | None = None
        self.campaigns: Campaigns | None = None
        self.storefront: Storefront | None = None
        with ExitStack() as stack:
            self.models = stack.enter_context(closing(Models(settings, self.ranker)))
            self.erasures = stack.enter_context(closing(Erasures(settings)))
            if allows_campaigns(settings):
                self.campaigns = stack.enter_context(closing(Campaigns(settings)))
                self.ranker.bidder = self.campaigns.bidder
                storefront = Storefront(settings, self.ranker, self.campaigns)
                self.storefront = stack.enter_context(closing(storefront))
            self.recorder = stack.enter_context(closing(self._open_recorder(stack)))
            self.models.start()
            self._start_polling(stack)
            self._parts = stack.pop_all()

    def report(self) -> Report:
        """From what was last read of the registry."""
        figures = {arm: read_figures(stored) for arm, stored in self.models.figures.items()}
        for arm, one in figures.items():
            both = self.ranker.missing_in_shadow(arm) + one.missing
            one.missing = list({found.name: found for found in both}.values())
        report = build_report(self.settings, figures, self.models.catalogs, now := time.time())
        if self.campaigns:
            report.warnings += self.campaigns.bidder.warnings(now)
        return report

    def close(self) -> None:
        """Writes every event that is still in memory."""
        self._parts.close()

    def _sums(self, now: float | None) -> list[Event]:
        sums: list[Event] = [*self.ranker.offers.take(now)]
        if self.campaigns:
            sums += self.campaigns.bidder.report(time.time(), at_once=now is None)
        return sums

    def _open_recorder(self, stack: ExitStack) -> Recorder:
        # The first read stops the start on a damaged or newer file. A full disk does not.
        settings = self.settings
        if settings.log is None:
            log = stack.enter_context(closing(open_log(settings)))
            with suppress(Unavailable):
                log.bounds()
            return Recorder(log.append, self._sums)
        outbox = Outbox(settings.data_dir / OUTBOX, settings.storage.outbox_bytes)
        stack.enter_context(closing(outbox))
        with suppress(Unavailable):
            outbox.waiting()
        self._forwarder = stack.enter_context(closing(Forwarder(settings, outbox)))
        return Recorder(outbox.append, self._sums)

    def _start_polling(self, stack: ExitStack) -> None:
        done = threading.Event()
        thread = threading.Thread(target=self._poll, args=(done,), name="models", daemon=True)
        thread.start()
        stack.callback(thread.join, 2)
        stack.callback(done.set)

    def _poll(self, done: threading.Event) -> None:
        told: set[str] = set()
        while not done.wait(POLL_SECONDS):
            if self._forwarder:
                self._forwarder.measure()
            self.models.poll()
            if self.campaigns:
                self.campaigns.watch_caps()
            arms = map(self.ranker.missing_in_shadow, self.settings.arms)
            missing = {found.name: found for own in arms for found in own}
            for name in missing.keys() - told:
                logger.warning("%s", wording.missing(missing[name]))
            told = set(missing)
