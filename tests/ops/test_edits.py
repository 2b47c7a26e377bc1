import re

import numpy as np
import pytest

import gpuload as gl
from tests.helpers import plain

ROWS = gl.from_rows([{"a": 1, "b": 2, "tokens": [3, None]}, {"a": 4, "b": None, "tokens": [300]}])


def test_select_takes_names_and_patterns_in_order():
    assert list(ROWS.select("tokens", re.compile("[ab]")).schema) == ["tokens", "a", "b"]


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: rows.select("token"),
        lambda rows: rows.rename(x="token"),
        lambda rows: rows.cast(token="int8"),
        lambda rows: rows.fill_null(token=0),
        lambda rows: rows.stack(x=["token"]),
        lambda rows: rows.sort("token"),
        lambda rows: rows.window(2, by="token"),
        lambda rows: rows.window(2, along="token"),
        lambda rows: rows.pack("token", 8),
        lambda rows: rows.bucket("token", batch_size=2),
        lambda rows: rows.batch(2, layouts={"token": gl.Ragged()}),
    ],
)
def test_an_unknown_column_gets_the_nearest_name(call):
    with pytest.raises(ValueError, match="did you mean 'tokens'"):
        call(ROWS)
    after_a_function = call(ROWS.map(lambda frame: frame))
    with pytest.raises(ValueError, match="did you mean 'tokens'"):
        list(after_a_function)


def test_rename_can_swap_and_cannot_clash():
    assert plain(ROWS.rename(a="b", b="a").select("a")) == [{"a": 2}, {"a": None}]
    with pytest.raises(ValueError, match="second column 'a'"):
        ROWS.rename(a="b")


def test_fill_null_and_cast_reach_the_elements_of_lists():
    (batch,) = ROWS.fill_null(b=-1, tokens=9).cast(tokens="int16").batch(2)
    assert plain(batch) == {
        "a": [1, 4],
        "b": [2, -1],
        "tokens": [[3, 9], [300, 0]],
        "tokens_length": [2, 1],
    }
    assert batch["tokens"].dtype == np.int16


def test_a_cast_that_overflows_is_an_error_only_for_rows_that_remain():
    with pytest.raises(gl.DataError, match="'tokens' holds 300"):
        list(ROWS.cast(tokens="int8"))
    assert plain(ROWS.take(1).cast(tokens="int8").select("tokens")) == [{"tokens": [3, None]}]


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("count", [1, 3, 4, 9])
def test_stack_equals_numpys(dtype, count):
    values = np.random.default_rng(0).integers(0, 99, (203, count)).astype(dtype)
    columns = {f"c{i}": values[:, i] for i in range(count)}
    (batch,) = gl.from_frame(columns).stack(x=list(columns)).batch(999)
    np.testing.assert_array_equal(batch["x"], values, strict=True)


def test_stacking_before_or_after_a_window_is_the_same():
    rows = gl.from_frame({"a": np.arange(4), "b": -np.arange(4)})
    expected = [{"x": [[0, 0], [1, -1], [2, -2]]}, {"x": [[2, -2], [3, -3]]}]
    assert plain(rows.stack(x=["a", "b"]).window(3, 2)) == expected
    assert plain(rows.window(3, 2).stack(x=["a", "b"])) == expected


def test_stack_needs_one_dtype():
    with pytest.raises(ValueError, match="cast them first"):
        ROWS.cast(a="int8").stack(x=["a", "b"])
