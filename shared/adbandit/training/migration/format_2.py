"""From a checkpoint of format 2 to one of format 3."""

import zlib

import msgspec
import numpy as np

from adbandit.attribution import store
from adbandit.attribution.conversions.delay import extended
from adbandit.attribution.conversions.sales import ConversionFlow, sample_of
from adbandit.attribution.conversions.trials import LOST, Trials
from adbandit.attribution.outages import held
from adbandit.attribution.outages.guard import COHORT, FALLEN, NEVER, USUAL, Fall
from adbandit.attribution.window.parsing import ticket
from adbandit.core.arrays import Array
from adbandit.core.outcomes import PER_CONVERSION, Outcomes, request_key
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.experiment.outliers import Outliers
from adbandit.evaluation.holdout import Pending
from adbandit.evaluation.sample import ImpressionSample
from adbandit.training.bayes.drift import Drift
from adbandit.training.bayes.priors import NO_GROUP, fitted_state

HELD = np.dtype(
    [("key", "<i8"), ("time", "<f8"), ("request", "<u4"), ("position", "<i4"), ("learnt", "?")]
    + [(name, "i1") for name in ("shown", "exposure", "clicks")]
)
_CLICK = np.dtype(
    [
        *[("key", "<i8"), ("time", "<f8"), ("position", "<i4"), ("unit", "i1"), ("limited", "i1")],
        *[("learnt", "?"), ("trusted", "?"), ("clicked", "<f8"), ("retracted", "?")],
        *[("charged", "?"), ("dismissals", "i1"), ("priced", "i1"), ("revenue", "<f8")],
        *[("trial", "i1"), ("tracked", "i1"), ("delay", "<f4"), ("value", "<f8"), ("price", "<f8")],
        *[("more_priced", "i1"), ("more_revenue", "<f8")],
    ]
)
_WAITING = 0  # of `trial`
_REPLACED = {"outage", "unconfirmed"}  # by "held"


class Case(msgspec.Struct, array_like=True):
    """A random impression, on which new versions were tried."""

    time: float
    context: bytes
    ad_id: str
    ad: bytes
    position: int
    clicked: bool = False
    serving: float | None = None


def as_format_3(old: State) -> State:
    join, lineage = old["join"], {name: old[name] for name in ("rolled_back", "inherited_until")}
    new = {
        "held": _held(join),
        "pending": np.zeros(0, np.uint8),
        "refused_at": -NEVER,
        "published": [join["clock"]["latest"], []],
    }
    outcomes = None
    if "conversions" in join:
        clicks = join["conversions"]["clicks"]["rows"].view(_CLICK)
        limited = np.sort(clicks[clicks["limited"] > 0], order="key")
        older = np.array([limited["key"], limited["limited"], 0 * limited["key"]], np.int64)
        new |= {
            "conversions": _conversions(join["conversions"]),
            "bound": join["bound"] | {"older": older},
        }
        outcomes = _outcomes(join["conversions"]["clicks"])
    return (
        old
        | (_holdout_and_check(old["holdout"]) if old["holdout"] else {})
        | {
            "learner": learner(old["learner"]),
            "join": {name: join[name] for name in join.keys() - _REPLACED} | new,
            "ledger": old["ledger"] and _experiment_stats(old["ledger"], join["tally"]),
            "lineage": lineage | {"undone": old.get("undone", []), "retracted": [], "versions": []},
            "owed": None,
            "store": outcomes,
        }
    )


def learner(state: State) -> State:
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
            "priors": fitted_state(priors["groups"], priors["scales"]),
            "drift": Drift().state(),
            "totals": wide.get("totals"),
            "memory": rows and {"keys": np.zeros(count, np.int64), "times": np.ones(count)} | rows,
            "own": [1.0, 1.0, np.nan, seen, 0, 0, 0],
        },
        "deep": old["deep"],
    }


def _holdout_and_check(old: State) -> State:
    kind = tuple[dict[int, Case], dict[int, Pending]]
    cases, pending = msgspec.msgpack.decode(old["open"].tobytes(), type=kind)
    random, recent = ImpressionSample(len(cases)), ImpressionSample(0)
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


def _experiment_stats(old: State, tally: dict[str, int]) -> State:
    """It had one count of each for all splits, which the oldest now has."""
    splits, strays = dict(old["books"]), {}
    for name in sorted(splits, key=lambda name: splits[name]["times"][0])[:1]:
        splits[name] = splits[name] | {"retracted": tally.get("retraction", 0)}
        strays[name] = {
            event: tally.get(f"unmatched_{kind}", 0) - tally.get(f"early_{kind}", 0)
            for event, kind in (("conversion", "conversion"), ("retract", "retraction"))
        }
    return old | {"books": splits, "strays": strays, "outliers": Outliers().state()}


def _held(join: State) -> State:
    """The usual rate becomes one cohort, and each gap that is still doubted another."""
    outage, unconfirmed, now = join["outage"], join["unconfirmed"], join["clock"]["latest"]
    cohorts, falls, parts = [], [], [_held_rows(unconfirmed["held"], unconfirmed=True)]
    if outage:
        gaps = [gap for gap in outage["gaps"].values() if gap["trusted_from"] > -NEVER]
        ends = [*(gap["start"] for gap in gaps), outage["last_ranked"]]
        cohorts.append((ends[0], ends[0], outage["impressions"], 0, outage["clicks"], USUAL, 0, 0))
        for gap, later in zip(gaps, ends[1:], strict=True):
            end = min(gap["end"], outage["last_ranked"])
            silent = FALLEN + len(held.CLICKS.falls) - 1
            cohorts.append((gap["start"], end, gap["ranked"], 0, gap["returned"], silent, 0, 1))
            cohorts += [(later, later, 0, 0, 0, USUAL, 0, 0)] * (later > end)
            falls.append(
                Fall(
                    gap["start"],
                    gap["end"],
                    gap["missing"],
                    gap["missing"],
                    0.0,
                    outage["last_click"],
                )
            )
        parts += [
            _held_rows(gap["held"], since=min(gap["end"], now)) for gap in outage["gaps"].values()
        ]
    guard = {"cohorts": np.array(cohorts, COHORT).view(np.uint8), "falls": falls}
    return {
        "rows": np.concatenate(parts).view(np.uint8),
        "dropped": np.zeros(2, int) + unconfirmed["dropped"] + (outage["dropped"] if outage else 0),
        "lost": np.zeros(0),
        "guards": {"0": guard | {"heard": outage["last_click"] if outage else -NEVER}},
        "times": [unconfirmed["last"], now],
    }


def _held_rows(data: Array, since: float = 0.0, unconfirmed: bool = False) -> Array:
    old = data.view(HELD)
    rows = np.zeros(len(old), held.HELD)
    for name in ("key", "time", "position", "learnt", *held.MOVED):
        rows[name] = old[name]
    rows["since"] = np.where(old["shown"], old["time"], since)
    rows["click_heard"], rows["unconfirmed"] = old["clicks"], unconfirmed
    return rows


def _conversions(old: State) -> State:
    """Other clicks than before have had their turn as trials, but as many of each age."""
    clicks, outage = old["clicks"]["rows"].view(_CLICK), old["outage"]
    clicks = clicks[~clicks["retracted"] & (clicks["limited"] == 0)]
    own, sold = clicks["unit"] == PER_CONVERSION, clicks["clicked"] + clicks["delay"]
    sample = sample_of(clicks["clicked"], sold, own)
    samples = {"clicks": sample, "sales": sample[~np.isnan(sold)]}
    sales = ConversionFlow(1.0, 1.0).state() | {
        n: extended(one[:0], one).view(np.uint8) for n, one in samples.items()
    }
    bidding = float(clicks["clicked"][own].min(initial=NEVER))
    times = [outage[name] for name in ("until", "settled", "next_settled", "turned", "until")]
    sales |= {
        "numbers": [*times, bidding, outage["usual_pause"], outage["rate"]],
        "shares": old["shares"],
    }
    trials = Trials()
    if outage["heard"]:
        waiting = clicks["clicked"][
            (clicks["trial"] == _WAITING) & (clicks["clicked"] <= outage["until"])
        ]
        waits = _waits(outage["until"] - clicks["clicked"], outage["until"] - waiting)
        for gap in sorted(outage["gaps"], key=lambda gap: gap["start"]):
            trials = trials.advanced(gap["start"], waits, None).advanced(gap["end"], waits, LOST)
        trials = trials.advanced(outage["until"], waits, None)
    return {"sales": sales, "trials": trials.state(), "own": [old["own"][0], True]}


def _waits(ages: Array, waiting: Array) -> Array:
    """For each partition, so that as many clicks wait, and for as long, as those of these ages."""
    ages, waiting = np.sort(ages[ages >= 0]), np.sort(waiting)
    if not len(waiting):
        return np.zeros(store.PARTITIONS)
    edges = np.quantile(ages, np.linspace(0, 1, 65))
    shares = np.diff(waiting.searchsorted(edges)) / np.maximum(np.diff(ages.searchsorted(edges)), 1)
    levels = (np.arange(store.PARTITIONS) + 0.5) / store.PARTITIONS
    return np.asarray(edges[np.count_nonzero(shares > levels[::-1, None], axis=1)])


def _outcomes(old: State) -> Array:
    """As `OutcomeStore.dump`."""
    rows, (chunks, tail) = old["rows"].view(_CLICK), msgspec.msgpack.decode(old["packed"].data)
    packed = [one for chunk in chunks for one in msgspec.msgpack.decode(zlib.decompress(chunk))]
    clicks, purchases, requests = np.zeros(len(rows), store.CLICK), [], []
    for name in set(_CLICK.names or ()) & set(store.CLICK.names or ()):
        clicks[name] = rows[name]
    clicks["sold"] = rows["clicked"] + rows["delay"]
    others = rows[["key", "time", "position", "unit", "learnt"]].tolist()
    for i, (data, (key, *rest)) in enumerate(zip([*packed, *tail], others, strict=True)):
        about = msgspec.msgpack.decode(data)
        requests.append(request_key(about[0]))
        clicks["impression"][i] = msgspec.msgpack.encode([*about, key, requests[-1], *rest])
    clicks["part"] = store.partitions(np.array(requests, np.int64))
    for key, sold, price, value in clicks[["key", "sold", "price", "value"]].tolist():
        if sold == sold:
            purchases.append((key, ticket(None, value), sold, sold, price, value))
    return np.frombuffer(msgspec.msgpack.encode([clicks.tolist(), purchases, [], []]), np.uint8)
