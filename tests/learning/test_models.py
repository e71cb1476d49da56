import numpy as np
import pytest

from adbandit.features import Encoder
from adbandit.learning.background import Background
from adbandit.learning.model import make_model
from adbandit.learning.rows import Row, Rows
from tests.support.loop import MODELS, arm_settings, examples, trained


@pytest.mark.parametrize("name", MODELS)
def test_a_model_goes_on_from_an_adopted_snapshot(name):
    settings, cases = arm_settings(model=name), examples(300, seed=1)
    learner = trained(settings, 3000)
    snapshot, wanted = learner.snapshot(1, 0.0), learner.predict(cases)
    rows = [Row(case.context, case.ad_id, case.ad, 0, 1, case.click) for case in cases]
    rows = Rows.encode(Encoder(snapshot.encoder), rows)
    model = make_model(settings.arms["default"], np.random.default_rng(1), "cpu", Background(False))
    model.adopt(snapshot.wide, snapshot.deep)
    assert model.predict(rows) == pytest.approx(wanted, rel=1e-4)
    model.learn(rows, 0.0)
    model.settle()
    assert 0 < np.abs(model.predict(rows) - wanted).mean() < 0.06
