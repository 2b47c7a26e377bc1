import datetime
import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuload as gl
from tests.helpers import column, plain, write


def slide(items, size, shift=None, stride=1, drop_remainder=False):
    windows = [items[start::stride][:size] for start in range(0, len(items), shift or size)]
    return [window for window in windows if len(window) == size or not drop_remainder]


def numbers(n, block_bytes=256):
    return gl.from_frame({"x": np.arange(n)}, block_bytes=block_bytes)


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
def test_windows_are_those_of_tf_data(outside, block_bytes):
    for case in json.loads((outside / "golden/windows.json").read_text())["cases"]:
        arguments = dict(case["args"])
        rows = numbers(arguments.pop("n"), block_bytes)
        if "raises" in case:
            with pytest.raises(ValueError, match="at least 1"):
                rows.window(**arguments)
            continue
        for step in [arguments] if case["op"] == "window" else arguments.values():
            rows = rows.window(**step)
        assert column(rows, "x") == case["expected"], case["args"]


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry_over_any_files_equals_a_loop(tmp_path, seed):
    draw = random.Random(seed)
    keys = [f"s{key}" for key in range(draw.randint(1, 6)) for _ in range(draw.randint(1, 14))]
    times = list(itertools.accumulate(draw.choice([1, 1, 1, 1, 2, 5]) for _ in keys))
    path = write(
        tmp_path, {"key": keys, "t": times}, group_rows=draw.randint(1, 9), files=draw.randint(1, 3)
    )
    size, shift, stride = draw.randint(1, 5), draw.randint(1, 6), draw.randint(1, 3)
    horizon, drop, gap = draw.choice([0, 0, 2]), draw.random() < 0.5, draw.choice([None, 2])

    series = []
    for i, (key, time) in enumerate(zip(keys, times, strict=True)):
        if not i or key != keys[i - 1] or (gap and time - times[i - 1] > gap):
            series.append((key, []))
        series[-1][1].append(time)
    expected = [
        {"key": key, "t": window[:size]} | ({"t_future": window[size:]} if horizon else {})
        for key, run in series
        for window in slide(run, size + horizon, shift, stride, drop or bool(horizon))
    ]

    def windows():
        rows = gl.read_parquet(path, block_bytes=draw.choice([40, 300, 10_000]))
        options = {"horizon": horizon, "by": "key", "time": "t", "max_gap": gap}
        return rows.window(size, shift, stride, drop_remainder=drop, **options)

    assert plain(windows()) == expected
    assert sorted(plain(windows().shuffle(seed)), key=lambda row: row["t"]) == expected
    assert len(gl.Loader(windows().batch(1))) == len(expected)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("block_bytes", [5_000, 70_000, 256 << 20])
def test_weather_by_station_equals_a_loop(outside, block_bytes, shuffled):
    path, expected = outside / "data/nyc-weather", {}
    for station in "EWR", "JFK", "LGA":
        table = pq.read_table(path / f"station={station}")
        times, temps = table["time"].cast(pa.int64()).to_numpy(), table["temp"].to_numpy()
        for start in range(0, len(table) - 23, 7):
            expected[station, times[start]] = temps[start : start + 24]

    rows = gl.read_parquet(path, ["station", "time", "temp"], block_bytes=block_bytes)
    rows, found = rows.window(24, 7, by="station", drop_remainder=True), []
    for batch in gl.Loader((rows.shuffle() if shuffled else rows).batch(100)):
        for station, times, temps in zip(*batch.values(), strict=True):
            np.testing.assert_array_equal(temps, expected[station, times[0]])
            found.append((station, times[0]))
    assert sorted(found) == list(expected)
    assert (found == list(expected)) != shuffled


@pytest.mark.parametrize("group_rows", [1, 2, 5])
def test_no_window_runs_from_one_series_into_the_next(tmp_path, group_rows):
    path = write(tmp_path, {"id": list("AAABB"), "x": range(5)}, group_rows=group_rows)
    windows = gl.read_parquet(path, block_bytes=50).window(2, 1, by="id", drop_remainder=True)
    assert column(windows, "x") == [[0, 1], [1, 2], [3, 4]]


def test_the_last_window_that_fits_is_kept():
    assert column(numbers(3).window(2, 1, 2, drop_remainder=True), "x") == [[0, 2]]


def test_a_gap_in_time_may_be_a_timedelta():
    times = np.datetime64("2020-01-01T00", "ms") + np.array([0, 1, 2, 5, 6]) * 3_600_000
    rows = gl.from_frame({"time": times, "x": np.arange(5)})
    windows = rows.window(9, time="time", max_gap=datetime.timedelta(hours=1))
    assert column(windows, "x") == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_a_key_that_comes_back_suggests_sort(block_bytes):
    rows = gl.from_frame({"id": [1, 1, 2, 1], "x": [0, 1, 2, 3]}, block_bytes=block_bytes)
    with pytest.raises(gl.DataError, match=r"'id': 1.*row 3.*sort\('id'\)"):
        list(rows.window(2, by="id"))
    assert column(rows.sort("id").window(2, by="id"), "x") == [[0, 1], [3], [2]]


def test_time_must_ascend():
    with pytest.raises(gl.DataError, match="'t' falls from 5 to 4"):
        list(gl.from_frame({"t": [1, 5, 4]}).window(2, time="t"))


def test_window_after_shuffle_gives_the_right_order():
    with pytest.raises(ValueError, match=r"window\(...\).shuffle\(\)"):
        numbers(5).shuffle().window(2)


def test_every_column_gains_an_axis_whatever_it_holds():
    rows = [{"n": i, "v": np.full(2, i), "s": str(i), "l": [i] * i} for i in range(3)]
    windows = gl.from_rows(rows).window(2, 2)
    assert (
        str(windows.schema) == "{'n': int64[?], 'v': int64[?, 2], 's': string[?], 'l': int64[?, ?]}"
    )
    assert plain(windows.batch(2)) == [
        {
            "n": [[0, 1], [2, 0]],
            "n_length": [2, 1],
            "v": [[[0, 0], [1, 1]], [[2, 2], [0, 0]]],
            "v_length": [2, 1],
            "s": [["0", "1"], ["2"]],
            "l": [[[0, 0], [1, 0]], [[2, 2], [0, 0]]],
            "l_length": [2, 1],
            "l_length_1": [[0, 1], [2, 0]],
        }
    ]


def test_full_windows_are_tensors_without_lengths():
    (batch,) = numbers(100).window(30, drop_remainder=True).batch(4)
    assert plain(batch) == {"x": np.arange(90).reshape(3, 30).tolist()}


def test_nested_full_windows_are_blocks():
    windows = numbers(10).window(4, 2, drop_remainder=True).window(3, 1, drop_remainder=True)
    expected = [[[start + 2 * i + j for j in range(4)] for i in range(3)] for start in (0, 2)]
    assert plain(windows.batch(2)) == [{"x": expected}]


def test_windows_of_ragged_rows_stack_sparsely_to_the_largest_shape():
    rows = gl.from_rows([{"x": [7]}, {"x": [8, 9]}, {"x": []}, {"x": [5]}])
    first, second = plain(rows.window(2).batch(1, layouts={"x": gl.Sparse()}))
    assert first == {
        "x": [7, 8, 9],
        "x_indices": [[0, 0, 0], [0, 1, 0], [0, 1, 1]],
        "x_shape": [1, 2, 2],
    }
    assert second == {"x": [5], "x_indices": [[0, 1, 0]], "x_shape": [1, 2, 1]}


def test_windows_of_unequal_rows_are_not_dense():
    windows = gl.from_rows([{"x": [7]}, {"x": [8, 9]}]).window(2)
    with pytest.raises(gl.DataError, match=r"'x'.*\(2, 1\).*position 0.*\(2, 2\)"):
        list(windows.batch(1, layouts={"x": gl.Dense()}))


def test_an_error_in_a_row_that_no_window_holds_is_ignored():
    def check(row):
        if row["x"] < 0:
            raise ZeroDivisionError("bad")
        return row

    rows = gl.from_frame({"x": [1, -1, 2, -1, 3]}).map_rows(check)
    assert column(rows.window(2, 2, 2, drop_remainder=True), "x") == [[1, 2], [2, 3]]
    with pytest.raises(ZeroDivisionError, match="bad"):
        list(rows.window(2))


@pytest.mark.parametrize("seed", range(10))
def test_windows_along_lists_repeat_the_other_columns(seed):
    draw = random.Random(seed)
    lists = [[draw.randrange(99) for _ in range(draw.randrange(12))] for _ in range(20)]
    geometry, drop = [draw.randint(1, 4) for _ in range(3)], bool(seed % 2)
    rows = gl.from_frame({"id": list(range(20)), "x": lists}, block_bytes=500)
    assert plain(rows.window(*geometry, drop_remainder=drop, along="x")) == [
        {"id": i, "x": window} for i, x in enumerate(lists) for window in slide(x, *geometry, drop)
    ]


def test_a_horizon_along_a_list_gives_next_token_targets():
    windows = gl.from_rows([{"x": [1, 2, 3, 4, 5]}]).window(2, horizon=1, along="x")
    assert plain(windows) == [{"x": [1, 2], "x_future": [3]}, {"x": [3, 4], "x_future": [5]}]


def test_along_may_be_an_iterator_as_by_may():
    windows = gl.from_rows([{"x": [1, 2, 3]}]).window(2, along=iter(["x"]))
    assert column(windows, "x") == [[1, 2], [3]]


def test_the_end_is_reported_again():
    windows = iter(numbers(7).window(10, 4))
    assert column(windows, "x") == [[0, 1, 2, 3, 4, 5, 6], [4, 5, 6]]
    assert next(windows, None) is next(windows, None) is None


def test_windows_run_on_through_an_endless_repeat():
    windows = numbers(3).repeat().window(2, drop_remainder=True).take(4)
    assert column(windows, "x") == [[0, 1], [2, 0], [1, 2], [0, 1]]


def test_falling_time_names_its_series():
    rows = gl.from_frame({"store": ["a", "b", "b"], "t": [5, 2, 1]})
    with pytest.raises(gl.DataError, match=r"in the series \{'store': 'b'\}; use sort"):
        list(rows.window(2, by="store", time="t"))
