from collections import Counter

import numpy as np
import pytest

from adbandit.features import Example
from adbandit.learning import Learner
from adbandit.learning.rows import Row
from adbandit.learning.thinning import thin
from tests.support.loop import Log, ads, arm_settings, click


def stream(rate, count=8000):
    rng = np.random.default_rng(0)
    return [Row({}, f"ad{rng.zipf(1.5) % 50}", {}, 0, 1, rng.random() < rate) for _ in range(count)]


def test_every_click_is_kept_and_each_ads_count_stays_right():
    rows = stream(0.01)
    kept, counts = thin(rows, np.random.default_rng(0)), Counter()
    for row in kept:
        counts[row.ad_id] += row.exposure
    counts.subtract(row.ad_id for row in rows)
    assert len(kept) < len(rows) / 6
    assert [row for row in kept if row.click] == [row for row in rows if row.click]
    assert max(map(abs, counts.values())) < 8


def test_nothing_is_left_out_where_clicks_are_common():
    rows = stream(0.3)
    assert len(thin(rows, np.random.default_rng(0))) == len(rows)


@pytest.mark.parametrize("model", ["blr", "wide-deep"])
def test_a_flood_is_counted_in_full_and_comes_out_calibrated(model, monkeypatch):
    monkeypatch.setattr("adbandit.learning.learner._FLOOD", 0)
    monkeypatch.setattr("adbandit.learning.learner._GATHERED", 200)
    settings, names = arm_settings(model=model), [f"ad{i}" for i in range(10)]
    learner, log = Learner("default", settings), Log(settings)
    for i in range(1500):
        response = log.rank(ads(*names) | {"k": 10})
        log.feedback([click(response.request_id, response.ads[0].id)] if i % 5 == 0 else [])
        if i % 100 == 99:
            learner.consume(log.batch())
    assert learner.snapshot(1, 0.0).trained.model_dump() == {"impressions": 15_000, "clicks": 300}
    shown = [Example({}, name, {}, False, position) for name in names for position in range(10)]
    assert learner.predict(shown).mean() == pytest.approx(0.02, rel=0.2)
