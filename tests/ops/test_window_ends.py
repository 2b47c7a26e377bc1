"""Windows that depend on where a series ends: ``size=None``, ``anchor``, ``min_size``, ``keep``."""

import itertools
import random
import sys

import numpy as np
import pytest

import gpuload as gl
from tests.helpers import column, flat, plain, write
from tests.ops.window_loop import any_arguments, rows_of, windows_of

USERS = {"key": [0, 0, 0, 0, 1, 2, 2], "t": [1, 2, 3, 4, 5, 6, 7]}
NEXT_ITEM = {"size": 3, "shift": 1, "horizon": 1, "by": "key", "anchor": "end", "min_size": 1}


@pytest.mark.parametrize("seed", range(80))
def test_any_arguments_over_any_files_equal_a_loop(tmp_path, seed):
    draw = random.Random(seed)
    keys = [key for key in range(draw.randint(1, 5)) for _ in range(draw.randint(1, 18))]
    times = list(itertools.accumulate(draw.choice([1] * 9 + [5]) for _ in keys))
    path = write(tmp_path, {"key": keys, "t": times}, group_rows=draw.randint(2, 9), files=2)
    arguments, gap = any_arguments(draw), draw.choice([None, 2])
    filtered, block_bytes = draw.random() < 0.3, draw.choice([40, 300, 10_000])
    kept = [{"key": k, "t": t} for k, t in zip(keys, times, strict=True)]
    expected = rows_of([r for r in kept if not filtered or r["t"] % 16 < 9], gap, **arguments)

    def windows():
        rows = gl.read_parquet(path, block_bytes=block_bytes)
        rows = rows.filter(lambda frame: frame["t"] % 16 < 9) if filtered else rows
        return rows.window(by="key", time="t", max_gap=gap, **arguments)

    assert plain(windows()) == expected
    assert sorted(plain(windows().shuffle(seed)), key=str) == sorted(expected, key=str)
    assert len(gl.Loader(windows().batch(1))) == len(expected)


@pytest.mark.parametrize("seed", range(20))
def test_rows_without_a_key_are_one_series(seed):
    draw = random.Random(seed)
    items, arguments = list(range(draw.randint(3, 25))), any_arguments(draw)
    rows = gl.from_frame({"x": items}, block_bytes=500)
    rows = gl.from_rows(lambda: ({"x": x} for x in items)) if seed % 2 else rows
    expected = [past for past, _ in windows_of(items, **arguments)]
    assert column(rows.window(**arguments), "x") == expected


@pytest.mark.parametrize("seed", range(40))
def test_any_arguments_along_lists_equal_a_loop(seed):
    draw = random.Random(seed)
    lists = [[draw.randrange(99) for _ in range(draw.randrange(20))] for _ in range(12)]
    arguments = any_arguments(draw, whole_series=False)
    rows = gl.from_frame({"id": list(range(12)), "x": lists})
    if seed % 4 == 0:  # Lists whose items do not lie next to each other.
        rows = rows.window(99, 99, 2, along="x")
        lists = [items[::2] for items in lists]
    assert plain(rows.window(along="x", **arguments)) == [
        {"id": i, "x": past} | ({"x_future": future} if future else {})
        for i, items in enumerate(lists)
        for past, future in windows_of(items, **arguments)
    ]


def test_next_item_batches_are_padded_on_the_left():
    layouts = {"t": gl.Padded(side="left", mask="mask")}
    (batch,) = plain(gl.from_frame(USERS).window(**NEXT_ITEM).batch(9, layouts=layouts))
    assert batch["t"] == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 6]]
    assert batch["mask"] == [[bool(item) for item in row] for row in batch["t"]]
    assert (batch["t_future"], batch["key"]) == ([[2], [3], [4], [7]], [0, 0, 0, 2])


def test_keep_holds_out_the_last_item():
    last, rest = (
        flat(column(gl.from_frame(USERS).window(**NEXT_ITEM, keep=keep), "t_future"))
        for keep in (slice(-1, None), slice(None, -1))
    )
    assert (last, rest) == ([4, 7], [2, 3])


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        (NEXT_ITEM, "'t': int64[?], 't_future': int64[1]"),
        ({"size": 3, "min_size": 3}, "'t': int64[3]"),
        ({"size": 3, "min_size": 2, "drop_remainder": True}, "'t': int64[?]"),
        ({"size": 1}, "'t': int64[?]"),
        ({"size": None, "min_size": 2}, "'t': int64[?]"),
    ],
)
def test_only_full_windows_are_tensors(arguments, fields):
    windows = gl.from_frame(USERS).window(**arguments | {"by": "key"})
    assert str(windows.schema) == f"{{'key': int64, {fields}}}"


@pytest.mark.parametrize(
    "change", [{"min_size": 2}, {"min_size": 3}, {"keep": slice(1, None)}, {"keep": slice(1)}]
)
def test_a_state_knows_the_new_arguments(change):
    first, second = (
        gl.Loader(gl.from_frame(USERS).window(**arguments).batch(1))
        for arguments in (NEXT_ITEM, NEXT_ITEM | change)
    )
    with pytest.raises(gl.StateError):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize("huge", [2**31, sys.maxsize, 10**30])
@pytest.mark.parametrize("anchor", ["start", "end"])
def test_huge_arguments_give_the_result(huge, anchor):
    rows = [dict(zip(USERS, values, strict=True)) for values in zip(*USERS.values(), strict=True)]
    for arguments in (
        {"size": huge},
        {"size": huge, "shift": 1, "stride": 2},
        {"size": 2, "shift": huge},
        {"size": huge, "shift": 1, "stride": huge},
        {"size": 2, "shift": 1, "keep": slice(-huge, huge, huge)},
    ):
        windows = gl.from_rows(rows).window(by="key", anchor=anchor, **arguments)
        expected = rows_of(rows, anchor=anchor, **arguments)
        assert plain(windows) == expected
        assert [t for (t,) in column(windows.batch(1), "t")] == column(expected, "t")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"size": None, "shift": 1}, ValueError, "without shift"),
        ({"size": None, "stride": 2}, ValueError, "stride"),
        ({"size": None, "horizon": 1}, ValueError, "horizon"),
        ({"size": None, "along": "t"}, ValueError, "without along"),
        ({"anchor": "left"}, ValueError, "anchor must be one of"),
        ({"min_size": 0}, ValueError, "at least 1"),
        ({"min_size": 4}, ValueError, "at most the size"),
        ({"min_size": 1.5}, TypeError, "min_size"),
        ({"min_size": 2, "horizon": 1}, ValueError, "anchor='end'"),
        ({"keep": -1}, TypeError, "slice"),
        ({"keep": slice(0.5, None)}, TypeError, "start of keep"),
        ({"keep": slice(None, None, -1)}, ValueError, "step of keep"),
        ({"keep": slice(None, None, 0)}, ValueError, "step of keep"),
        ({"size": 10**30, "drop_remainder": True}, ValueError, "none is that long"),
        ({"horizon": sys.maxsize}, ValueError, "none is that long"),
    ],
)
def test_bad_arguments_fail_at_the_call(arguments, error, message):
    with pytest.raises(error, match=message):
        gl.from_frame(USERS).window(**{"size": 3} | arguments)


@pytest.mark.parametrize(
    "arguments", [{"size": None}, {"size": 10**30}, {"anchor": "end"}, {"keep": slice(2)}]
)
def test_an_endless_series_has_no_end(arguments):
    with pytest.raises(ValueError, match=r"window\(...\).repeat\(\)"):
        gl.from_frame({"x": np.arange(3)}).repeat().window(**{"size": 2} | arguments)
