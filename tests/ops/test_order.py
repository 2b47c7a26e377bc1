"""``sort``, ``shuffle``, ``take`` and ``repeat``."""

import itertools
import random
import warnings

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import column, flat, write


def epochs(rows, count):
    loader = gl.Loader(rows.batch(1000))
    return [flat(column(loader, "x")) for _ in range(count)]


@pytest.mark.parametrize("keys", [["i"], ["s"], ["f"], ["b", "s"], ["s", "f", "i"]])
def test_sort_agrees_with_arrow(keys):
    draw = random.Random(0)
    choices = {
        "i": [None, -3, 0, 2**40],
        "s": [None, "", "a", "ab", "é"],
        "f": [None, float("nan"), -0.0, 0.0, -1.5, float("inf")],
        "b": [True, False],
    }
    table = pa.table({"x": range(200)} | {k: draw.choices(v, k=200) for k, v in choices.items()})
    expected = table.sort_by([(key, "ascending") for key in keys])["x"].to_pylist()
    assert column(gl.from_frame(table, block_bytes=999).sort(*keys), "x") == expected


def test_a_shuffle_is_new_in_each_epoch_and_follows_from_its_seed():
    rows = gl.from_frame({"x": np.arange(100)})
    first, second = epochs(rows.shuffle(1), 2)
    assert sorted(first) == sorted(second) == list(range(100))
    assert first != second != sorted(second)
    assert epochs(rows.shuffle(1), 2) == [first, second]
    assert epochs(rows.shuffle(2), 1) != [first]


def test_a_batch_draws_on_many_row_groups(tmp_path):
    path = write(tmp_path, {"x": np.arange(800) // 100}, group_rows=100)
    labels = column(gl.read_parquet(path).shuffle().batch(50), "x")
    assert min(len(set(batch)) for batch in labels) >= 6


def test_a_shuffle_that_mixes_poorly_says_once_what_would_do(tmp_path):
    path = write(tmp_path, {"x": np.arange(800)}, group_rows=100)
    with pytest.warns(UserWarning, match="block_bytes=4000") as caught:
        epochs(gl.read_parquet(path, block_bytes=1600).shuffle(), 2)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        epochs(gl.read_parquet(path, block_bytes=4000).shuffle(), 1)


def test_take_after_shuffle_takes_other_rows_in_each_epoch():
    rows = gl.from_frame({"x": np.arange(100)}, block_bytes=200)
    first, second = epochs(rows.shuffle().take(30), 2)
    assert len(set(first)) == len(set(second)) == 30
    assert set(first) != set(second)
    assert [sorted(each) for each in epochs(rows.take(30).shuffle(), 2)] == [list(range(30))] * 2


@pytest.mark.parametrize("n", [0, 3, 5, 9])
def test_take_stops_at_the_end(n):
    assert column(gl.from_frame({"x": np.arange(5)}).take(n), "x") == list(range(5))[:n]


def test_each_pass_of_a_repeat_is_whole_and_shuffled_anew():
    (rows,) = epochs(gl.from_frame({"x": np.arange(20)}).shuffle().repeat().take(60), 1)
    passes = [tuple(rows[start : start + 20]) for start in (0, 20, 40)]
    assert all(sorted(each) == list(range(20)) for each in passes)
    assert len(set(passes)) == 3


def test_repeating_nothing_endlessly_ends():
    rows = gl.from_frame({"x": np.arange(5)})
    nothing = rows.filter(lambda frame: frame["x"] < 0)
    for empty in nothing, rows.take(0):
        assert list(empty.repeat()) == list(empty.repeat().batch(2)) == []
        assert list(empty.batch(2).repeat()) == []


def test_a_shuffle_after_an_endless_repeat_permutes_each_pass():
    rows = gl.from_frame({"x": np.arange(1000)}, block_bytes=800)
    passes = np.reshape(column(rows.repeat().shuffle().take(3000), "x"), (3, 1000))
    assert (np.sort(passes) == np.arange(1000)).all()
    assert (passes[:, :50].max(axis=1) > 500).all()


def test_a_shuffle_streams_an_endless_function_and_says_how_far_it_reaches():
    rows = gl.from_rows(lambda: ({"x": i} for i in itertools.count()))
    with pytest.warns(UserWarning, match="only within a block"):
        first = next(iter(rows.shuffle().batch(65_536)))["x"].tolist()
    assert first != sorted(first) == list(range(65_536))


def test_a_shuffle_of_an_endless_mix_warns_unless_its_inputs_are_shuffled():
    rows = gl.from_frame({"x": np.arange(1000)}, block_bytes=800)
    with pytest.warns(UserWarning, match="Shuffle before repeat"):
        list(gl.mix([rows.repeat()], [1]).shuffle().take(500))
    with warnings.catch_warnings(action="error"):
        list(gl.mix([rows.shuffle().repeat()], [1]).shuffle().take(500))
