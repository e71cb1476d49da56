import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit.ranking.auction import second_prices


@given(st.data(), st.floats(0, 2), st.integers(1, 8))
def test_prices_follow_their_definition(data, reserve, count):
    def column(values):
        return data.draw(st.lists(values, min_size=count, max_size=count))

    bids, ctr = column(st.floats(reserve, 10)), column(st.floats(1e-6, 1))
    slate = data.draw(st.permutations(range(count)))[: data.draw(st.integers(1, count))]
    prices = second_prices(np.array(slate), np.array(bids), np.array(ctr), reserve)
    for position, ad in enumerate(slate):
        rivals = [bids[i] * ctr[i] for i in range(count) if i not in slate[: position + 1]]
        wanted = min(max(max(rivals) / ctr[ad], reserve), bids[ad]) if rivals else reserve
        assert prices[position] == pytest.approx(wanted)
