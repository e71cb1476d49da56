"""Reading the checkpoints of format 1 as today's. The weights are stored alike in both."""

from typing import Any

import msgspec
import numpy as np

from adbandit.arrays import Array
from adbandit.checkpoint import State
from adbandit.evaluation.holdout import Case, Pending
from adbandit.events import ServedAd
from adbandit.joining.held import HELD
from adbandit.joining.outage import NEVER, Gap, Outage
from adbandit.joining.unconfirmed import Unconfirmed
from adbandit.outcomes import impression_key, request_hash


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


def upgraded(state: State) -> State:
    if "learner" in state:
        return state
    watch, join = state["watch"], state["join"]
    kept = {name: state[name] for name in ("shape", "model", "rng", "trained")}
    # The values that a number had gathered towards its first scale, under 100, are gathered again.
    learner = kept | {"encoder": state["encoder"]["state"], "vocabulary": None}
    outage = _outage(_unpacked(watch["silence"])) if watch else Outage()
    return {
        "learner": learner,
        "join": {
            "clock": _clock(join),
            "delay": _delay(join),
            "outage": outage.state(),
            "unconfirmed": Unconfirmed(last=join["progress"]["now"] or -NEVER).state(),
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
        "steps": [(step, lots, segment) for step, lots in old["levels"]],
        "slates_from": max((step for step, _ in old["levels"]), default=closed) + 1,
        "shown": old["counts"],
        "shown_before": shown_before,
        "clicks": old["clicks"],
        "due": old["due"].astype(float),
    }


def _outage(old: State) -> Outage:
    gaps = [_gap(gap) for gap in old["gaps"]]
    # Format 1 began to wait at 4 missing clicks, and today a silence is open from 7.
    quiet = max(old["quiet"], 7.0) if old["quiet"] >= 4 else old["quiet"]
    same = {name: old[name] for name in ("clicks", "impressions", "heard", "last_click")}
    dropped = np.array([old["dropped"], 0])
    return Outage(**same, last_ranked=old["latest"], quiet=quiet, gaps=gaps, dropped=dropped)


def _gap(old: State) -> Gap:
    rows = []
    for (time, request, *_, ad), position, learnt, shown, clicked, _, exposed, *_ in (
        [change[0][:8], *change[1:]] for change in old["waiting"]
    ):
        key, hashed = impression_key(request, ad["id"]), request_hash(request)
        rows.append((key, time, hashed, position, learnt, shown, exposed, clicked))
    same = {
        name: old[name] for name in ("start", "end", "missing", "ranked", "expected_since", "mask")
    }
    returned = round(old["returned"] * old["ranked"] / max(old["watched"], 1))
    gap = Gap(**same, returned=returned, held=np.array(rows, HELD))
    gap.first_returned = gap.start if returned else NEVER
    gap.trusted_from = -NEVER if old["redeemed"] else NEVER
    return gap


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
