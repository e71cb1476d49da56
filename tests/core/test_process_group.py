import numpy as np
import pytest

from adbandit.core import messages
from adbandit.core.errors import ConfigError, Unavailable
from tests.support.ranks import on_ranks


@pytest.mark.parametrize("size", [1, 3])
def test_collectives(size):
    def program(group):
        rank = group.rank
        assert group.all_gather(rank) == list(range(size))
        assert group.gather(rank) == ([] if rank else list(range(size)))
        assert group.broadcast(rank + 5) == 5
        assert group.scatter([rank + 7 + i for i in range(size)]) == 7 + rank
        assert group.on_first(lambda: rank + 9) == 9
        return group.all_to_all([f"{rank} to {other}" for other in range(size)])

    assert on_ranks(size, program)[-1] == [f"{rank} to {size - 1}" for rank in range(size)]


def test_arrays_arrive_whole():
    records = np.ones(3, [("key", "<i8"), ("sums", "<f4", (2,))])
    arrays = [records, np.eye(3)[:, ::2], np.zeros((0, 2), bool), np.array([b"a", "b", None], "O")]
    data = memoryview(bytearray().join(messages.dump(arrays)))
    for sent, found in zip(arrays, messages.load(data), strict=True):
        np.testing.assert_array_equal(found, sent, strict=True)
        assert found.flags.writeable
    with pytest.raises(TypeError, match="cannot be sent"):
        messages.dump(print)


def test_one_ranks_error_ends_the_same_block_on_all():
    def program(group):
        with pytest.raises(Unavailable, match="no log"), group.together():
            if group.rank == 2:
                raise Unavailable("no log")
            # A handler further in, which the failed rank never reached, must not get it.
            with pytest.raises(Unavailable), group.together():
                group.all_gather(1)
        with pytest.raises(ConfigError, match="bad"):
            group.on_first(lambda: (_ for _ in ()).throw(ConfigError("bad")))
        with pytest.raises((ZeroDivisionError, RuntimeError), match="by zero"), group.together():
            assert 1 / (group.rank - 1)
        return group.all_gather(group.rank)

    assert on_ranks(3, program) == [[0, 1, 2]] * 3
