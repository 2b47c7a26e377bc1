from itertools import product

import numpy as np
import pytest

import gpuload as gl
from gpuload.samplers import BoundedBudgetSampler
from tests.helpers import column, flat, plain


def test_every_setting_gives_each_index_once_within_the_budget(lengths):
    widths = np.reshape(lengths, (1000, -1)).max(axis=1)
    for settings in product([200, 500], [-1, 5], [1, 5], [True, False], [100, None]):
        sampler = BoundedBudgetSampler(lengths, *settings)
        batches, (tokens, sentences) = list(sampler), settings[:2]
        assert sorted(flat(batches)) == list(range(1000))
        assert max(len(batch) * widths[batch].max() for batch in batches) <= tokens
        assert sentences == -1 or max(map(len, batches)) <= sentences
        assert f"batches={len(batches)}" in str(sampler)


def filled_one_by_one(order, widths, tokens, multiple):
    batches, held = [], []
    for index in order:
        while held and (len(held) + 1) * widths[[*held, index]].max() > tokens:
            size = len(held) // multiple * multiple or len(held)
            batches.append(held[:size])
            held = held[size:]
        held.append(index)
    return [*batches, held]


@pytest.mark.parametrize("sort_type", ["sequential", "max"])
def test_batches_are_those_of_a_plain_loop(sort_type):
    random = np.random.default_rng(0)
    for _ in range(100):
        lengths = random.integers(1, random.integers(2, 20), (80, random.integers(1, 4)))
        tokens, multiple = int(random.integers(20, 90)), int(random.integers(1, 7))
        keys = lengths.max(axis=1) if sort_type == "max" else lengths.tolist()
        order = sorted(range(80), key=keys.__getitem__)
        sampler = BoundedBudgetSampler(lengths, tokens, -1, multiple, False, sort_type=sort_type)
        assert plain(sampler) == filled_one_by_one(order, lengths.max(axis=1), tokens, multiple)


def test_batches_are_those_of_dataset_bucket():
    lengths = np.random.default_rng(0).integers(1, 60, 500)
    rows = gl.from_frame({"index": np.arange(500), "length": lengths})
    expected = column(rows.bucket("length", max_tokens=300, batch_multiple=4), "index")
    assert plain(BoundedBudgetSampler(lengths, 300, -1, 4, shuffle=False)) == expected


def test_samples_that_a_multiple_cuts_off_stay_within_the_budget():
    sampler = BoundedBudgetSampler([2] * 7 + [15], 20, -1, 4, shuffle=False)
    assert plain(sampler) == [[0, 1, 2, 3], [4, 5, 6], [7]]


def test_shuffling_keeps_the_batches_and_changes_their_order():
    sampler = BoundedBudgetSampler([3] * 100, max_num_sentences=5, seed=1)
    first, second = plain(sampler), plain(sampler)
    assert first != second and sorted(first) == sorted(second)
    assert sorted(first) != np.arange(100).reshape(20, 5).tolist()


def test_changing_a_batch_changes_no_later_pass():
    sampler = BoundedBudgetSampler([1, 2, 3], 9, shuffle=False)
    next(iter(sampler))[:] = 0
    assert plain(sampler) == [[0, 1, 2]]
