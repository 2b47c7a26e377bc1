"""``filters`` keep on a GPU the rows that a plain loop keeps."""

import datetime
import math
import operator
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import write

TINY = float(np.float32(1e-42))
DAY = datetime.date(2024, 1, 1)
VALUES = {
    pa.int8(): [-128, -1, 0, 127],
    pa.uint64(): [0, 2**63, 2**64 - 2, 2**64 - 1],
    pa.float16(): [-0.0, 2.0**-24, 1.5, math.inf],
    pa.float32(): [-TINY, 0.0, TINY, 2 * TINY],
    pa.float64(): [-0.0, 0.0, 0.1, -math.inf],
    pa.bool_(): [False, True],
    pa.date32(): [DAY + datetime.timedelta(days) for days in (-20_000, 0, 1)],
    pa.duration("us"): [datetime.timedelta(microseconds=n) for n in (-1, 0, 2**54 + 1)],
    pa.string(): ["", "a", "é"],
    pa.decimal128(9, 2): [Decimal("-0.01"), Decimal("0.00"), Decimal("7.50")],
}
OPS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda x, values: x in values,
    "not in": lambda x, values: x not in values,
}


def _kept(folder, filters, reader):
    batches = gl.read_parquet(folder, "id", filters=filters).batch(99)
    with gl.Loader(batches, device="cuda", reader=reader, prefetch=0) as loader:
        return [id for batch in loader for id in batch["id"].tolist()]


@pytest.mark.parametrize("type", VALUES, ids=str)
def test_each_test_of_each_type(tmp_path, reader, type):
    choose, values = random.Random(0), VALUES[type]
    column = [*values, None, *values]
    wide = pa.float32() if type == pa.float16() else type
    write(tmp_path, {"id": range(len(column)), "x": pa.array(column, wide).cast(type)})
    for op, passes in OPS.items():
        value = choose.sample(values, 2) if op.endswith("in") else choose.choice(values)
        expected = [
            id for id, x in enumerate(column) if (op == "not in" if x is None else passes(x, value))
        ]
        assert _kept(tmp_path, [("x", op, value)], reader) == expected, (op, value)


def test_nan_in_a_set_and_a_hive_key_in_another_clause(tmp_path, reader):
    for first, key in (0, "a"), (3, "b"):
        write(tmp_path / f"key={key}", {"id": range(first, first + 3), "x": [1, math.nan, 2]})
    assert _kept(tmp_path, [[("x", "in", [math.nan])], [("key", "=", "b")]], reader) == [1, 3, 4, 5]
