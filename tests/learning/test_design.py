import numpy as np
import pytest

from adbandit.features import Encoder, EncoderState
from adbandit.features.tokens import MOST_FIELDS, cross_halves, single_slots
from adbandit.learning.bayes.design import Design
from adbandit.learning.rows import Row, Rows
from tests.support.loop import examples

BITS = 14
SCALES = np.random.default_rng(0).random(MOST_FIELDS**2, np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal(2 << BITS, np.float32)


@pytest.fixture(scope="module")
def rows():
    cases, encoder = examples(600), Encoder(EncoderState())
    encoder.contexts.adapt(case.context for case in cases)
    encoder.ads.adapt(case.ad for case in cases)
    listed = [Row(c.context, c.ad_id, c.ad, i % 3, 1, c.click) for i, c in enumerate(cases)]
    return Rows.encode(encoder, listed)


def entries(rows, i):
    """Row i written out: its slots, and the value in each."""
    context, ad = (side.take(np.array([i])).items for side in (rows.contexts, rows.ads))
    left, right = (items[items["crossed"] > 0] for items in (context, ad))
    crosses = single_slots(left, BITS)[:, None] ^ cross_halves(right, BITS)
    scales = SCALES.reshape(MOST_FIELDS, MOST_FIELDS)
    sizes = scales[right["field"], left["field"][:, None]] * np.outer(left["value"], right["value"])
    slots = [single_slots(context, BITS), single_slots(ad, BITS), crosses.ravel()]
    singles = [scales[0, context["field"]] * context["value"], scales[ad["field"], 0] * ad["value"]]
    return np.concatenate(slots), np.concatenate([*singles, sizes.ravel()])


def sums(design):
    return design.matrix(SCALES, len(WEIGHTS)).by_row(WEIGHTS)


def test_the_product_is_the_matrix_of_singles_and_crosses(rows):
    design, written = Design.of(rows, BITS), [entries(rows, i) for i in range(len(rows))]
    matrix, by_column = design.matrix(SCALES, len(WEIGHTS)), np.zeros(len(WEIGHTS))
    for slots, values in written:
        np.add.at(by_column, slots, values**2)
    assert sums(design) == pytest.approx([WEIGHTS[s] @ v for s, v in written], abs=1e-4)
    assert matrix.squared.by_column(np.ones(len(rows))) == pytest.approx(by_column, rel=1e-4)
    assert design.size < sum(len(slots) for slots, _ in written) / 2


def test_joining_and_cutting_give_what_building_afresh_does(rows):
    parts = [Design.of(rows.take(part), BITS) for part in np.split(np.arange(600), [10, 400])]
    cut, fresh = Design.join(parts).between(380, 420), Design.of(rows.take(np.r_[380:420]), BITS)
    assert cut.size == fresh.size
    assert (sums(cut) == sums(fresh)).all()
