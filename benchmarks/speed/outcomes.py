"""The outcome store at 300 clicks a second: its cost for each click, as it grows."""

import resource
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from adbandit.attribution.packing import pack
from adbandit.attribution.store import CLICK, PARTITIONS, OutcomeStore, partitions
from adbandit.attribution.window.parsing import Parsed
from adbandit.core.events import Record
from adbandit.core.outcomes import Outcomes
from adbandit.ranking import Ranker
from benchmarks.speed.workload import Workload, settings
from benchmarks.table import Line

_RATE, _BATCH, _COMMIT_SECONDS = 300, 3000, 600


def measure(folder: Path, hours: float) -> Iterator[Line]:
    """Each click is looked up, stored, and read again for its turn as a trial."""
    rng, rows, path = np.random.default_rng(0), _clicked(), folder / "outcomes.db"
    costs, peaks, batches = [], [], round(hours * 3600 * _RATE / _BATCH)
    with closing(OutcomeStore(path)) as store:
        for number in range(batches):
            keys, requests = rng.integers(-(2**63), 2**63, (2, _BATCH))
            start, end = np.array([number, number + 1]) * _BATCH / _RATE
            began, clicks = time.process_time(), np.zeros(_BATCH, CLICK)
            clicks["key"], clicks["part"], clicks["sold"] = keys, partitions(requests), np.nan
            clicks["clicked"] = np.linspace(start, end, _BATCH + 1)[1:]
            clicks["impression"] = pack(replace(rows, key=keys, request=requests))
            new = ~store.knows(keys)
            store.add_clicks(clicks[new], rows.user[new])
            waits = np.arange(PARTITIONS) * 60.0
            assert sum(map(len, store.clicked_between(start - waits, end - waits)))
            if not end % _COMMIT_SECONDS:
                store.commit(number)
            costs.append((time.process_time() - began) / _BATCH)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    early, late = (float(np.mean(costs[batches * n // 5 :][: batches // 5])) for n in (1, 4))
    features = np.mean(
        [len(context) + len(ad) for context, ad in zip(rows.context, rows.ad, strict=True)]
    )
    yield Line("clicks in the outcome store", batches * _BATCH)
    yield Line("its size a click", path.stat().st_size / batches / _BATCH, " bytes")
    yield Line("of which features", float(features), " bytes")
    yield Line("CPU a click, in the last fifth", 1e6 * late, " µs")
    yield Line("that over the second fifth", late / early)
    yield Line(
        "peak memory at the end, over that after a fifth",
        peaks[-1] / peaks[batches // 5],
        most=1.05,
    )


def _clicked() -> Outcomes:
    workload, ranker = Workload(3), Ranker(settings("random", random_share=0), seed=0)
    messages = [ranker.rank(workload.request(3)).message for _ in range(_BATCH // 3)]
    parsed = Parsed([Record("0", 0, one.value, 0.0) for one in messages if one], 0)
    return parsed.impressions.rows
