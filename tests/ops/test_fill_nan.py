import math
import random
import re

import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import plain


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_nan_and_null_are_replaced_at_any_depth(dtype):
    draw = random.Random(dtype)

    def values(n):
        return draw.choices([None, math.nan, math.inf, -0.5, 3.0], k=n)

    def filled(value):
        if isinstance(value, list):
            return list(map(filled, value))
        return 7.0 if value is None or math.isnan(value) else value

    table = pa.table(
        {
            "flat": values(30),
            "pair": pa.array([values(2) for _ in range(30)], pa.list_(pa.float64(), 2)),
            "deep": [[values(draw.randrange(4)), values(1)] for _ in range(30)],
        }
    )
    every = re.compile(".*")
    rows = gl.from_frame(table, block_bytes=900).cast({every: dtype}).fill_nan({every: 7})
    expected = [{name: filled(value) for name, value in row.items()} for row in table.to_pylist()]
    assert plain(rows.cast({every: "float64"})) == expected


def test_integers_are_left_alone_and_only_nulls_become_floats():
    rows = gl.from_rows([{"n": 1, "empty": None}, {"n": None, "empty": None}])
    assert plain(rows.fill_nan(n=0.5, empty=2)) == [{"n": 1, "empty": 2}, {"n": None, "empty": 2}]


def test_the_later_key_wins_and_a_parent_stands_for_its_fields():
    rows = gl.from_rows([{"s": {"a": math.nan, "b": math.nan}, "c": math.nan}])
    filled = rows.fill_nan({re.compile(".*"): 1, "s": 2, "s.b": 3})
    assert plain(filled) == [{"s.a": 2, "s.b": 3, "c": 1}]


def test_the_order_of_keys_is_part_of_a_state():
    rows, every = gl.from_frame({"x": [math.nan]}), re.compile(".*")
    state = gl.Loader(rows.fill_nan({every: 1, "x": 2}).batch(1)).state_dict()
    with pytest.raises(gl.StateError):
        gl.Loader(rows.fill_nan({"x": 2, every: 1}).batch(1)).load_state_dict(state)


def test_a_group_of_stack_matches_patterns_in_the_schemas_order():
    rows = gl.from_frame({"d2": [2.0], "id": [0], "d1": [1.0], "e": [3.0]})
    assert plain(rows.stack(x=["e", re.compile(r"d\d")])) == [{"id": 0, "x": [3, 2, 1]}]
    with pytest.raises(ValueError, match="no column"):
        rows.stack(x=["e", re.compile("f.")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"s": 0}, "use fill_null"), ({"x": "a"}, "does not fit"), ({re.compile("y"): 0}, "no col")],
)
def test_bad_arguments_fail_at_the_call(settings, message):
    with pytest.raises(ValueError, match=message):
        gl.from_frame({"x": [1.0], "s": ["a"]}).fill_nan(settings)
