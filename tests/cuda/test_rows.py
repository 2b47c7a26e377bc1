"""The ops that pick, number and cut rows leave the values on the GPU."""

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from gpuload.devices import Cuda
from tests.cuda.compare import assert_same, load, sample
from tests.cuda.standins import runtime
from tests.helpers import write

ROWS = 4000
PIPELINES = {
    "concat": lambda rows: gl.concat([rows, rows.cast(x="float64")]),
    "split": lambda rows: rows.split([0.7, 0.3])[0],
    "split by": lambda rows: rows.split([0.7, 0.3], by=["x", "name"])[0],
    "truncate": lambda rows: rows.truncate("pair", 1, keep="end"),
    "with_row_index": lambda rows: rows.with_row_index().shuffle(),
    "uniform shuffle": lambda rows: rows.cache().with_row_index().shuffle(uniform=True),
}


@pytest.mark.standins
@pytest.mark.parametrize("op", PIPELINES)
def test_nothing_comes_back_for_a_row(tmp_path, op, reader):
    x = np.arange(ROWS, dtype=np.float32)
    pairs = pa.FixedSizeListArray.from_arrays(x.repeat(2), 2)
    folder = write(tmp_path, {"x": x, "name": x.astype(str), "pair": pairs}, group_rows=1000)
    batches = PIPELINES[op](gl.read_parquet(folder)).select("x", "pair").batch(500)
    with gl.Loader(batches, device="cuda", reader=reader) as loader:
        assert sum(len(batch["x"]) for batch in loader) > ROWS / 2
    assert runtime.counts["downloaded bytes"] < ROWS / 4
    assert load(batches, "cuda", reader=reader) == load(batches, "cpu")


def test_keys_of_every_type_fall_to_the_cpus_parts():
    odd = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, 1e-45, -1e-40, 2.0**63, -3, 0.5] * 20)
    rows = gl.from_frame(sample().append_column("odd", pa.array(odd.astype(np.float32))))
    for key in "id", "flag", "y", "half", "holes", "time", "day", "word", "odd":
        parts = rows.split([0.2, 0.3, 0.5], by=key, seed=3)
        assert_same(lambda parts=parts: gl.concat(parts).select("id").batch(200))


@pytest.mark.standins
def test_a_uniform_shuffle_of_a_cache_draws_its_order_on_the_gpu(monkeypatch):
    batches = gl.from_frame({"x": np.arange(ROWS)}).cache().shuffle(uniform=True).batch(500)
    load(batches, "cuda")  # So that the cache is on the GPU.
    expected = load(batches, "cpu")
    upload, sizes = Cuda.upload, []
    monkeypatch.setattr(Cuda, "upload", lambda gpu, a: sizes.append(a.size) or upload(gpu, a))
    assert load(batches, "cuda") == expected
    assert 0 < sum(sizes) < ROWS / 4
