"""Reading the checkpoints and saved `Bandit` files of formats 1 and 2 as today's."""

from typing import Any

import msgspec
import numpy as np

from adbandit.arrays import Array
from adbandit.checkpoint import State
from adbandit.evaluation.holdout import Pending
from adbandit.evaluation.sample import Sample
from adbandit.events import ServedAd
from adbandit.joining.held import HELD
from adbandit.joining.outage import NEVER, Gap, Outage
from adbandit.joining.unconfirmed import Unconfirmed
from adbandit.learning.bayes.drift import Drift
from adbandit.learning.bayes.priors import NO_GROUP, settled
from adbandit.outcomes import Outcomes, impression_key, request_hash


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


class _Case(msgspec.Struct, array_like=True):
    """A random impression, on which new versions were tried."""

    time: float
    context: bytes
    ad_id: str
    ad: bytes
    position: int
    clicked: bool = False
    serving: float | None = None


def upgraded(state: State) -> State:
    if "learner" not in state:
        state = _from_format_1(state)
    if "check" not in state:
        state = state | {"learner": upgraded_learner(state["learner"])}
        state |= _holdout_and_check(state["holdout"]) if state["holdout"] else {}
    return state


def upgraded_learner(state: State) -> State:
    models = {name: state.get(name) for name in ("model", "conversions")}
    return state | {n: _bayes(old) for n, old in models.items() if old and "columns" in old["wide"]}


def _bayes(old: State) -> State:
    """The weights stay as they were. How quickly they drift is found anew."""
    wide, rows = old["wide"], old["wide"]["memory"].get("rows")
    columns, priors, count = wide["columns"], wide["priors"], len(rows["clicks"]) if rows else 0
    precisions, seen = columns["precisions"].clip(min=0), old.get("seen", count)
    table = {"buckets": columns["slots"], "mean": columns["means"], "group": columns["groups"]}
    table |= {"precision": precisions, "lead": precisions * (columns["groups"] != NO_GROUP)}
    return {
        "wide": {
            "table": table | {"used": 1.0, "pause": 0.0},
            "priors": settled(priors["groups"], priors["scales"]),
            "drift": Drift().state(),
            "totals": wide.get("totals"),
            "memory": rows and {"keys": np.zeros(count, np.int64), "times": np.ones(count)} | rows,
            "own": [1.0, 1.0, np.nan, seen, 0, 0, 0],
        },
        "deep": old["deep"],
    }


def _holdout_and_check(old: State) -> State:
    kind = tuple[dict[int, _Case], dict[int, Pending]]
    cases, pending = msgspec.msgpack.decode(old["open"].tobytes(), type=kind)
    random, recent = Sample(len(cases)), Sample(0)
    if cases:
        names = "time", "context", "ad_id", "ad", "position", "clicked"
        columns = {n: np.array([getattr(one, n) for one in cases.values()], object) for n in names}
        columns |= {"clicks": columns.pop("clicked"), "key": np.array(list(cases))}
        random.add(rows := Outcomes.final(shown=np.ones(len(cases)), **columns), 0)
        random.follow(rows)
    packed = np.frombuffer(msgspec.msgpack.encode(pending), np.uint8)
    return {
        "holdout": {"pending": packed, "final": old["final"]},
        "check": {"random": random.state(), "recent": recent.state(), "checks": 0},
    }


def _from_format_1(state: State) -> State:
    """As format 2."""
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
        one.key: _Case(one.time, bytes(one.context), one.ad.id, bytes(one.ad.features), *rest)
        for one, *rest in _unpacked(
            trial["cases"], list[tuple[_Impression, int, bool, float | None]]
        )
    }
    waiting = _unpacked(trial["pending"], list[tuple[tuple[str, str], Pending]])
    packed = msgspec.msgpack.encode((cases, {impression_key(*ids): one for ids, one in waiting}))
    return {"open": np.frombuffer(packed, np.uint8), "final": trial["final"]}
