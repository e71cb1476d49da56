import numpy as np
import pytest
import torch

from adbandit.core.errors import ConfigError
from adbandit.model.features import Encoder, outcomes_of
from adbandit.training.model import make_model
from tests.support.loop import MODELS, arm_settings, encoded, examples, trained


@pytest.mark.parametrize("name", MODELS)
def test_a_model_goes_on_from_an_adopted_snapshot(name):
    settings, cases = arm_settings(model=name), examples(300, seed=1)
    learner = trained(settings, 3000)
    snapshot, wanted = learner.snapshot(1, 0.0), learner.predict(outcomes_of(cases))
    rows = encoded(Encoder(snapshot.encoder), cases)
    model = make_model(settings.arms["default"], np.random.default_rng(1), "cpu")
    model.adopt(snapshot.wide, snapshot.deep)
    assert model.predict(rows) == pytest.approx(wanted, rel=1e-4)
    model.partial_fit(rows)
    assert 0 < np.abs(model.predict(rows) - wanted).mean() < 0.06


@pytest.mark.parametrize("name", ["hybrid-bayes", "wide-deep"])
def test_auto_learns_on_the_cpu_even_beside_a_gpu(name, monkeypatch):
    def predictions(device):
        settings = arm_settings({"trainer": {"device": device}}, model=name, hash_bits=12)
        return trained(settings, 300).predict(outcomes_of(examples(20, seed=1)))

    wanted, had_context = predictions("cpu"), torch.cuda.is_initialized()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert predictions("auto").tolist() == wanted.tolist()
    assert torch.cuda.is_initialized() == had_context


# "meta" allocates and cannot compute, as does a GPU that torch has no kernels for.
@pytest.mark.parametrize("device", ["meta", "cuda:99", "gpu", "hpu", "xla", ""])
def test_a_named_device_that_cannot_compute_is_refused_in_one_line(device):
    arm = arm_settings(hash_bits=12).arms["default"]
    with pytest.raises(ConfigError, match=rf"^trainer\.device: cannot use '{device}': .+\Z"):
        make_model(arm, np.random.default_rng(1), device)
