"""The whole loop in one process."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from adbandit.client import FeedbackBody, RankBody
from adbandit.config import ArmSettings, make_settings
from adbandit.config.service import TrainerSettings
from adbandit.events import Batch, Message, Record
from adbandit.features import Example, outcomes_of
from adbandit.joining.join import SHORTEST_PAUSE
from adbandit.ranking import Ranker
from adbandit.schema import ArmStatus, RankResponse
from adbandit.training import Pipeline

logger = logging.getLogger(__name__)
_ARM = "default"
_BATCH = 5000  # events are handed to the pipeline this often, so that they never pile up
_PROBES = 15  # over the missing clicks: the random share, a quarter when an outage begins


class Bandit:
    """One arm's ranker and training pipeline, with no servers. Use it from one thread at a time.

    Keywords are the settings of an arm (`hidden`, `exploration`, ...), `click_window`, and
    top-level settings such as `random_share` and `reserve_price`.

    >>> bandit = Bandit(seed=0, random_share=0)
    >>> request = {"candidates": [{"id": "dull"}, {"id": "bright"}]}
    >>> for _ in range(100):
    ...     response = bandit.rank(request)
    ...     if response.ads[0].id == "bright":
    ...         click = {"request_id": response.request_id, "ad_id": "bright", "event": "click"}
    ...         bandit.feedback(click)
    >>> bandit.update()
    >>> bandit.rank(request).ads[0].id
    'bright'
    """

    def __init__(
        self,
        model: str = "hybrid-bayes",
        policy: str = "ucb",
        seed: int | None = 0,
        clock: Callable[[], float] = time.time,
        **settings: Any,
    ) -> None:
        checked = make_settings(_sections({"model": model, "policy": policy, **settings}))
        self._clock, self._probes = clock, 0 if policy == "passthrough" else _PROBES
        self._ranker = Ranker(checked, clock, seed)
        self._pipeline = Pipeline(_ARM, checked, seed=seed, clock=clock)
        self._log: list[Record] = []
        self._offset = 0
        self._version = 0
        self._learnt = False

    def rank(self, request: RankBody) -> RankResponse:
        response, message = self._ranker.rank(request)
        if message:
            self._append([message])
        return response

    def feedback(self, events: FeedbackBody) -> None:
        self._append(self._ranker.feedback(events))

    def update(self) -> None:
        """Learn from what has happened since the last update, then swap the model in.

        As in the service, traffic whose feedback has stopped is not learnt, and a version that is
        clearly worse than the serving one is held back. Both are logged.
        """
        self._consume()
        self._pipeline.pause(SHORTEST_PAUSE)
        # If the leading ad has died, only a click on another shows that feedback still works.
        outage = self._pipeline.join.outage
        self._ranker.least_random_share = self._probes / outage.quiet if outage.since else 0.0
        if self._learnt:
            self._version, self._learnt = self._version + 1, False
            snapshot, objection = self._pipeline.propose(self._version, self._clock())
            if objection:
                logger.warning("version %d is held back: %s", self._version, objection.reason)
            else:
                self._ranker.load(_ARM, snapshot)
                self._pipeline.holdout.serve(snapshot)

    def status(self) -> ArmStatus:
        return self._ranker.status()[_ARM]

    def _warm_start(self, examples: Sequence[Example], epochs: int | None = None) -> None:
        rows = outcomes_of(examples)
        self._pipeline.learner.survey(rows)
        self._pipeline.learner.warm_start(lambda: [rows], len(rows), epochs)
        self._learnt = True
        self.update()

    def _append(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._log.append(Record("0", self._offset, message.value, 0.0))
            self._offset += 1
        if len(self._log) >= _BATCH:
            self._consume()

    def _consume(self) -> None:
        if self._log:
            records, self._log = self._log, []
            self._pipeline.consume(Batch(records))
            self._learnt = True


def _sections(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Put each keyword where the configuration file would have it."""
    values = dict(keywords)
    arm = {key: values.pop(key) for key in keywords if key in ArmSettings.model_fields}
    trainer = {key: values.pop(key) for key in keywords if key in TrainerSettings.model_fields}
    return {"arms": {_ARM: arm}, "trainer": trainer} | values
