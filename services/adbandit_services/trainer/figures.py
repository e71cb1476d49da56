"""What a trainer tells rankers and `adbandit report` about an arm."""

import time

from adbandit.core.config import Settings
from adbandit.evaluation.report.figures import Figures, RandomQuality
from adbandit.training.pipeline import Pipeline

_QUALITY_SECONDS = 5.0  # it sorts some tens of thousands of rows
_SETUP = {"arms", "experiment", "random_share", "candidate_sample", "reserve_price", "auction"}


class Reporter:
    def __init__(self, settings: Settings, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._setup = settings.model_dump(mode="json", include=_SETUP)
        self._setup["trainer"] = settings.trainer.model_dump(
            include={"click_window", "conversion_window"}
        )
        self._quality, self._due = RandomQuality(), 0.0

    def figures(self) -> Figures:
        if time.monotonic() >= self._due:
            self._quality = self._pipeline.holdout.quality()
            self._due = time.monotonic() + _QUALITY_SECONDS
        own = {"time": time.time(), "setup": self._setup, "quality": self._quality}
        return self._pipeline.figures().model_copy(update=own)
