from collections import Counter
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.corpus.order import Order
from longloom.data_shards.corpus.stream import TrainingStream, prefetched
from longloom.data_shards.text.perturbations import draw_negative
from longloom.errors import InputError
from tests.samples import make_corpus, stories

SIZES = st.lists(st.integers(1, 12), min_size=1, max_size=8)
SMALL = st.integers(1, 9)


@given(SIZES, SMALL, SMALL, SMALL, st.integers(0, 3))
def test_an_epoch_holds_each_sample_once(sizes, seed, lanes, window, epoch):
    order = Order(sizes, seed, lanes, window)
    samples = [order[epoch * order.size + n] for n in range(order.size)]
    assert sorted(s.address for s in samples) == [(i, row) for i, n in enumerate(sizes) for row in range(n)]
    assert all(sample.neighbour != sample.address for sample in samples)


@given(SIZES, SMALL, SMALL, SMALL, st.integers(1, 40))
def test_the_shards_said_to_be_reached_cover_what_is_read(sizes, seed, lanes, window, count):
    order = Order(sizes, seed, lanes, window)
    read = {a.shard for n in range(count) for a in (order[n].address, order[n].neighbour) if a}
    assert read <= order.shards_reached(count)


def test_a_short_schedule_reaches_few_shards_and_a_lane_its_own_share():
    order = Order([100] * 200, seed=0, lanes=4, window=50)
    assert len(order.shards_reached(100)) <= 8
    assert len({order[n].address.shard for n in range(0, order.size, 4)}) == 50


def test_seed_and_epoch_change_the_order_and_a_late_position_is_found_directly():
    first, other = (Order([30, 30], seed, 4, 8) for seed in (0, 1))
    epoch = [first[n] for n in range(60)]
    assert epoch != [other[n] for n in range(60)]
    assert epoch != [first[60 + n] for n in range(60)]
    assert first[60 * 10**7] == Order([30, 30], 0, 4, 8)[60 * 10**7]


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_a_batch_and_its_random_draws_do_not_depend_on_the_number_of_ranks(corpus, ranks):
    def described(draws):
        return sorted(
            (d.entry.record["prompt"], d.neighbour.record["prompt"], d.random.random()) for d in draws
        )

    stream = TrainingStream(corpus, seed=3, batch=5, lanes=8, window=2)
    for step in range(1, 12):
        shares = [draw for rank in range(ranks) for draw in stream.draws(step, rank, ranks)]
        assert described(shares) == described(stream.draws(step))


def test_the_order_of_stored_runs_stays_as_it_is():
    order = Order([7, 5, 9], seed=3, lanes=4, window=3)
    found = [(*order[n].address, *order[n].neighbour) for n in (0, 1, 2, 13, 20, 21, 47, 10**6)]
    assert found == [
        (2, 2, 2, 1),
        (2, 6, 2, 4),
        (1, 4, 1, 0),
        (1, 1, 1, 3),
        (2, 3, 2, 1),
        (1, 2, 1, 1),
        (2, 0, 2, 7),
        (2, 1, 2, 2),
    ]


def test_a_draw_is_the_same_whenever_its_parts_are_read_and_keeps_its_generator(corpus):
    stream = TrainingStream(corpus, seed=3, batch=5, lanes=8, window=2)
    early, late, changed = (stream.draws(2)[3] for _ in range(3))
    copied, expected = deepcopy(early), (early.neighbour, early.random.random(), early.random.random())
    stream.draws(40)
    for draw in (late, copied, replace(changed, entry=None)):
        assert (draw.neighbour, draw.random.random(), draw.random.random()) == expected
    assert expected[1] != expected[2] and not hasattr(late, "other")


def test_a_damaged_shard_stops_the_background_stream_by_name(tmp_path):
    damaged = make_corpus(tmp_path, stories(6), shard_size=3)
    shard = tmp_path / damaged.shards("train")[1].name
    shard.write_bytes(shard.read_bytes()[:1024])
    stream = TrainingStream(damaged, seed=0, batch=2, lanes=1, window=1)
    with pytest.raises(InputError, match=shard.name):
        list(prefetched(stream.draws, range(1, 4)))


@given(st.integers(1, 8), st.integers(0, 5), st.integers(0, 999))
def test_each_kind_of_negative_makes_exactly_its_own_change(own, other, seed):
    negative = draw_negative(own, other, np.random.default_rng(seed))
    assert (negative is None) == (own == 1 and other == 0)
    if negative:
        changed = [pick for place, pick in enumerate(negative.picks) if pick != place]
        assert len(negative.picks) == own
        if negative.kind == "shuffle":
            assert changed and sorted(negative.picks) == list(range(own))
        else:
            (pick,) = changed
            assert pick in (range(own) if negative.kind == "repeat" else range(own, own + other))


def test_the_three_kinds_are_equally_likely():
    random = np.random.default_rng(0)
    kinds = Counter(draw_negative(4, 4, random).kind for _ in range(3000))
    assert len(kinds) == 3 and all(900 < count < 1100 for count in kinds.values())
