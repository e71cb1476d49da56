"""At thousands of requests a second, a version is calibrated at whatever moment it is made."""

from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

from adbandit.core.events import Batch, Record
from adbandit.model.features import Example, outcomes_of
from adbandit.training.pipeline import Pipeline
from tests.support.loop import Log, ads, arm_settings, click

RATE, TICK, REQUESTS_A_TICK = 0.1, 0.2, 1000


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0.5, 5])
def test_late_clicks_make_no_waves(delay):
    settings = arm_settings(model="blr", hash_bits=14)
    log, rng, later = Log(settings), np.random.default_rng(0), defaultdict(list)
    log.rank(ads("a") | {"request_id": "ID"})
    log.feedback(click("ID", "a"))
    decision, clicked = (record.value for record in log.records)
    then, offset, found = repr(log.clock.now).encode(), 0, []
    with closing(Pipeline("default", settings, clock=log.clock)) as pipeline:
        for tick in range(400):
            log.clock.now += TICK
            ids = np.arange(REQUESTS_A_TICK) + tick * REQUESTS_A_TICK
            for one in ids[rng.random(len(ids)) < RATE].tolist():
                later[tick + int(rng.exponential(delay / TICK))].append((clicked, one))
            records, now = [], repr(log.clock.now).encode()
            for text, one in [*((decision, one) for one in ids.tolist()), *later.pop(tick, [])]:
                value = text.replace(then, now).replace(b'"ID"', b'"%d"' % one)
                records.append(Record("0", offset := offset + 1, value, log.clock.now))
            pipeline.feed.consume(Batch(records))
            if tick % 7 == 0 and tick > 200:
                pipeline.feed.flush()
                found += list(pipeline.learner.predict(outcomes_of([Example({}, "a", {}, False)])))
    assert found == pytest.approx([RATE] * 29, rel=0.15)
