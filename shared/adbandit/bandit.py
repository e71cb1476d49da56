"""The whole loop in one process."""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from adbandit.attribution.join import SHORTEST_PAUSE
from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.serving.cap_stores import MemoryCaps
from adbandit.client.campaign_calls import Moment
from adbandit.client.clients import FeedbackBody, OrdersBody, RankBody
from adbandit.core.config import ArmSettings, load_settings, make_settings
from adbandit.core.config.service import ServiceSettings, TrainerSettings
from adbandit.core.errors import AdbanditError, FormatError, InvalidRequest
from adbandit.core.events import Message
from adbandit.core.stored import checkpoint
from adbandit.core.wire.schema import ArmStatus, RankResponse
from adbandit.evaluation.deployment import as_trained, choose_arm
from adbandit.model.features import Example, outcomes_of
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import open_registry
from adbandit.storage.memory_log import MemoryLog
from adbandit.storage.opening import has_registry
from adbandit.training import migration
from adbandit.training.pipeline import Pipeline
from adbandit.training.publishing import import_model

if TYPE_CHECKING:
    from adbandit.campaigns.in_process import InProcess
    from adbandit.campaigns.storefront.catalogue import Catalogue

logger = logging.getLogger(__name__)
_ARM, _KIND = "default", "saved Bandit"
_BATCH = 5000  # events are handed to the pipeline this often, so that they never pile up
_PROBES = 15  # over the missing clicks: the random share, over a third when an outage begins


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
        self._settings, self._seed = checked, seed
        self._clock: Callable[[], float] = lambda: float(clock())  # NumPy's numbers are no JSON
        self._probes = 0 if policy == "passthrough" else _PROBES
        self._ranker = Ranker(checked, self._clock, seed)
        self._pipeline = Pipeline(_ARM, checked, seed=seed, clock=self._clock)
        self._log = MemoryLog()
        self._caps = MemoryCaps()
        self._bidder = self._ranker.bidder = Bidder(checked, self._caps)
        self._campaigns: InProcess | None = None
        self._catalogue: Catalogue | None = None
        self._version = 0
        self._learnt = False
        self._fault: str | None = None
        """What the last file that taught anything has shown to be wrong with the model."""

    def rank(self, request: RankBody) -> RankResponse:
        """A feature that is NaN, or pandas's NA, is missing."""
        if self._campaigns:
            self._campaigns.catch_up()
        try:
            response, message = self._ranker.rank(request)
        except InvalidRequest:
            response, message = self._ranker.rank(_without_nan(request))
        if message:
            self._append([message])
        if self._ranker.offers.full:
            self._consume()
        return response

    def feedback(self, events: FeedbackBody) -> None:
        if self._campaigns:
            self._campaigns.catch_up()
        self._append(self._ranker.feedback(events), feedback=True)

    def order(self, orders: OrdersBody) -> dict[str, int]:
        """One order or a list. Each item goes to its user's last click on that product."""
        if self._campaigns:
            self._campaigns.catch_up()
        self._append(messages := self._ranker.orders(orders), feedback=True)
        return {"accepted": len(messages)}

    def put_products(self, products: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        """A candidate with a product's id gets its features and value, or is out of stock."""
        count = self._in_process().put_products(list(products))
        self._follow_products()
        return {"accepted": count}

    def put_campaign(self, id: str | int, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Create or replace a campaign. This and the next two speak the JSON of their routes."""
        return self._in_process().put(id, dict(fields))

    def campaign(self, id: str | int) -> dict[str, Any]:
        return self._in_process().accounts().get(id).model_dump()

    def statement(
        self, advertiser: str | None = None, since: Moment = None, until: Moment = None
    ) -> list[dict[str, Any]]:
        rows = self._in_process().accounts().statement(advertiser, since, until)
        return [row.model_dump() for row in rows]

    def update(self) -> None:
        """Learn from what has happened since the last update, then swap the model in.

        As in the service, traffic whose feedback has stopped is not learnt, and a version that is
        clearly worse than a recent one, or a constant, is held back. Both are logged.
        """
        self._consume()
        self._pipeline.feed.look_back(self._log.read)
        self._pipeline.feed.pause(SHORTEST_PAUSE)
        # If the leading ad has died, only a click on another shows that feedback still works.
        fall = self._pipeline.join.held.clicks.alarm
        self._ranker.least_random_share = self._probes / fall.missing if fall else 0.0
        if self._learnt:
            self._version, self._learnt = self._version + 1, False
            snapshot, failed_check = self._pipeline.propose(self._version, self._clock())
            if failed_check:
                logger.warning("version %d is held back: %s", self._version, failed_check.reason)
            else:
                self._serve(snapshot)

    def status(self) -> ArmStatus:
        return self._ranker.status()[_ARM]

    def train(self, table_or_path: object, *, fresh: bool = False, **flags: Any) -> dict[str, Any]:
        """Learn click logs as `adbandit train` does, with its flags as keywords, and serve that.

        It takes paths, or a pandas, Polars or Arrow table, as do `clicks` and `ads`. Returns the
        holdout's figures, and under `columns` what each was taken for. Warnings are logged.
        """
        from adbandit.training.warm_start import notebook  # DuckDB is slow to import

        self._consume()
        known = self._pipeline.learner.files
        result, fault = notebook.train(self._pipeline, self._settings, table_or_path, fresh, flags)
        if fault or fresh or not np.array_equal(known, self._pipeline.learner.files):
            self._fault = fault
        snapshot = self._pipeline.snapshot(self._version + 1, self._clock())
        snapshot.check()
        self._version, self._learnt = snapshot.version, False
        self._serve(snapshot)
        return result | {"model_version": self._version}

    def save(self, path: str | os.PathLike[str]) -> None:
        """The settings, the serving model, all that was learnt, the kept events and campaigns."""
        self._consume()
        serving, pipeline = self._pipeline.holdout.serving, self._pipeline
        of_services = set(ServiceSettings.model_fields)
        state = {
            "settings": self._settings.model_dump_json(exclude_unset=True, exclude=of_services),
            "own": [self._seed, self._version, self._learnt],
            "fault": self._fault,
            "serving": serving and np.frombuffer(serving.to_bytes(), np.uint8),
            "pipeline": pipeline.state()
            | {"store": np.frombuffer(pipeline.join.store.dump(), np.uint8)},
            "log": np.frombuffer(self._log.dump(), np.uint8),
        }
        if self._campaigns:
            parts = {"database": self._campaigns.dump(), "caps": self._caps.dump()}
            state["campaigns"] = {name: np.frombuffer(v, np.uint8) for name, v in parts.items()}
        draft = (path := Path(path).expanduser()).with_name(f"{path.name}.{os.getpid()}.part")
        try:
            draft.write_bytes(checkpoint.dump(state, _KIND))
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(path)) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str], clock: Callable[[], float] = time.time) -> Self:
        """What `save` wrote. The file holds arrays and JSON, so loading runs no code from it."""
        try:
            state = checkpoint.load(Path(path).expanduser().read_bytes(), _KIND)
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from None
        settings, (seed, version, learnt) = json.loads(state["settings"]), state["own"]
        arm, trainer = settings.pop("arms")[_ARM], settings.pop("trainer", {})
        bandit = cls(seed=seed, clock=clock, **arm, **trainer, **settings)
        if campaigns := state.get("campaigns"):
            bandit._caps.load(campaigns["caps"].tobytes())
            bandit._in_process(campaigns["database"].tobytes())
            bandit._follow_products()
        state = migration.upgraded_bandit(state, bandit._pipeline.state(), bandit._log.dump())
        bandit._version, bandit._learnt, bandit._fault = version, learnt, state["fault"]
        bandit._log.load(state["log"].tobytes())
        bandit._pipeline.load(state["pipeline"])
        bandit._pipeline.feed.rebuild(bandit._log.read)
        if state["serving"] is not None:
            bandit._serve(Snapshot.from_bytes(state["serving"].tobytes()))
        if bandit._pipeline.recover():
            bandit._learnt = True
            bandit.update()
        return bandit

    def publish(
        self,
        config: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        arm: str | None = None,
        replace: bool = False,
    ) -> int:
        """Make the serving model that of a service's arm, and return its version there.

        It first learns the arm's log on top, unless it is to `replace` what the arm has learnt. The
        trainer, running or not, goes on from it. A model that is clearly worse on the arm's recent
        traffic is held back, as the trainer's own would be, and this then raises.
        """
        if (snapshot := self._pipeline.holdout.serving) is None:
            raise AdbanditError("there is no model to publish yet; call `train` or `update` first")
        if self._fault:
            raise AdbanditError(f"nothing is published, as after `train` {self._fault}")
        file, folder = (None if one is None else Path(one) for one in (config, data_dir))
        settings = load_settings(file, data_dir=folder)
        if not has_registry(settings):
            logger.warning(
                "%s had no models; a service must be given it as --data-dir", settings.data_dir
            )
        with closing(open_registry(settings)) as registry:
            settings = as_trained(settings, registry)
        arm = choose_arm(arm or (_ARM if _ARM in settings.arms else None), settings, "arm=")
        return import_model(snapshot, self._pipeline.ads.to_bytes(), settings, arm, replace)

    def _serve(self, snapshot: Snapshot) -> None:
        self._ranker.load(_ARM, snapshot)
        self._pipeline.holdout.serve(snapshot)

    def _warm_start(self, examples: Sequence[Example], epochs: int | None = None) -> None:
        rows = outcomes_of(examples)
        self._pipeline.learner.survey(rows)
        self._pipeline.learner.warm_start(lambda: [rows], len(rows), epochs)
        self._learnt = True
        self.update()

    def _in_process(self, dumped: bytes | None = None) -> "InProcess":
        if self._campaigns is None:
            from adbandit.campaigns.in_process import InProcess  # SQLAlchemy is slow to import

            self._campaigns = InProcess(self._settings, [self._bidder], self._clock, dumped)
        return self._campaigns

    def _follow_products(self) -> None:
        self._ranker.catalogue = self._catalogue = self._in_process().catalogue(self._catalogue)

    def _append(self, messages: Sequence[Message], feedback: bool = False) -> None:
        if self._campaigns:
            self._campaigns.add(messages, feedback)
        self._log.waiting += messages
        if len(self._log.waiting) >= _BATCH:
            self._consume()

    def _consume(self) -> None:
        for event in self._ranker.offers.take():
            self._pipeline.add_offers(event)
        if self._log.waiting:
            self._pipeline.feed.consume(self._log.take(self._pipeline.join.watermark.start))
            self._learnt = True


def _without_nan(request: Any) -> Any:
    def known(features: Any) -> Any:
        if not isinstance(features, Mapping):
            return features
        return {name: value for name, value in features.items() if not is_missing(value)}

    def is_missing(value: object) -> bool:
        if isinstance(value, float | np.floating):
            return math.isnan(value)
        return type(value).__name__ in ("NAType", "NaTType")

    if not isinstance(request, Mapping) or not isinstance(request.get("candidates"), list | tuple):
        return request
    candidates = [
        {**ad, "features": known(ad.get("features"))} if isinstance(ad, Mapping) else ad
        for ad in request["candidates"]
    ]
    return {**request, "context": known(request.get("context")), "candidates": candidates}


def _sections(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Put each keyword where the configuration file would have it."""
    values = dict(keywords)
    arm = {key: values.pop(key) for key in keywords if key in ArmSettings.model_fields}
    trainer = {key: values.pop(key) for key in keywords if key in TrainerSettings.model_fields}
    return {"arms": {_ARM: arm}, "trainer": trainer} | values
