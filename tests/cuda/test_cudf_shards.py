"""Shards that differ give the same batches on both devices."""

import pyarrow as pa
import pytest

import gpuload as gl
from tests.cuda.compare import assert_same, load
from tests.helpers import write


@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
def test_promoted_and_missing_columns(tmp_path, block_bytes):
    first = {"x": [1, 2**60], "kind": ["a", "a"], "tokens": [[1], []], "s": [{"a": 0.5}, None]}
    second = {"x": [0.5, None], "kind": pa.nulls(2, pa.float64()), "s": pa.nulls(2)}
    write(tmp_path / "day=1", first)
    write(tmp_path / "day=2", second)
    rows = gl.read_parquet(tmp_path, missing_columns="null", block_bytes=block_bytes)
    assert_same(lambda: rows.shuffle().batch(3), "auto")


def test_cudf_rounds_no_integer(tmp_path):
    write(tmp_path / "a", {"x": [2**53 + 1]})
    write(tmp_path / "b", {"x": [0.5]})
    with pytest.raises(gl.DataError, match=f"'x' holds {2**53 + 1}"):
        load(gl.read_parquet(tmp_path).batch(2), "cuda", reader="cudf")
