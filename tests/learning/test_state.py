import gc
import weakref

import numpy as np

from adbandit import checkpoint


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
