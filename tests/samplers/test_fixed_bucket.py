from itertools import pairwise, product

import numpy as np
import pytest

from gpuload.samplers import (
    BucketScheme,
    ConstWidthBucket,
    ExpWidthBucket,
    FixedBucketSampler,
    LinearWidthBucket,
)
from tests.helpers import flat

pytestmark = pytest.mark.filterwarnings("ignore:.*(buckets are empty|ratio is ignored)")


@pytest.mark.parametrize("scheme", [ConstWidthBucket(), LinearWidthBucket(), ExpWidthBucket()])
@pytest.mark.parametrize("buckets", [1, 10, 100, 5000])
def test_every_setting_gives_each_index_once(lengths, scheme, buckets):
    for ratio, shuffle, average in product([0, 0.5], [False, True], [False, True]):
        sampler = FixedBucketSampler(lengths, 8, buckets, None, ratio, shuffle, average, scheme)
        batches = list(sampler)
        assert sorted(flat(batches)) == list(range(1000))
        assert len(batches) == len(sampler)
        assert f"batches={len(batches)}" in str(sampler)


@pytest.mark.parametrize(("ratio", "shuffle"), list(product([0, 0.5], [False, True])))
def test_explicit_keys_may_go_unused(lengths, ratio, shuffle):
    keys, used = [1, 5, 50, 100], [50, 100]
    if isinstance(lengths[0], tuple):
        keys, used = [(1, 1), (5, 10), (50, 100), (100, 100)], [(50, 100), (100, 100)]
    with pytest.warns(UserWarning, match="2 of the 4 buckets are empty"):
        sampler = FixedBucketSampler(lengths, 8, None, keys, ratio, shuffle)
    assert sorted(flat(sampler)) == list(range(1000))
    assert sampler.bucket_keys == used


def test_two_equal_buckets_of_eight_give_two_batches():
    sampler = FixedBucketSampler(np.arange(16, 32), 8, num_buckets=2)
    assert list(sampler) == [list(range(8, 16)), list(range(8))]


@pytest.mark.parametrize("seed", range(12))
def test_a_sample_joins_the_key_that_pads_it_least(seed):
    random = np.random.default_rng(seed)
    width = seed % 3 + 1
    lengths = random.integers(1, 9, (200, width))
    keys = sorted({*map(tuple, random.integers(1, 9, (6, width)).tolist()), (8,) * width})
    homes = [min((key for key in keys if (row <= key).all()), key=sum) for row in lengths]
    expected = [[i for i in range(200) if homes[i] == key] for key in reversed(keys)]
    assert list(FixedBucketSampler(lengths, 200, None, keys)) == list(filter(None, expected))


def test_ratio_enlarges_the_batches_of_short_buckets():
    sampler = FixedBucketSampler([10, 30, 70, 100], 8, None, [10, 30, 70, 100], ratio=0.5)
    assert sampler.batch_sizes == [40, 13, 8, 8]


def test_average_length_makes_the_batch_size_count_tokens():
    sampler = FixedBucketSampler([2, 4, 9, 50], 40, None, [10, 50], use_average_length=True)
    assert sampler.batch_sizes == [int(40 / (5 + np.std([2, 4, 9]))), 1]


def test_shuffling_changes_the_contents_of_batches_but_not_their_buckets():
    sampler = FixedBucketSampler(range(1, 101), 5, num_buckets=4, shuffle=True, seed=0)
    first, second = list(sampler), list(sampler)
    assert all(len({index // 25 for index in batch}) == 1 for batch in first + second)
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))
    assert [batch[0] // 25 for batch in first] != [batch[0] // 25 for batch in second]


def test_a_scheme_of_your_own_gets_the_range_of_lengths():
    class Ends(BucketScheme):
        def __call__(self, max_lengths, min_lengths, num_buckets):
            return [max_lengths, min_lengths]

    assert FixedBucketSampler([3, 5, 9], 2, bucket_scheme=Ends()).bucket_keys == [3, 9]
    pairs = FixedBucketSampler([(1, 2), (5, 9), (7, 3)], 2, bucket_scheme=Ends())
    assert pairs.bucket_keys == [(1, 2), (7, 9)]


def test_an_exponential_step_of_one_gives_equal_widths():
    assert ExpWidthBucket(1)(50, 10, 4) == [20, 30, 40, 50]


@pytest.mark.parametrize("step", [0.5, 1.1, 10])
def test_many_exponential_buckets_do_not_overflow(step):
    keys = ExpWidthBucket(step)(99, 10, 8000)
    assert keys[0] >= 10 and keys[-1] == 99
    assert all(a <= b for a, b in pairwise(keys))


def test_an_ignored_argument_warns():
    with pytest.warns(UserWarning, match="num_buckets is ignored"):
        FixedBucketSampler([1, 2], 2, bucket_keys=[2])
    with pytest.warns(UserWarning, match="ratio is ignored"):
        FixedBucketSampler([1, 2], 2, 1, ratio=0.5, use_average_length=True)
