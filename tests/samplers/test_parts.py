import random
from collections import Counter
from itertools import product

import numpy as np
import pytest

from gpuload.samplers import (
    BoundedBudgetSampler,
    FixedBucketSampler,
    ShardedIterator,
    SortedSampler,
    SplitSampler,
)
from tests.helpers import flat, plain


@pytest.mark.parametrize(("parts", "repeat"), list(product([3, 7], [1, 3])))
def test_split_parts_hold_each_index_repeat_times(parts, repeat):
    samplers = [SplitSampler(30, parts, part, repeat=repeat) for part in range(parts)]
    passes = list(map(list, samplers))
    assert Counter(flat(passes)) == dict.fromkeys(range(30), repeat)
    assert list(map(len, passes)) == list(map(len, samplers))


@pytest.mark.parametrize(("parts", "size"), [(3, 10), (7, 5), (29, 2)])
def test_even_split_parts_are_topped_up(parts, size):
    samplers = [SplitSampler(30, parts, part, even_size=True) for part in range(parts)]
    passes = list(map(list, samplers))
    assert set(map(len, passes)) == set(map(len, samplers)) == {size}
    assert set(flat(passes)) == set(range(30))


def test_each_repeat_of_a_split_is_shuffled_anew_and_follows_pythons_seed(monkeypatch):
    def indices():
        monkeypatch.setattr(random, "getrandbits", random.Random(5).getrandbits)
        return list(SplitSampler(40, 2, 1, repeat=2))

    first, second = indices()[:20], indices()[20:]
    assert sorted(first) == sorted(second) == list(range(20, 40))
    assert first != second and first + second == indices()


@pytest.mark.parametrize(("parts", "even"), list(product([1, 4], [False, True])))
def test_shards_of_equally_seeded_samplers_cover_every_pass(lengths, parts, even):
    for settings in product([200, 500], [-1, 5], [1, 5], [True, False]):
        shards = [
            ShardedIterator(BoundedBudgetSampler(lengths, *settings, seed=100), parts, part, even)
            for part in range(parts)
        ]
        assert f"num_parts={parts}" in str(shards[0]) and "BoundedBudget" in str(shards[0])
        for _ in range(2):
            passes = plain(shards)
            indices = flat(flat(passes))
            assert list(map(len, passes)) == list(map(len, shards))
            assert sorted(set(indices) if even else indices) == list(range(1000))
            assert not even or len(set(map(len, passes))) == 1


def test_shards_may_share_one_sampler_object():
    sampler = FixedBucketSampler(range(1, 101), 4, shuffle=True, seed=0)
    shards = [ShardedIterator(sampler, 3, part) for part in range(3)]
    first, second = plain(shards), plain(shards)
    assert first != second
    assert sorted(flat(flat(first))) == sorted(flat(flat(second))) == list(range(100))


def test_a_shuffled_sampler_without_a_seed_cannot_be_divided():
    sampler = BoundedBudgetSampler([1, 2, 3], 3)
    with pytest.raises(ValueError, match="same seed in every part"):
        ShardedIterator(sampler, 2, 0)
    assert sorted(flat(ShardedIterator(sampler))) == [0, 1, 2]


def test_any_sized_iterable_can_be_divided():
    assert list(ShardedIterator([[0, 1], [2, 3], [4, 5]], 2, 0)) == [[0, 1], [2, 3]]
    assert list(ShardedIterator(SortedSampler([1, 2, 3]), 2, 1)) == [0]


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.uint64])
def test_the_part_may_be_given_as_any_numpy_integer(kind):
    sampler = SplitSampler(1200, kind(3), kind(1), even_size=True, shuffle=False)
    assert list(sampler) == list(range(400, 800))


def test_more_parts_than_batches():
    assert [list(ShardedIterator([[7]], 3, part)) for part in range(3)] == [[[7]], [], []]
    assert [list(ShardedIterator([[7]], 3, part, True)) for part in range(3)] == [[[7]]] * 3
