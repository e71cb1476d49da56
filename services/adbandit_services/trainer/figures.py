"""What a trainer tells rankers and `adbandit report` about an arm."""

import time

from adbandit.config import Settings
from adbandit.learning import Learner
from adbandit.report.figures import Figures, RandomQuality

_QUALITY_SECONDS = 5.0  # it sorts some tens of thousands of rows
_SETUP = {"arms", "experiment", "random_share", "candidate_sample", "reserve_price"}


class Reporter:
    def __init__(self, settings: Settings, learner: Learner) -> None:
        self._learner = learner
        self._setup = settings.model_dump(mode="json", include=_SETUP)
        self._setup["trainer"] = {"click_window": settings.trainer.click_window}
        self._quality, self._due = RandomQuality(), 0.0

    def figures(self) -> Figures:
        learner, watch = self._learner, self._learner.watch()
        if time.monotonic() >= self._due:
            self._quality = watch.trial.quality()
            self._due = time.monotonic() + _QUALITY_SECONDS
        return Figures(
            time=time.time(),
            setup=self._setup,
            periods=watch.ledger.periods(),
            quality=self._quality,
            silent_since=watch.silence.since,
            set_aside=watch.silence.set_aside,
            rolled_back=learner.rolled_back,
        )
