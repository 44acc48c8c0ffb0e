"""Top-k selection on the host."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dualview.inference.backends.host import select_top_k_indices


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30), st.data())
def test_top_k_indices_match_a_full_stable_sort(values, data):
    count = data.draw(st.integers(1, len(values)))
    expected = sorted(range(len(values)), key=lambda index: -values[index])[:count]
    assert select_top_k_indices(np.float32(values), count).tolist() == expected
