"""Choosing a GPU, its memory, its arithmetic, and arrays that are already on it."""

import gc
import sys

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from gpuload import devices
from gpuload.devices import Cuda
from tests.cuda.compare import assert_same, load
from tests.cuda.standins import runtime
from tests.helpers import write

TINY = np.float32(1e-42)
FLOATS = [0.0, -0.0, TINY, -TINY, 2 * TINY, 1e-38, 6e-8, 1 / 3, 65_520, 1e39, np.inf, np.nan]
LARGEST = {"float16": 65_504, "bfloat16": 3.38e38, "float32": 3.4e38}


def _numbers(count=4096, **options):
    return gl.from_frame({"x": np.arange(count)}, **options)


def _held():
    """The bytes that gpuload's pools have taken from the driver."""
    gc.collect()
    return sum(pool.used + pool.cached for pool in runtime.pools)


@pytest.mark.parametrize("target", ["bool", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
def test_casts_keep_subnormals_and_agree_on_nan(source, target):
    largest = min(LARGEST.get(source, np.inf), LARGEST.get(target, np.inf))
    held = [x for x in FLOATS if not largest < x < np.inf]
    rows = gl.from_frame({"x": np.array(held)}).cast(x=source).cast(x=target)

    def bits(device):
        with gl.Loader(rows.batch(99), _Bits, device=device, reader="arrow") as loader:
            return [batch["x"].bits for batch in loader]

    assert bits("cuda") == bits("cpu")


@pytest.mark.parametrize("target", LARGEST)
def test_a_cast_makes_no_number_infinite(target):
    rows = gl.from_frame({"x": [np.inf, 2.0 * LARGEST[target]]}).cast(x=target)
    with pytest.raises(gl.DataError, match=f"which {target} cannot"):
        list(gl.Loader(rows.batch(2), _Bits, device="cuda", reader="arrow"))


class _Bits:
    """Takes bfloat16 too, whose array is beneath the object that exports it."""

    def __init__(self, exporter):
        array = getattr(exporter, "_bits", exporter)
        self.bits = array.view(np.uint8).tolist()


def test_subnormals_are_sorted_and_told_apart():
    keys = np.array([2, 0, 1, 2, 0, 1, 1, 0], np.float32) * TINY
    rows = gl.from_frame({"key": keys, "time": keys, "id": np.arange(8)})
    windows = rows.sort("key").window(9, by="key", time="time").batch(9)
    (batch,) = gl.Loader(windows, device="cuda", reader="arrow")
    assert batch["id"].tolist() == [[1, 4, 7], [2, 5, 6], [0, 3, 0]]


def test_arrays_on_the_gpu_are_loaded_on_either_device(cupy):
    hosts = {"x": np.arange(60.0).reshape(20, 3), "y": np.arange(40)}
    arrays = {"x": cupy.asarray(hosts["x"]), "y": cupy.asarray(hosts["y"])[::2], "z": range(20)}
    expected = load(
        gl.from_frame(arrays | hosts | {"y": hosts["y"][::2]}).shuffle().batch(6), "cpu"
    )
    for device in "cuda", "cpu":
        assert load(gl.from_frame(arrays).shuffle().batch(6), device, reader="arrow") == expected


@pytest.mark.filterwarnings("ignore:cuDF cannot be used")
def test_rows_are_python_values_and_batches_are_on_the_gpu_by_default(cupy):
    rows = gl.from_frame(pa.table({"x": [[1], [2, 3]], "text": ["a", None]}))
    assert [(list(row["x"]), row["text"]) for row in rows] == [([1], "a"), ([2, 3], None)]
    (batch,) = rows.batch(2)
    assert isinstance(batch["x"], cupy.ndarray)


def test_numpy_gets_the_cpu_and_never_silently():
    (batch,) = gl.Loader(_numbers(3).batch(3), "numpy")
    assert isinstance(batch["x"], np.ndarray)
    with pytest.raises(gl.DeviceError, match="use framework='cupy'"):
        list(gl.Loader(_numbers(3).batch(3), "numpy", device="cuda"))


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(gl.DeviceError, match="there is no cuda:99"):
        list(gl.Loader(_numbers().batch(9), device="cuda:99"))


@pytest.mark.standins
def test_without_cupy_auto_warns_and_cuda_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.warns(UserWarning, match="cu13 or cu12 extra.*Using the CPU"):
        (batch,) = gl.Loader(_numbers(3).batch(3))
    assert isinstance(batch["x"], np.ndarray)
    with pytest.raises(gl.DeviceError, match="cu13 or cu12 extra"):
        list(gl.Loader(_numbers(3).batch(3), device="cuda"))


def test_without_cudf_arrow_decodes_and_explain_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pylibcudf", None)
    rows = gl.read_parquet(write(tmp_path, {"x": [1, 2]}))
    with pytest.warns(UserWarning, match="Arrow decodes instead"):
        assert_same(lambda: rows.batch(2), "auto")
        assert "read by arrow (cuDF is not installed), then an upload" in rows.explain()
    with pytest.raises(gl.DeviceError, match="cuDF cannot be used"):
        load(rows.batch(2), "cuda", reader="cudf")


@pytest.mark.standins
def test_a_rank_touches_no_gpu_but_its_own(tmp_path, monkeypatch, reader):
    monkeypatch.setenv("LOCAL_RANK", "1")
    rows = gl.read_parquet(write(tmp_path, {"x": [[1], [2, 3]] * 50}, group_rows=10))
    with gl.Loader(rows.shuffle().batch(7), device="cuda", reader=reader) as loader:
        assert {batch["x"].device.id for batch in loader} == {1}
    assert runtime.contexts == {1}


@pytest.mark.standins
def test_the_callers_own_gpu_stays_current_and_its_arrays_can_move(cupy):
    cupy.cuda.runtime.setDevice(1)
    arrays = {"x": cupy.arange(5)}
    cupy.cuda.runtime.setDevice(0)
    runtime.counts.clear()
    rows = gl.from_frame(arrays)
    assert not runtime.counts["allocation"] + runtime.counts["operation"]
    for ordinal in 0, 1:
        (batch,) = gl.Loader(rows.batch(5), device=f"cuda:{ordinal}", reader="arrow", prefetch=0)
        assert (batch["x"].device.id, batch["x"].tolist()) == (ordinal, [0, 1, 2, 3, 4])
        assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.standins
def test_closing_frees_all_but_the_batches_in_use_which_the_next_closing_frees():
    with gl.Loader(_numbers().shuffle().batch(9), device="cuda", reader="arrow") as loader:
        batch = next(iter(loader))
    assert _held() > 0 and len(set(batch["x"].tolist())) == 9
    runtime.counts.clear()
    del batch
    assert not runtime.counts
    loader.close()
    assert _held() == 0


@pytest.mark.standins
def test_closing_a_loader_beside_another_waits_for_nothing_and_frees_no_pool():
    wide = gl.from_frame({f"c{i}": np.arange(99) for i in range(41)}).batch(9)
    first, second = (gl.Loader(wide, device="cuda", reader="arrow", prefetch=0) for _ in range(2))
    batches = iter(first)
    kept = next(batches), next(iter(second))
    held = _held()
    runtime.counts.clear()
    second.close()
    del kept
    assert not runtime.counts and _held() == held
    assert [x for batch in batches for x in batch["c40"].tolist()] == list(range(9, 99))
    first.close()
    assert _held() == 0


@pytest.mark.standins
@pytest.mark.parametrize("fenced", [False, True])
def test_a_lack_of_memory_first_reclaims_what_was_dropped(monkeypatch, fenced):
    monkeypatch.setattr(runtime.MemoryPool, "capacity", 100 << 10)
    device = devices.gpu(0)
    with device.working("test"):
        device.lend(60 << 10)
    ran = []
    runtime.Stream.null.enqueue(lambda: ran.append("the reader"))
    if fenced:
        device.fence("device")
    runtime.counts.clear()
    with device.working("test"):
        assert len(device.lend(60 << 10)) == 60 << 10
    assert ran and runtime.counts["whole device"] == (not fenced)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_an_error_of_cudas_is_a_device_error(cupy, monkeypatch, prefetch):
    def fail(device, *_):
        raise cupy.cuda.runtime.CUDARuntimeError(700)

    monkeypatch.setattr(Cuda, "copy", fail)
    with pytest.raises(gl.DeviceError, match=r"CUDA failed on cuda:0.*cudaErrorIllegalAddress"):
        load(_numbers().batch(9), "cuda:0", reader="arrow", prefetch=prefetch)


@pytest.mark.standins
def test_memory_does_not_grow_with_the_data(monkeypatch):
    monkeypatch.setattr(Cuda, "slab_bytes", 32 << 10)
    peaks = []
    for blocks in 6, 60:
        batches = _numbers(blocks << 12, block_bytes=32 << 10).shuffle().batch(512)
        for _ in gl.Loader(batches, device="cuda", reader="arrow", prefetch=0):
            pass
        peaks.append(runtime.pools[0].peak)
    assert peaks[1] <= 1.25 * peaks[0]


@pytest.mark.standins
def test_running_out_of_memory_names_the_settings_and_leaves_the_gpu_usable(monkeypatch):
    monkeypatch.setattr(runtime.MemoryPool, "capacity", 1 << 20)
    with pytest.raises(gl.DeviceError, match=r"out of memory on cuda:0.*block_bytes=.*prefetch="):
        load(_numbers(1 << 18).batch(1 << 10), "cuda", reader="arrow")
    monkeypatch.setattr(Cuda, "slab_bytes", 32 << 10)
    assert_same(lambda: _numbers(1 << 18, block_bytes=32 << 10).batch(1 << 10))


@pytest.mark.standins
def test_a_cache_that_does_not_fit_suggests_a_path(monkeypatch):
    monkeypatch.setattr(runtime.MemoryPool, "capacity", 1 << 20)
    monkeypatch.setattr(Cuda, "slab_bytes", 32 << 10)
    batches = _numbers(1 << 18, block_bytes=64 << 10).cache().batch(1 << 10)
    with pytest.raises(gl.DeviceError, match=r"use cache\(path\)"):
        load(batches, "cuda", reader="arrow", prefetch=0)
