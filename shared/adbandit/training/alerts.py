"""Logging a warning when something goes wrong with an arm's traffic, and again when it ends."""

import logging

from adbandit.attribution import Join
from adbandit.evaluation.report import wording
from adbandit.training.learner import Learner

logger = logging.getLogger(__name__)


class Alerts:
    def __init__(self, arm: str) -> None:
        self._arm, self._told = arm, dict[str, str]()

    def tell(self, join: Join, learner: Learner) -> None:
        found = {name: wording.skew(name, ahead) for name, (ahead, _) in join.skews.items()}
        if fall := join.held.clicks.alarm:
            share = 0 if fall.silent_since else fall.share
            found["clicks"] = f"{wording.few_clicks(share)}; traffic is set aside"
        if join.held.unconfirmed:
            found["impression events"] = wording.UNCONFIRMED
        if join.conversions.sales.silent_since(join.watermark.now) is not None:
            found["conversions"] = "few or no conversions arrive; clicks are not learnt as failures"
        for name, count in learner.inputs.odd_vectors().items():
            found[f"vectors {name!r} of the usual length"] = wording.odd_vector(name, count)
        for lack in learner.inputs.presence.missing():
            found[f"values of {lack.name!r}"] = wording.missing(lack)
        for event, received, sign in join.strays:
            if event == "retract" and sign > 0:
                logger.warning("arm %s: %s", self._arm, wording.too_old(len(received)))
        for name in found.keys() - self._told.keys():
            logger.warning("arm %s: %s", self._arm, found[name])
        for name in self._told.keys() - found.keys() - {"ranker", "feedback"}:
            logger.warning("arm %s: %s arrive as expected again", self._arm, name)
        self._told = found
