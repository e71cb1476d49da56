"""One arm's place in a trainer: active or standby, and when its work may next be tried."""

import logging
import math
import time
from contextlib import ExitStack

from adbandit.core.config import Settings
from adbandit.core.events import Offsets
from adbandit.storage import LeaseHeld, Publisher
from adbandit_services.process import Trouble
from adbandit_services.trainer import metrics

logger = logging.getLogger(__name__)
RETRY_SECONDS = 1.0


class Arm:
    """Every rank has one. Rank 0's has the lease, and its clock counts."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.publisher = name, Publisher(settings, name)
        self.failed_at: Offsets = {}
        """Until it has got past these offsets it shares no join, as it might stop others too."""
        self._lease, self._standing_by = ExitStack(), False
        self._not_before: dict[str, float] = {}
        self._troubles: dict[str, Trouble] = {}
        metrics.begin(name)
        metrics.LAG.labels(name).set(math.nan)

    def is_due(self, work: str) -> bool:
        return time.monotonic() >= self._not_before.get(work, 0)

    def put_off(self, work: str, seconds: float) -> None:
        self._not_before[work] = time.monotonic() + seconds

    def hurry(self) -> None:
        self._not_before.clear()

    def failed(self, work: str, error: Exception, pause: float) -> None:
        self._troubles.setdefault(work, Trouble(f"arm {self.name}: {work}")).report(error)
        metrics.ERRORS.labels(self.name).inc()
        self.put_off(work, pause)

    def succeeded(self, work: str) -> None:
        if trouble := self._troubles.get(work):
            trouble.clear()

    def take_lease(self) -> bool:
        try:
            self._lease.enter_context(self.publisher)
        except LeaseHeld as error:
            if not self._standing_by:
                logger.info("arm %s: standby, while %s trains it", self.name, error.holder)
            self._standing_by = True
            self.put_off("starting", RETRY_SECONDS)
            self.publisher.copy_to_disk()
            return False
        return True

    def activate(self, learnt: int) -> None:
        self._standing_by = False
        metrics.ACTIVE.labels(self.name).set(1)
        logger.info("arm %s: training, with %d impressions learnt so far", self.name, learnt)

    def let_go(self) -> None:
        metrics.ACTIVE.labels(self.name).set(0)
        metrics.LAG.labels(self.name).set(math.nan)
        metrics.SILENT.labels(self.name).set(0)
        metrics.NO_CONVERSIONS.labels(self.name).set(0)
        self._lease.close()
