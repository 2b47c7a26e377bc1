import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuload as gl
from tests.helpers import column, flat, plain


def of_lengths(lengths, **options):
    lists = pa.array([[i + 1] * n for i, n in enumerate(lengths)], pa.list_(pa.int64()))
    return gl.from_frame({"id": np.arange(len(lists)), "x": lists}, **options)


def test_batches_are_those_of_tf_data(outside):
    for case in json.loads((outside / "golden/buckets.json").read_text())["cases"]:
        given = case["args"]

        def run(given=given):
            return list(
                of_lengths(given["lengths"]).bucket(
                    "x",
                    boundaries=[bound - 1 for bound in given["bucket_boundaries"]],
                    batch_size=given["bucket_batch_sizes"],
                    pad_to_boundary=given.get("pad_to_bucket_boundary", False),
                    drop_remainder=given.get("drop_remainder", False),
                )
            )

        if "raises" in case:
            with pytest.raises(gl.DataError if case["raises"] == "InternalError" else ValueError):
                run()
            continue
        found = sorted((batch["id"].tolist(), batch["x"].shape[1]) for batch in run())
        assert found == sorted((each["rows"], each["width"]) for each in case["expected"]), given


def test_wikitext_reaches_torch_whole_within_budget_and_barely_padded(outside):
    path = outside / "data/wikitext2"
    expected = pq.read_table(path).sort_by("id")["tokens"].to_pylist()
    batches = gl.read_parquet(path, ["id", "tokens"]).shuffle().bucket("tokens", max_tokens=4096)
    found, cells = [], 0
    for batch in gl.Loader(batches, "torch"):
        assert batch["tokens"].numel() <= 4096
        cells += batch["tokens"].numel()
        found += [(i, row[:n]) for i, row, n in zip(*plain(batch).values(), strict=True)]
    assert sorted(found) == list(enumerate(expected))
    assert 1 - sum(map(len, expected)) / cells < 0.03


@pytest.mark.parametrize("seed", range(40))
def test_any_options_keep_every_row_and_every_limit(seed):
    draw = random.Random(seed)
    lengths = [draw.randrange(30) for _ in range(draw.randint(1, 120))]
    boundaries = draw.choice([None, 3, [4, 11, 29]])
    options = {
        "max_tokens": draw.randint(32, 150),
        "batch_size": draw.choice([None, 4, 9]),
        "boundaries": boundaries,
        "pad_to_boundary": bool(boundaries) and draw.random() < 0.5,
        "batch_multiple": draw.choice([1, 2]),
        "layouts": {"x": gl.Padded(multiple=draw.choice([1, 8]))},
    }
    rows = of_lengths(lengths, block_bytes=draw.choice([1500, 1 << 20])).shuffle(seed)
    loader = gl.Loader(rows.bucket("x", **options))
    steps, batches = len(loader), list(iter(loader))
    assert steps == len(batches)
    assert sorted(flat(column(batches, "id"))) == list(range(len(lengths)))
    for batch in batches:
        count, width = batch["x"].shape
        assert count * width <= options["max_tokens"] and count <= (options["batch_size"] or count)
        expected = [[i + 1] * lengths[i] + [0] * (width - lengths[i]) for i in batch["id"]]
        assert batch["x"].tolist() == expected


def test_a_row_above_the_budget_names_the_remedies():
    rows = of_lengths([1, 1, 2, 4, 9])
    with pytest.raises(gl.DataError, match=r"9 wide.*max_tokens=4.*truncate=True.*along"):
        list(rows.bucket("x", max_tokens=4))
    cut = rows.window(4, along="x").bucket("x", max_tokens=4)
    assert [batch["x"].shape for batch in cut] == [(3, 1), (1, 2), (1, 4), (1, 4), (1, 4)]
    truncated = rows.bucket("x", max_tokens=4, layouts={"x": gl.Padded(width=4, truncate=True)})
    assert column(truncated, "x_length") == [[1], [1], [2], [4], [4]]


@pytest.mark.parametrize("boundaries", [None, [10]])
def test_length_is_unrelated_to_the_place_in_the_epoch(boundaries):
    rows = of_lengths([2] * 90 + [50] * 10).shuffle()
    loader = gl.Loader(rows.bucket("x", batch_size=4, boundaries=boundaries))
    long, partial = [], []
    for _ in range(60):
        shapes = [batch["x"].shape for batch in loader]
        long += [i / len(shapes) for i, shape in enumerate(shapes) if shape[1] == 50]
        partial += [i / len(shapes) for i, shape in enumerate(shapes) if shape[0] < 4]
    assert 0.4 < np.mean(long) < 0.6
    assert not boundaries or 0.35 < np.mean(partial) < 0.65


@pytest.mark.parametrize("seed", range(8))
def test_a_number_of_boundaries_pads_as_little_as_any_choice(seed):
    lengths = random.Random(seed).choices(range(1, 15), k=40)

    def cells(bounds):
        return sum(min(bound for bound in bounds if bound >= n) for n in lengths)

    least = min(cells((*some, max(lengths))) for some in itertools.combinations(range(1, 15), 2))
    rows = of_lengths(lengths, block_bytes=900)
    batches = list(rows.bucket("x", batch_size=5, boundaries=3, pad_to_boundary=True))
    assert sum(batch["x"].size for batch in batches) == least
    assert len({batch["x"].shape[1] for batch in batches}) == 3


def test_a_remainder_is_the_last_to_arrive_and_not_the_longest():
    batches = of_lengths([9, 1, 8, 2, 3]).bucket("x", batch_size=2, drop_remainder=True)
    assert column(batches, "id") == [[1, 3], [2, 0]]


def test_the_longest_of_several_columns_counts():
    rows = gl.from_frame({"id": [0, 1, 2], "a": [[1], [1] * 5, [1]], "b": [[1] * 6, [1], [1]]})
    assert column(rows.bucket(["a", "b"], max_tokens=10), "id") == [[2, 1], [0]]


def test_an_integer_column_gives_the_lengths():
    rows = gl.from_frame({"n": [5, 1, 4, 2], "s": list("abcd")})
    assert column(rows.bucket("n", max_tokens=5), "s") == [["b", "d"], ["c"], ["a"]]


def test_batch_sizes_are_rounded_down_to_a_multiple():
    batches = of_lengths([3] * 11).bucket("x", max_tokens=21, batch_multiple=4)
    assert [len(batch["id"]) for batch in batches] == [4, 7]


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "batch_size, max_tokens or both"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
        ({"batch_size": 2, "boundaries": [4, 2]}, "must ascend"),
        ({"batch_size": [2, 2], "boundaries": [2, 4]}, "3 buckets"),
        ({"batch_size": 2, "pad_to_boundary": True}, "needs boundaries"),
    ],
)
def test_bad_options_are_refused_at_the_call(options, message):
    with pytest.raises(ValueError, match=message):
        of_lengths([1]).bucket("x", **options)


@pytest.mark.parametrize(("by", "shape"), [("n", (2, 32)), ("y", (21, 32))])
def test_a_function_does_not_change_which_widths_the_budget_counts(by, shape):
    rows = gl.from_rows([{"x": [1] * 3, "y": [1] * 3, "n": 3}] * 32)
    for source in rows, rows.map_rows(dict):
        batches = source.bucket(by, max_tokens=64, layouts={"x": gl.Padded(multiple=32)})
        assert next(iter(batches))["x"].shape == shape
        assert len(gl.Loader(batches)) == -(-32 // shape[0])
