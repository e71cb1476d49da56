import gc
import weakref

import numpy as np

from adbandit.core.stored import checkpoint
from adbandit.training.bayes.weights import WeightTable
from adbandit.training.model import model_of
from tests.support.loop import arm_settings, trained


def test_a_checkpoints_arrays_are_freed_without_the_collector():
    """The services seldom collect, so a cycle that held them would be a leak."""
    written = np.arange(3.0)
    gc.disable()
    try:
        read = checkpoint.load(checkpoint.dump({"a": {"b": written}, "n": 1}))["a"]["b"]
        assert read.tolist() == [0, 1, 2]
        arrays = weakref.ref(written), weakref.ref(read)
        del written, read
        assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()


def weight_tables():
    return sum(type(one) is WeightTable for one in gc.get_objects())


def test_a_model_is_freed_without_the_collector():
    """The check makes one of each reference."""
    model = model_of(trained(arm_settings(hash_bits=12), 300).snapshot(1, 0.0))
    gc.disable()
    try:
        before = weight_tables()
        del model
        assert weight_tables() == before - 1
    finally:
        gc.enable()
