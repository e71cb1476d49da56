from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from adbandit.core.errors import FormatError
from adbandit.core.stored import container
from adbandit.model.snapshot import FORMAT, Snapshot
from adbandit.ranking import Ranker
from tests.support.loop import ads, arm_settings, trained


@pytest.fixture(scope="module")
def snapshot():
    return trained(arm_settings(), 500).snapshot(3, 1.0)


def test_it_survives_the_round_trip(snapshot):
    def rank(model):
        ranker = Ranker(arm_settings(), seed=0)
        ranker.load("default", model)
        return ranker.rank(ads("ad1", "ad2") | {"request_id": "r", "context": {"age": 3}}).response

    assert rank(Snapshot.from_bytes(snapshot.to_bytes())) == rank(snapshot)


@pytest.mark.parametrize("place", [0, 5, 40, 400, 5000, -1])
def test_a_flipped_bit_is_noticed(snapshot, place):
    data = bytearray(snapshot.to_bytes())
    data[place] ^= 1
    with pytest.raises(FormatError):
        Snapshot.from_bytes(bytes(data))


@pytest.mark.parametrize("length", [0, 7, 100, -1])
def test_a_cut_file_is_refused(snapshot, length):
    with pytest.raises(FormatError, match="damaged"):
        Snapshot.from_bytes(snapshot.to_bytes()[:length])


def test_a_newer_format_is_refused(snapshot):
    data = container.dump(
        "model", FORMAT + 1, *container.load("model", FORMAT, snapshot.to_bytes())
    )
    with pytest.raises(FormatError, match="this release reads up to"):
        Snapshot.from_bytes(data)


def test_a_non_finite_weight_is_refused(snapshot):
    broken = replace(snapshot, wide=replace(snapshot.wide, means=snapshot.wide.means * np.nan))
    with pytest.raises(FormatError, match="non-finite"):
        Snapshot.from_bytes(broken.to_bytes())


def test_parts_that_do_not_fit_never_serve(snapshot):
    broken = replace(snapshot, wide=replace(snapshot.wide, scales=snapshot.wide.scales[:3, :3]))
    with pytest.raises(FormatError, match="do not fit"):
        Snapshot.from_bytes(broken.to_bytes())
    broken = replace(snapshot, deep=replace(snapshot.deep, weights=snapshot.deep.weights[::-1]))
    with pytest.raises(FormatError, match="do not fit"):
        Ranker(arm_settings()).load("default", broken)


def test_the_envelope_is_one_that_the_safetensors_library_reads():
    tensors = {"flags": np.array([True, False, True]), "none": np.zeros((0, 2), np.float32)}
    tensors |= {"view": np.arange(12).reshape(3, 4).T, "one": np.array(7, np.uint8)}
    found = safetensors.numpy.load(container.dump("model", 1, {}, tensors))
    np.testing.assert_equal(found, tensors)
