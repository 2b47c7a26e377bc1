"""What holds for every sampler."""

import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gpuload import devices
from gpuload import samplers as s
from tests.helpers import flat, plain

LENGTHS = np.random.default_rng(0).integers(1, 30, 200).tolist()
SHUFFLED = {
    "fixed": lambda lengths, seed=0: s.FixedBucketSampler(lengths, 8, 3, shuffle=True, seed=seed),
    "sorted": lambda lengths, seed=0: s.SortedBucketSampler(lengths, 8, shuffle=True, seed=seed),
    "budget": lambda lengths, seed=0: s.BoundedBudgetSampler(lengths, 99, seed=seed),
    "shard": lambda lengths, seed=0: s.ShardedIterator(SHUFFLED["budget"](lengths, seed)),
}
shuffled = pytest.mark.parametrize("make", SHUFFLED.values(), ids=SHUFFLED)


@shuffled
def test_as_a_torch_batch_sampler(make):
    loader, twin = (
        torch.utils.data.DataLoader(range(200), batch_sampler=make(LENGTHS)),
        make(LENGTHS),
    )
    assert len(loader) == len(twin)
    assert [plain(loader), plain(loader)] == [plain(twin), plain(twin)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_torch_workers_do_not_make_a_sampler_skip_passes():
    sampler, twin = SHUFFLED["fixed"](LENGTHS), SHUFFLED["fixed"](LENGTHS)
    loader = torch.utils.data.DataLoader(range(200), batch_sampler=sampler, num_workers=1)
    assert [plain(loader), plain(loader)] == [plain(twin), plain(twin)]


def test_as_a_torch_sampler():
    loader = torch.utils.data.DataLoader(LENGTHS, batch_size=7, sampler=s.SortedSampler(LENGTHS))
    assert len(loader) == 29 and flat(plain(loader)) == sorted(LENGTHS, reverse=True)
    loader = torch.utils.data.DataLoader(range(9), batch_size=2, sampler=s.SplitSampler(9, 2, 1))
    assert len(loader) == 2 and sorted(flat(plain(loader))) == [5, 6, 7, 8]


@shuffled
def test_a_pass_follows_from_the_seed_and_the_epoch(make):
    sampler = make(LENGTHS)
    first, copy, second = plain(sampler), pickle.loads(pickle.dumps(sampler)), plain(sampler)
    assert first != second == plain(copy)
    sampler.set_epoch(0)
    assert plain(sampler) == first != plain(make(LENGTHS, 1))
    assert plain(make(LENGTHS, None)) != plain(make(LENGTHS, None))


@shuffled
@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64", "float32"])
def test_arrays_give_what_lists_give(make, dtype):
    expected, array = plain(make(LENGTHS)), np.array(LENGTHS, dtype)
    assert plain(make(np.repeat(array, 2)[::2])) == plain(make(torch.from_numpy(array))) == expected


@shuffled
def test_lengths_on_a_gpu_are_downloaded(make, monkeypatch):
    class OnGpu:
        def __array__(self, *arguments, **options):
            raise TypeError("CuPy refuses an implicit conversion")

    expected, cupy = plain(make(LENGTHS)), SimpleNamespace(asarray=lambda array: array)
    gpu = SimpleNamespace(xp=cupy, working=nullcontext, download=lambda _: np.array(LENGTHS))
    monkeypatch.setattr(devices, "holding", lambda x: gpu if type(x) is OnGpu else devices.CPU)
    assert plain(make(OnGpu())) == expected


def test_reprs_tell_what_was_planned():
    assert repr(s.SortedSampler([1, 2])) == "SortedSampler(samples=2, reverse=True)"
    assert "batches=25, batch_size=8" in repr(s.SortedBucketSampler(LENGTHS, 8))
    assert "part_index=1, even_size=False, len=4" in repr(s.SplitSampler(9, 2, 1))
    assert "keys=[2, 4], bucket_counts=[2, 1]" in repr(s.FixedBucketSampler([1, 2, 4], 2, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: s.SortedSampler([]), "sort_keys is empty"),
        (lambda: s.SortedSampler([(1, 2), (3,)]), "tuples of one size"),
        (lambda: s.SortedSampler(5), "a list of numbers or tuples"),
        (lambda: s.SortedBucketSampler([1], 1, mult=0.5), "mult must be at least 1"),
        (lambda: s.FixedBucketSampler([4, 0], 2), "item 1 is 0"),
        (lambda: s.FixedBucketSampler([1.5], 2), "whole numbers"),
        (lambda: s.FixedBucketSampler([1], 0), "batch_size must be at least 1"),
        (lambda: s.FixedBucketSampler([1], 2, ratio=-1), "ratio must be at least 0"),
        (lambda: s.FixedBucketSampler([1], 2, None), "num_buckets or bucket_keys"),
        (lambda: s.FixedBucketSampler([3, 40], 2, None, [5]), "sample 1 has length 40"),
        (lambda: s.FixedBucketSampler([(6, 6)], 2, None, [(5, 9), (9, 5)]), "fits no bucket"),
        (lambda: s.FixedBucketSampler([(3, 4)], 2, None, [5]), "form of the lengths"),
        (lambda: s.ExpWidthBucket(0), "above 0"),
        (lambda: s.BoundedBudgetSampler([1]), "max_num_tokens or max_num_sentences"),
        (lambda: s.BoundedBudgetSampler([3, 10], 9), "sample 1 has length 10, which alone"),
        (lambda: s.BoundedBudgetSampler([1], 9, sort_type="first"), "'sequential', 'max'"),
        (lambda: s.BoundedBudgetSampler([1], 9, -1, 1, "max"), "sort_type='max' by name"),
        (lambda: s.SplitSampler(2, 5), "at least num_parts=5"),
        (lambda: s.SplitSampler(9, 3, 3), "below num_parts=3"),
        (lambda: s.ShardedIterator([[0]], 2, -1), "part_index must be at least 0"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
