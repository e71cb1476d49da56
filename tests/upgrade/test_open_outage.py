"""Old checkpoints with work still open: traffic held back, or clicks that await a sale."""

import pytest

from adbandit.training.pipeline import Pipeline
from tests.support.experiment import Experiment
from tests.support.loop import reader
from tests.support.sales import Sales
from tests.upgrade.stored import unpack

pytestmark = pytest.mark.slow


def test_clicks_that_awaited_a_sale_in_a_checkpoint_go_on_waiting(tmp_path):
    """The sample: 1,200 clicks, two minutes apart. Every fourth of the first 1,000 has sold."""
    left = unpack("awaited-sales-2", tmp_path)
    checkpoint = (tmp_path / "checkpoint").read_bytes()
    test = Sales()
    test.clock.now, test.sent = left.now, 1200
    for _ in range(left.records):
        test.append(b"")  # the log need not have them any more
    migrated = Pipeline.restore(checkpoint, "default", test.settings).checkpoint()
    test.pipelines["default"] = Pipeline.restore(migrated, "default", test.settings)
    test.pipelines["default"].feed.rebuild(reader(test.batch().records))
    assert test.counts() == (1200, 1200, 250) and test.cvr() == pytest.approx(left.cvr)
    for number in range(1, 1201, 4):
        test.clock.now += 480 * (number > 1000)
        test.tell({"request_id": number, "ad_id": "a"}, "conversion", value=10)
        test.read()
    test.tell({"request_id": 1, "ad_id": "a"}, "retract")
    assert test.counts() == (1199, 1199, 299) and test.cvr() == pytest.approx(0.25, rel=0.1)
    assert test.report().arms["default"].value_per_thousand == pytest.approx(2990_000 / 1199)


@pytest.mark.parametrize("clicks_return", [True, False])
@pytest.mark.parametrize("sample", ["click-outage-1", "click-outage-2"])
def test_held_traffic_is_learnt_with_its_clicks_or_not_at_all(sample, clicks_return, tmp_path):
    """The sample: 3,000 requests with their clicks, then 1,000 whose clicks have not come."""
    left = unpack(sample, tmp_path)
    checkpoint, learnt = (tmp_path / "checkpoint").read_bytes(), left.learnt
    test = Experiment(trainer={"click_window": "200s"})
    test.clock.now, test.sent = left.now, 4000
    for event in left.log:
        test.append(event.encode())
    test.pipelines["default"] = new = Pipeline.restore(checkpoint, "default", test.settings)
    new.feed.rebuild(reader(test.batch().records))
    assert new.join.held.clicks.alarm and new.learner.trained.impressions == learnt < 3100
    assert new.figures().set_aside == 4000 - learnt

    test.feedback(left.missing_clicks if clicks_return else [])
    test.play(3000)
    new.feed.pause(10)
    assert new.learner.trained.impressions == (
        7000 if clicks_return else pytest.approx(6000, abs=100)
    )
    assert new.learner.trained.impressions + new.figures().set_aside == 7000
    [period] = new.figures().periods.values()
    clicks = sum(b'"click"' in record.value for record in test.records)
    assert (period.ctr.base, period.ctr.total) == (7000, clicks)
