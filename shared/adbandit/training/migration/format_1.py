"""From a checkpoint of format 1 to one of format 2."""

from typing import Any

import msgspec
import numpy as np

from adbandit.attribution.outages.guard import NEVER
from adbandit.core.arrays import Array
from adbandit.core.events import ServedAd
from adbandit.core.outcomes import impression_key
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.holdout import Pending
from adbandit.training.migration.format_2 import HELD, Case


class _Impression(msgspec.Struct, array_like=True):
    time: float
    request_id: str
    user_id: str | None
    arm: str
    model_version: int
    randomized: bool
    context: msgspec.Raw
    ad: ServedAd

    @property
    def key(self) -> int:
        return impression_key(self.request_id, self.ad.id)


def as_format_2(state: State) -> State:
    watch, join = state["watch"], state["join"]
    kept = {name: state[name] for name in ("shape", "model", "rng", "trained")}
    # The values that a number had gathered towards its first scale, under 100, are gathered again.
    learner = kept | {"encoder": state["encoder"]["state"], "vocabulary": None}
    outage = _outage(_unpacked(watch["silence"])) if watch else None
    return {
        "learner": learner,
        "join": {
            "clock": _clock(join),
            "delay": _delay(join),
            "outage": outage,
            "unconfirmed": {
                "last": join["progress"]["now"] or -NEVER,
                "held": np.zeros(0, HELD),
                "dropped": 0,
            },
            "tally": join["outcomes"],
            "skews": {},
        },
        "ledger": watch and watch["ledger"],
        "holdout": watch and _holdout(watch["trial"]),
        "rolled_back": {
            "impressions": state["rolled_back"],
            "clicks": state.get("rolled_back_clicks", 0),
        },
        "inherited_until": state["inherited_until"],
    }


def _unpacked(packed: Array, kind: Any = Any) -> Any:
    return msgspec.json.decode(packed.tobytes(), type=kind)


def _clock(join: State) -> State:
    progress = join["progress"]
    times = {partition: [time] for partition, time in progress["times"].items()}
    latest = max(progress["times"].values(), default=0.0)
    return {**progress, "window": join["window"], "times": times, "latest": latest}


def _delay(join: State) -> State:
    old, segment = join["schedule"], len(join["progress"]["marks"])
    closed, shown_before, now = old["closed"]
    return {
        "now": now,
        "steps": [(step, buckets, segment) for step, buckets in old["levels"]],
        "slates_from": max((step for step, _ in old["levels"]), default=closed) + 1,
        "shown": old["counts"],
        "shown_before": shown_before,
        "clicks": old["clicks"],
        "due": old["due"].astype(float),
    }


def _outage(old: State) -> State:
    same = {name: old[name] for name in ("clicks", "impressions", "last_click")}
    gaps = {str(i): _gap(gap) for i, gap in enumerate(old["gaps"])}
    return same | {
        "last_ranked": old["latest"],
        "gaps": gaps,
        "dropped": np.array([old["dropped"], 0]),
    }


def _gap(old: State) -> State:
    rows = []
    for (time, request, *_, ad), position, learnt, shown, clicked, _, exposed, *_ in (
        [change[0][:8], *change[1:]] for change in old["waiting"]
    ):
        rows.append(
            (impression_key(request, ad["id"]), time, 0, position, learnt, shown, exposed, clicked)
        )
    return {name: old[name] for name in ("start", "end", "missing", "ranked")} | {
        "returned": round(old["returned"] * old["ranked"] / max(old["watched"], 1)),
        "trusted_from": -NEVER if old["redeemed"] else NEVER,
        "held": np.array(rows, HELD),
    }


def _holdout(trial: State) -> State:
    cases = {
        one.key: Case(one.time, bytes(one.context), one.ad.id, bytes(one.ad.features), *rest)
        for one, *rest in _unpacked(
            trial["cases"], list[tuple[_Impression, int, bool, float | None]]
        )
    }
    waiting = _unpacked(trial["pending"], list[tuple[tuple[str, str], Pending]])
    packed = msgspec.msgpack.encode((cases, {impression_key(*ids): one for ids, one in waiting}))
    return {"open": np.frombuffer(packed, np.uint8), "final": trial["final"]}
