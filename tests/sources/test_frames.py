"""``from_frame``."""

import datetime
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import column, plain
from tests.sources.random_tables import random_table
from tests.sources.reference import check


@pytest.mark.parametrize("seed", range(100))
def test_random_tables_sliced_and_in_chunks(seed):
    rng = random.Random(seed)
    whole = random_table(rng, 30)
    starts = [rng.randrange(30) for _ in range(rng.randint(1, 3))]
    table = pa.concat_tables([whole.slice(start, rng.randrange(20)) for start in starts])
    check(gl.from_frame(table, block_bytes=rng.choice([500, 1 << 28])), table, rng.randint(1, 9))


@pytest.mark.parametrize(
    "array",
    [
        pa.RunEndEncodedArray.from_arrays([2, 3, 5], ["a", None, "b"]),
        pa.ListViewArray.from_arrays([2, 0, 0, 1], [1, 3, 0, 2], [1, 2, 3]),
        pa.DictionaryArray.from_arrays([1, 1, None, 0], pa.array([None, "a"], pa.string_view())),
        pa.DictionaryArray.from_arrays([0, 1, 0], pa.array([[1, 2], []])),
        pa.ListArray.from_arrays(
            [0, 1, 3, 4], [1, None, 3, 4], mask=pa.array([False, True, False])
        ),
        pa.array([0, 86_400_000, None], pa.date64()),
        pa.array([1, 2, None], pa.time32("s")),
        pa.array([[], []], pa.list_(pa.int8(), 0)),
    ],
    ids=lambda array: str(array.type),
)
def test_layouts_that_parquet_does_not_have(array):
    table = pa.table({"x": array})[1:]
    check(gl.from_frame(table), table)


def test_a_union_is_refused_at_once():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with pytest.raises(gl.DataError, match=r"'x'.*union.*leave it out"):
        gl.from_frame(pa.table({"x": union}))


INSTANT = pd.Timestamp(1, tz="UTC")


@pytest.mark.parametrize(
    ("values", "field", "rows"),
    [
        (pd.array([2**53 + 1, None]), "int64", [2**53 + 1, None]),
        (pd.Series([2**53 + 1, np.nan], dtype=object), "int64", [2**53 + 1, None]),
        (pd.Series([2**64 - 1, pd.NA], dtype=object), "uint64", [2**64 - 1, None]),
        (pd.Series(["a", np.nan], dtype=object), "string", ["a", None]),
        (pd.Series([INSTANT, pd.NaT], dtype=object), "timestamp[ns, tz=UTC]", [INSTANT, None]),
        ([1.5, np.nan], "float64", [1.5, None]),
        (pd.Categorical([7, None]), "int64", [7, None]),
        (pd.arrays.SparseArray([0, 1]), "int64", [0, 1]),
        (pd.array([[1], None], pd.ArrowDtype(pa.list_(pa.int8()))), "int8[?]", [[1], None]),
        ([np.ones(1, "f4"), np.ones(1, "f4")], "float32[?]", [[1], [1]]),
        ([np.ones((1, 2), "u1"), np.zeros((1, 2), "u1")], "uint8[1, 2]", [[[1, 1]], [[0, 0]]]),
        ([None, None], "null", [None, None]),
    ],
)
def test_pandas_columns(values, field, rows):
    dataset = gl.from_frame(pd.DataFrame({"x": values}))
    assert (repr(dataset.schema["x"]), column(dataset, "x")) == (field, rows)


def test_a_named_index_is_a_column_and_labels_become_names():
    frame = pd.DataFrame({0: [1, 2], 1: [3, 4]}, index=[8, 9])
    assert list(gl.from_frame(frame).schema) == ["0", "1"]
    assert plain(list(gl.from_frame(frame.rename_axis("id"))))[1] == {"id": 9, "0": 2, "1": 4}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({1: [1], "1": [2]}, "two columns named '1'"),
        ({"x": [1, "a"]}, "'x'.*one kind"),
        ({"x": [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 5)]}, "date and datetime"),
    ],
)
def test_pandas_columns_that_would_lose_values(columns, message):
    with pytest.raises(gl.DataError, match=message):
        gl.from_frame(pd.DataFrame(columns))


def test_polars_types_that_arrow_lacks():
    pl = pytest.importorskip("polars")
    for series in pl.Series([object()]), pl.Series([[1]], dtype=pl.List(pl.Int128)):
        with pytest.raises(gl.DataError, match="'x' is a Polars"):
            gl.from_frame(pl.DataFrame({"x": series}))
    named_so = pl.DataFrame({"x": pl.Series(["an Object"], dtype=pl.Enum(["an Object"]))})
    assert column(gl.from_frame(named_so), "x") == ["an Object"]


@pytest.mark.parametrize(
    ("array", "field", "rows"),
    [
        (np.arange(4, dtype=">i2").reshape(2, 2).T, "int16[2]", [[0, 2], [1, 3]]),
        (np.ma.array(np.array([1, 2], "i1"), mask=[0, 1]), "int8", [1, None]),
        (np.array([["a", "bc"]]), "string[2]", [["a", "bc"]]),
        (np.array(["2020-02"], "M8[M]"), "date32[day]", [datetime.date(2020, 2, 1)]),
        (np.array([2, "NaT"], "m8[h]"), "duration[s]", [datetime.timedelta(hours=2), None]),
        ([[1], [2, 3]], "int64[?]", [[1], [2, 3]]),
        (pd.Series(["a"]), "string", ["a"]),
    ],
)
def test_a_dict_of_arrays(array, field, rows):
    dataset = gl.from_frame({"x": array})
    assert (repr(dataset.schema["x"]), column(dataset, "x")) == (field, rows)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ({"a": [1], "b": [1, 2]}, ValueError),
        ({"a": "text"}, TypeError),
        ({"a": np.array([1j])}, gl.DataError),
        ([1, 2], TypeError),
        (pd.Series([1]), TypeError),
    ],
)
def test_what_is_no_frame(data, error):
    with pytest.raises(error):
        gl.from_frame(data)
