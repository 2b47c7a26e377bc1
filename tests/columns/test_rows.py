"""``from_rows``, and rows that make the trip to Python and back."""

import dataclasses
import datetime
import decimal
import itertools
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import column, plain
from tests.sources.random_tables import random_table
from tests.sources.reference import check_rows, columns_of

DAY, NOON = datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)


def one_column(values):
    return gl.from_rows([{"x": value} for value in values])


@pytest.mark.parametrize(
    ("values", "field", "rows"),
    [
        ([1, 2.5], "float64", [1, 2.5]),
        ([2**53 + 1, None, pd.NA], "int64", [2**53 + 1, None, None]),
        ([2**64 - 1, 0], "uint64", [2**64 - 1, 0]),
        ([np.float16(1), None], "float16", [1, None]),
        ([np.array(1, "i2"), None], "int16", [1, None]),
        ([decimal.Decimal("1.5"), 2], "decimal128(2, 1)", [1.5, 2]),
        ([np.datetime64("2020-01-01"), None], "date32[day]", [DAY, None]),
        ([np.datetime64("2020-01-01T12")], "timestamp[s]", [NOON]),
        ([pd.Timestamp(1), pd.NaT], "timestamp[ns]", [pd.Timestamp(1), None]),
        ([pd.Timedelta(1)], "duration[ns]", [pd.Timedelta(1)]),
        ([[1], (2,), range(1)], "int64[?]", [[1], [2], [0]]),
        ([[["a"], []], None], "string[?, ?]", [[["a"], []], None]),
        ([np.ones(2, "u1"), None], "uint8[2]", [[1, 1], [None, None]]),
        ([np.ones(1, "i1"), np.array([])], "int8[?]", [[1], []]),
        ([np.ones((1, 2), "f4"), np.ones((0, 2), "f4")], "float32[?, 2]", [[[1, 1]], []]),
        ([np.ones((1, 1)), np.ones((1, 2))], "float64[?, ?]", [[[1]], [[1, 1]]]),
        ([np.ma.array([1, 2], mask=[0, 1])], "int64[2]", [[1, None]]),
    ],
)
def test_types_are_inferred(values, field, rows):
    dataset = one_column(values)
    assert (repr(dataset.schema["x"]), column(dataset, "x")) == (field, rows)


@pytest.mark.parametrize(
    "values",
    [
        [2**53 + 1, 0.5],
        [2**63, -1],
        ["a", b"a"],
        [DAY, NOON],
        [NOON, 5],
        [NOON, NOON.replace(tzinfo=datetime.UTC)],
        [[1], 2],
        [["a"], "a"],
        [[1], {2: 3}],
        [{"a": 1}, 3],
        [np.array([1]), np.array(["a"])],
        [np.array([2**53 + 1]), np.array([0.5])],
        [object()],
    ],
)
def test_values_that_no_one_type_holds(values):
    with pytest.raises(gl.DataError, match="'x' must hold values of one kind"):
        one_column(values)


@dataclasses.dataclass
class Point:
    x: int
    tags: list


def test_dataclasses_and_nested_records():
    rows = [{"at": Point(1, [{"k": "a"}])}, {"at": None}, {"at": {"x": 2, "tags": []}}]
    assert plain(list(gl.from_rows(rows))) == [
        {"at.x": 1, "at.tags.k": ["a"]},
        {"at.x": None, "at.tags.k": None},
        {"at.x": 2, "at.tags.k": []},
    ]
    assert plain(list(gl.from_rows([Point(1, [2])]))) == [{"x": 1, "tags": [2]}]


def test_rows_with_other_keys():
    with pytest.raises(gl.DataError, match="same keys"):
        gl.from_rows([{"a": 1}, {"b": 1}])


@pytest.mark.parametrize("given", [iter([{"a": 1}]), {"a": [1]}, pd.DataFrame({"a": [1]}), [1], 1])
def test_what_is_no_sequence_of_rows(given):
    with pytest.raises(TypeError):
        gl.from_rows(given)


def test_a_function_gives_new_rows_in_each_pass_and_their_types_widen():
    values = [None] * 1500 + [1] * 1500 + [0.5]
    rows = gl.from_rows(lambda: ({"x": value} for value in values))
    assert column(rows, "x") == column(rows, "x") == values


@pytest.mark.parametrize("seed", range(60))
def test_rows_survive_a_function_that_returns_them(seed):
    table = random_table(random.Random(seed), 12)
    check_rows(gl.from_frame(table).map_rows(dict), columns_of(table))


def test_a_functions_times_keep_their_unit_or_are_refused():
    rows = gl.from_frame({"t": pa.array([1], pa.timestamp("s"))})
    later = rows.map_rows(lambda row: {"t": row["t"] + datetime.timedelta(seconds=1)})
    assert column(later.batch(1), "t") == [[2]]
    with pytest.raises(gl.DataError, match="lose data"):
        list(rows.map_rows(lambda row: {"t": row["t"] + datetime.timedelta(milliseconds=1)}))


def test_a_block_of_narrow_generated_rows_is_short():
    numbers = itertools.count()
    rows = gl.from_rows(lambda: ({"x": x} for x in numbers))
    assert next(iter(rows.batch(2)))["x"].tolist() == [0, 1]
    assert next(numbers) <= 2 * 65_536
