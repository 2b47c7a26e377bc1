import itertools
import random

import numpy as np
import pyarrow.parquet as pq
import pytest

import gpuload as gl
from tests.helpers import column, flat, plain


def sequences(lengths, **options):
    lists = [[1000 * (i + 1) + j for j in range(n)] for i, n in enumerate(lengths)]
    return lists, gl.from_frame({"id": np.arange(len(lists)), "x": lists}, **options)


def test_positions_restart_and_padding_is_one_segment():
    _, rows = sequences([3, 2])
    (batch,) = rows.pack("x", 8, pad_value=-1).batch(1)
    assert plain(batch) == {
        "id": [[0, 1]],
        "id_length": [2],
        "x": [[1000, 1001, 1002, 2000, 2001, -1, -1, -1]],
        "position_ids": [[0, 1, 2, 0, 1, 0, 1, 2]],
        "segment_ids": [[1, 1, 1, 2, 2, 0, 0, 0]],
        "cu_seqlens": [0, 3, 5, 8],
        "max_seqlen": 3,
    }
    assert batch["cu_seqlens"].dtype == np.int32 and type(batch["max_seqlen"]) is int


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
@pytest.mark.parametrize("seed", range(10))
def test_every_token_is_packed_once_and_labelled(strategy, seed):
    draw = random.Random(seed)
    length = draw.randint(1, 20)
    lists, rows = sequences([draw.randrange(25) for _ in range(40)], block_bytes=1500)
    packed = (rows.shuffle() if seed % 2 else rows).pack("x", length, strategy=strategy)
    loader, segments = gl.Loader(packed.batch(3)), []
    steps, batches = len(loader), plain(iter(loader))
    for batch in batches:
        sizes = []
        for row, labels in enumerate(batch["segment_ids"]):
            places = itertools.groupby(range(length), labels.__getitem__)
            for number, (label, group) in enumerate(places, 1):
                at = list(group)
                tokens = [batch["x"][row][i] for i in at]
                assert [batch["position_ids"][row][i] for i in at] == list(range(len(at)))
                assert label == number if tokens[0] else (label, set(tokens)) == (0, {0})
                if label:
                    assert batch["id"][row][label - 1] == tokens[0] // 1000 - 1
                    assert tokens == list(range(tokens[0], tokens[0] + len(at)))
                    segments.append(tokens)
                sizes.append(len(at))
        assert batch["cu_seqlens"] == list(itertools.accumulate(sizes, initial=0))
        assert batch["max_seqlen"] == max(sizes)
    assert steps == len(batches)
    assert sorted(flat(segments)) == flat(lists)
    if strategy == "best_fit":
        assert all(tokens in segments for tokens in lists if 0 < len(tokens) <= length)


def test_concat_keeps_the_order_and_pads_only_the_end():
    lists, rows = sequences([3, 6, 2])
    assert flat(column(rows.pack("x", 4, strategy="concat"), "x")) == [*flat(lists), 0]


def test_each_column_may_have_its_own_padding():
    rows = gl.from_rows([{"x": [1, 2], "labels": [3, 4]}])
    (row,) = plain(rows.pack(["x", "labels"], 3, pad_value={"labels": -100}))
    assert (row["x"], row["labels"]) == ([1, 2, 0], [3, 4, -100])


def test_after_a_shuffle_rows_do_not_come_longest_first():
    _, rows = sequences(list(range(1, 100)) * 3)
    longest = [max(row) for row in column(rows.shuffle().pack("x", 100), "position_ids")]
    assert abs(np.corrcoef(longest, range(len(longest)))[0, 1]) < 0.3


def test_best_fit_wastes_under_one_percent_of_wikitext(outside):
    path = outside / "data/wikitext2"
    loader = gl.Loader(gl.read_parquet(path, "tokens").shuffle().pack("tokens", 1024).batch(8))
    tokens = np.concatenate([batch["tokens"].ravel() for batch in loader])
    expected = pq.read_table(path)["tokens"].combine_chunks().flatten().to_numpy()
    np.testing.assert_array_equal(np.sort(tokens[tokens > 0]), np.sort(expected))
    assert loader.stats()["padding"] == pytest.approx((tokens == 0).mean())
    assert (tokens == 0).mean() < 0.01


@pytest.mark.parametrize("layout", [gl.Padded(-100), gl.Padded(mask="mask", width=8)])
def test_a_layout_that_would_miss_the_padding_of_a_pack_is_refused(layout):
    packed = gl.from_rows([{"x": [5, 6, 7]}]).pack("x", 6)
    with pytest.raises(ValueError, match=r"pad_value=.*segment_ids"):
        packed.batch(1, layouts={"x": layout})
