from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

from longloom.data_shards.text.infilling import infilled

MASK = -7


def gaps(noisy, size):
    """(masks, hidden tokens) between each two tokens that are left of range(size)."""
    kept = [(-1, -1), *((at, token) for at, token in enumerate(noisy) if token != MASK), (len(noisy), size)]
    return [(right - left - 1, b - a - 1) for (left, a), (right, b) in pairwise(kept)]


@given(st.integers(0, 60), st.floats(0, 0.99), st.floats(1, 50), st.integers(0, 99))
def test_the_share_is_hidden_and_only_under_masks(size, share, mean, seed):
    found = gaps(infilled(range(size), MASK, share, mean, np.random.default_rng(seed)), size)
    assert sum(hidden for _, hidden in found) == round(share * size)
    assert all(hidden == 0 or (hidden > 0 and masks) for masks, hidden in found)


def test_spans_are_poisson_with_insertions_and_lie_everywhere():
    noisy = infilled(range(100_000), MASK, 0.3, 3, np.random.default_rng(0))
    lengths = np.bincount([hidden for masks, hidden in gaps(noisy, 100_000) if masks == 1])
    assert lengths[:8] / lengths.sum() == pytest.approx(poisson(3).pmf(range(8)), abs=0.012)
    masks = [(part == MASK).sum() for part in np.array_split(np.array(noisy), 4)]
    assert masks == pytest.approx([2500] * 4, rel=0.06)
