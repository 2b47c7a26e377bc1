import dataclasses

import numpy as np
import pytest

import gpuload as gl
from gpuload.devices.cpu import Cpu
from tests.helpers import column, write


@dataclasses.dataclass
class Document:
    id: int
    tensor: np.ndarray


@pytest.mark.parametrize("size, count", [(16, 7), (10, 10)])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("storage", ["rows", "columns"])
def test_all_batches_but_the_last_are_full(size, count, shuffled, storage):
    tensors = np.random.default_rng(0).random((100, 32, 32))
    rows = gl.from_frame({"id": np.arange(100), "tensor": tensors}, block_bytes=200_000)
    if storage == "rows":
        rows = gl.from_rows([Document(i, tensor) for i, tensor in enumerate(tensors)])
    batches = list((rows.shuffle() if shuffled else rows).batch(size))
    assert len(batches) == count
    for number, batch in enumerate(batches):
        run = list(range(100))[number * size :][:size]
        assert batch["tensor"].shape == (len(run), 32, 32)
        assert (batch["id"].tolist() == run) != shuffled
        np.testing.assert_array_equal(batch["tensor"], tensors[batch["id"]])


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("size", [1, 2, 7, 23, 24])
def test_batches_reach_across_blocks(tmp_path, size, drop):
    rows = gl.read_parquet(write(tmp_path, {"x": range(23)}, group_rows=3, files=2), block_bytes=24)
    runs = [list(range(23))[start : start + size] for start in range(0, 23, size)]
    expected = [run for run in runs if len(run) == size or not drop]
    assert column(rows.batch(size, drop_remainder=drop), "x") == expected


@pytest.mark.parametrize("size, error", [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_a_bad_size_is_refused_at_the_call(size, error):
    with pytest.raises(error, match="size must be"):
        gl.from_frame({"x": [1]}).batch(size)


@pytest.mark.parametrize("columns", [7, 8, 19, 41])
@pytest.mark.parametrize("size", [1000, 4096, 99_999])
def test_many_shuffled_columns_stay_in_their_rows(columns, size, monkeypatch):
    monkeypatch.setattr(Cpu, "slab_bytes", 1 << 20)
    ids = np.arange(70_001)
    data = {f"c{i}": (ids + i).astype("float32" if i % 3 else "int32") for i in range(columns)}
    batches = list(gl.Loader(gl.from_frame({"id": ids} | data).shuffle().batch(size), "numpy"))
    order = np.concatenate([batch["id"] for batch in batches])
    assert sorted(order) == ids.tolist() and list(batches[0]) == ["id", *data]
    for name, values in data.items():
        found = np.concatenate([batch[name] for batch in batches])
        np.testing.assert_array_equal(found, values[order], strict=True)
        assert all(batch[name].ctypes.data % 64 == 0 for batch in batches)


def test_a_second_look_at_shuffled_batches_warns_that_it_is_the_same():
    batches = gl.from_frame({"x": np.arange(9)}).shuffle().batch(3)
    first = column(batches, "x")
    with pytest.warns(UserWarning, match="gl.Loader"):
        assert column(batches, "x") == first
