"""No batch is read before it is written, or overwritten while a kernel is yet to read it."""

import gc

import numpy as np
import pytest

import gpuload as gl
from gpuload import devices
from gpuload.devices import Cuda
from gpuload.devices.fences import Fences
from gpuload.kernels.probe import copy_late
from tests.cuda.compare import load
from tests.cuda.standins import frameworks, runtime

BATCHES, ROWS = 48, 1024
NUMBERS = np.arange(BATCHES * ROWS)

standins = pytest.mark.standins


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(Cuda, "slab_bytes", 2 * 8 * ROWS)


@pytest.fixture
def side(cupy):
    """A stream of which gpuload is told nothing."""
    with devices.gpu(0).working("test"):
        return cupy.cuda.Stream(non_blocking=True)


def _numbers():
    return gl.from_frame({"x": NUMBERS}, block_bytes=4 * 8 * ROWS)


def _address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def _copy_late(stream, out, source, rounds=0):
    from numba import cuda

    launch = copy_late.cuda[128, 256, cuda.external_stream(stream.ptr)]
    launch(1, (_address(out), _address(source), len(source), rounds))


def _is_intact(cupy, stream, *framework, rounds=0, **options):
    """Whether kernels on a stream find the values of batches that are dropped once queued."""
    found = cupy.empty((BATCHES, ROWS), np.int64)
    batches = _numbers().batch(ROWS)
    with gl.Loader(batches, *framework, device="cuda:0", reader="arrow", **options) as loader:
        for step, batch in enumerate(loader):
            _copy_late(stream, found[step], batch["x"], rounds)
            del batch
    stream.synchronize()
    return np.array_equal(found.get().ravel(), NUMBERS)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("rounds", [0, pytest.param(1_000_000, marks=pytest.mark.hardware)])
def test_a_slow_consumer_on_a_side_stream_sees_every_batch(cupy, side, prefetch, rounds):
    assert _is_intact(cupy, side, prefetch=prefetch, rounds=rounds)


@standins
def test_that_fails_without_the_fence(cupy, side, monkeypatch):
    monkeypatch.setattr(Fences, "on_device", lambda fences: [])
    assert not _is_intact(cupy, side, prefetch=0)


@standins
def test_an_old_driver_waits_in_the_loops_own_thread(cupy, side, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12_040)
    monkeypatch.delattr("cuda.bindings.driver.cuCtxRecordEvent")
    assert _is_intact(cupy, side)


@standins
def test_the_stream_fence_covers_the_current_stream_of_cupy_or_torch(cupy, side, monkeypatch):
    assert not _is_intact(cupy, side, fence="stream", prefetch=0)
    with side:
        assert _is_intact(cupy, side, fence="stream", prefetch=0)
    with devices.gpu(0).working("test"):
        other = cupy.cuda.Stream(non_blocking=True)
    frameworks.torch(monkeypatch, device=0, stream=other)
    assert _is_intact(cupy, other, "torch", fence="stream", prefetch=0)


@standins
def test_jax_is_fenced_by_an_operation_of_its_own(cupy, side, monkeypatch):
    frameworks.jax(monkeypatch, [0], compute=side)
    gc.collect()  # Or an earlier test's loader might be closed now.
    runtime.counts.clear()
    assert _is_intact(cupy, side, "jax", prefetch=0)
    assert runtime.counts["whole device"] == 1  # When the loader is closed.


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_batch_is_complete_for_any_stream(side, prefetch):
    loader = gl.Loader(_numbers().batch(ROWS), device="cuda:0", reader="arrow", prefetch=prefetch)
    with loader, side:
        found = [batch["x"].get() for batch in loader]
    assert np.array_equal(np.concatenate(found), NUMBERS)


@standins
def test_that_fails_without_the_wait_before_the_hand_off(monkeypatch):
    monkeypatch.setattr(Cuda, "synchronize", lambda self: None)
    batches = gl.from_frame({"x": np.arange(9)}).batch(9)
    with gl.Loader(batches, device="cuda", prefetch=0) as loader:
        assert [batch["x"].tolist() for batch in loader] != [list(range(9))]


@standins
def test_collation_has_a_stream_of_its_own_which_waits_for_the_block(monkeypatch):
    def wait_event(stream, event):
        waits.append((stream, *(source for source, _ in event.places)))
        stream.enqueue(event.reach)

    waits, batches = [], _numbers().shuffle().batch(ROWS)
    monkeypatch.setattr(runtime.Stream, "wait_event", wait_event)
    assert load(batches, "cuda", reader="arrow") == load(batches, "cpu")
    ((collating, reading),) = set(waits)
    assert len({collating, reading, runtime.Stream.null}) == 3


@standins
def test_a_block_is_kept_until_the_kernels_of_a_failed_collation_have_run(monkeypatch):
    def copy(device, *_):
        device.stream.enqueue(lambda: ran.append(runtime.pools[0].used))
        raise KeyError

    ran = []
    monkeypatch.setattr(Cuda, "copy", copy)
    with gl.Loader(_numbers().batch(ROWS), device="cuda", reader="arrow", prefetch=0) as loader:
        with pytest.raises(KeyError):
            next(iter(loader))
        assert ran[0] >= 4 * 8 * ROWS


def test_a_kept_batch_is_never_overwritten_and_may_be_changed():
    batches = gl.from_frame({"x": np.arange(8 * ROWS)}).cache().batch(ROWS)
    with gl.Loader(batches, device="cuda", reader="arrow") as loader:
        kept = [batch["x"] for batch in loader]
        for batch in loader:
            batch["x"][:] = -1
        later = [batch["x"].get() for batch in loader]
    assert np.array_equal(np.concatenate([array.get() for array in kept]), np.arange(8 * ROWS))
    assert np.array_equal(np.concatenate(later), np.arange(8 * ROWS))


def test_a_users_function_has_the_default_stream_and_may_choose_an_allocator(cupy, reader):
    streams = []

    def keep(frame):
        memory = cupy.cuda.memory
        memory.set_allocator(memory.get_allocator())  # As importing cuDF does.
        streams.append(cupy.cuda.get_current_stream().ptr)
        return frame

    rows = gl.from_frame({"flag": [True, False]}).map(keep).filter(lambda f: keep(f)["flag"])
    with gl.Loader(rows.batch(2), device="cuda", reader=reader) as loader:
        assert [batch["flag"].tolist() for batch in loader] == [[True]]
    assert streams == [0, 0]


def test_a_functions_result_is_read_only_when_its_kernels_have_run(cupy):
    def reverse(frame):
        kept.append(source := cupy.asarray(frame["x"].to_numpy()[::-1].copy()))
        _copy_late(cupy.cuda.Stream.null, result := cupy.zeros(len(frame), np.int64), source, 10**5)
        return {"x": result}

    kept, rows = [], gl.from_frame({"x": np.arange(9)}).map(reverse)
    with gl.Loader(rows.batch(9), device="cuda:0", reader="arrow") as loader:
        assert [batch["x"].tolist() for batch in loader] == [list(range(8, -1, -1))]
