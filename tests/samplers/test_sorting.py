from itertools import product

import numpy as np
import pytest

from gpuload.samplers import SortedBucketSampler, SortedSampler
from tests.helpers import flat

RANDOM = np.random.default_rng(1)
KEYS = {
    "small": RANDOM.integers(0, 9, 300).tolist(),
    "negative": RANDOM.integers(-128, 128, 300).astype("int8"),
    "huge": RANDOM.choice([-(2**63), 0, 2**40, 2**63 - 1], 300),
    "unsigned": RANDOM.choice(np.array([0, 2**63, 2**64 - 1], "uint64"), 300),
    "floats": RANDOM.normal(size=300).round(1).tolist(),
    "strings": [str(n) for n in RANDOM.integers(0, 50, 300)],
    "wide tuples": list(map(tuple, RANDOM.choice([0, 7, 2**31 - 1], (300, 5)).tolist())),
}


@pytest.mark.parametrize("reverse", [True, False])
@pytest.mark.parametrize("kind", KEYS)
def test_any_keys_sort_as_python_sorts_them(kind, reverse):
    keys = KEYS[kind]
    expected = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
    assert list(SortedSampler(keys, reverse)) == expected


def test_the_default_is_descending_with_ties_in_input_order(lengths):
    expected = sorted(range(1000), key=lengths.__getitem__, reverse=True)
    assert list(SortedSampler(lengths)) == expected


def test_sorted_buckets_hold_each_index_once(lengths):
    for mult, size, shuffle in product([10, 100], [5, 7], [False, True]):
        sampler = SortedBucketSampler(lengths, size, mult=mult, shuffle=shuffle)
        batches = list(sampler)
        assert sorted(flat(batches)) == list(range(1000))
        assert len(batches) == len(sampler) == -(-1000 // size)


@pytest.mark.parametrize("mult", [1, 1.5, 2.5, 43, float("inf")])
@pytest.mark.parametrize("reverse", [True, False])
def test_each_run_is_sorted_and_len_counts_its_short_batch(lengths, mult, reverse):
    run, expected = int(min(7 * mult, 1000)), []
    for start in range(0, 1000, run):
        order = sorted(range(1000)[start : start + run], key=lengths.__getitem__, reverse=reverse)
        expected += [order[i : i + 7] for i in range(0, len(order), 7)]
    sampler = SortedBucketSampler(lengths, 7, mult, reverse)
    assert list(sampler) == expected
    assert len(sampler) == len(expected)


def test_shuffling_draws_the_runs_and_reorders_batches_within_each():
    batches = list(SortedBucketSampler(range(200), 5, mult=10, shuffle=True, seed=0))
    for start in range(0, 40, 10):
        run = batches[start : start + 10]
        assert flat(sorted(run, reverse=True)) == sorted(flat(run), reverse=True) != flat(run)
        assert max(flat(run)) - min(flat(run)) > 100
