"""Kernels stay inside their arrays. On a GPU, these are the tests for compute-sanitizer."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from gpuload import devices
from tests.cuda.compare import assert_same, lists, sample
from tests.cuda.test_pipelines import PIPELINES
from tests.helpers import write


@pytest.fixture(autouse=True)
def exact_allocations(cupy, monkeypatch):
    """In a pool, one array ends where the next begins, and no tool sees a kernel go past it."""
    device = devices.choose("cuda")
    if hasattr(cupy.cuda, "Memory"):  # The stand-in's pool has guards of its own.
        unpooled = SimpleNamespace(
            malloc=lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0),
            free_bytes=lambda: 0,
            free_all_blocks=lambda: None,
        )
        monkeypatch.setattr(device, "_pool", unpooled)


@pytest.mark.parametrize(
    "name", ["sparse", "bucket by boundaries", "full windows", "pack by best fit", "casts"]
)
def test_each_kernel_is_run(name):
    assert_same(lambda: PIPELINES[name](gl.from_frame(sample(60))))


@pytest.mark.parametrize("seed", range(12))
def test_rows_of_any_width_and_alignment_are_copied(seed):
    random = np.random.default_rng(seed)
    dtype = ["uint8", "int16", "float32", "int64"][seed % 4]
    longest, shape = [1, 30, 5_000][seed % 3], [(), (3,)][seed // 6]

    def items(count):
        flat = pa.array(random.integers(1, 100, count * int(np.prod(shape))).astype(dtype))
        return pa.FixedSizeListArray.from_arrays(flat, 3) if shape else flat

    column = lists(random, items, 60, longest, nulls=0.2)
    layouts = {"a": gl.Padded(101, side="left", mask="mask"), "b": gl.Ragged(), "c": gl.Padded(3)}
    rows = gl.from_frame(pa.table(dict.fromkeys(layouts, column))).shuffle(seed)
    assert_same(lambda: rows.batch(7, layouts=layouts))


def test_lists_that_are_all_empty_or_null(tmp_path, reader):
    columns = {
        "empty": pa.array([[]] * 9, pa.list_(pa.int32())),
        "null": pa.array([None] * 9, pa.list_(pa.list_(pa.float32()))),
        "text": pa.array([None] * 9, pa.string()),
    }
    rows = gl.read_parquet(write(tmp_path, columns, group_rows=4))
    for layout in gl.Padded(), gl.Ragged(), gl.Sparse():
        batches = rows.shuffle().batch(2, layouts=dict.fromkeys(["empty", "null"], layout))
        assert_same(lambda batches=batches: batches, reader)
