"""No batch is read before it is written, or overwritten while a kernel is yet to read it."""

import numpy as np
import pytest

import gpuload as gl
from gpuload import devices
from gpuload.devices import Cuda
from gpuload.kernels.kernel import Ints, IntsOut, Kernel

BATCHES, ROWS = 48, 1024


@Kernel
def copy_late(first: int, stop: int, out: IntsOut, source: Ints, rounds: int) -> None:
    for i in range(first, stop):
        noise = i + 43
        for _ in range(rounds):
            noise = (noise ^ (noise >> 7)) * 0x2545F491 + 1
        out[i] = source[0 if noise == 42 else i]  # So the read cannot come before the rounds.


def _slowly_consumed(cupy, prefetch, rounds):
    """What kernels on a side stream find in batches that are dropped as soon as they are queued."""
    from numba import cuda

    rows = gl.from_frame({"x": np.arange(BATCHES * ROWS)}, block_bytes=4 * 8 * ROWS)
    with devices.gpu(0).working("test"):
        side = cupy.cuda.Stream(non_blocking=True)
        launch = copy_late.cuda[128, 256, cuda.external_stream(side.ptr)]
    found = cupy.empty((BATCHES, ROWS), np.int64)
    with gl.Loader(rows.batch(ROWS), device="cuda:0", reader="arrow", prefetch=prefetch) as loader:
        for step, batch in enumerate(loader):
            launch(ROWS, (found[step].data.ptr, batch["x"].data.ptr, rounds))
            del batch
    side.synchronize()
    return found.get().ravel()


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(Cuda, "slab_bytes", 2 * 8 * ROWS)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("rounds", [0, pytest.param(1_000_000, marks=pytest.mark.hardware)])
def test_a_slow_consumer_on_a_side_stream_sees_every_batch(cupy, prefetch, rounds):
    assert np.array_equal(_slowly_consumed(cupy, prefetch, rounds), np.arange(BATCHES * ROWS))


@pytest.mark.standins
def test_that_fails_without_the_wait_before_reuse(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "deviceSynchronize", lambda: None)
    assert not np.array_equal(_slowly_consumed(cupy, 0, 0), np.arange(BATCHES * ROWS))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_batch_is_complete_for_any_stream(cupy, prefetch):
    batches = gl.from_frame({"x": np.arange(BATCHES * ROWS)}).batch(ROWS)
    loader = gl.Loader(batches, device="cuda:0", reader="arrow", prefetch=prefetch)
    with loader, cupy.cuda.Stream(non_blocking=True):
        found = [batch["x"].get() for batch in loader]
    assert np.array_equal(np.concatenate(found), np.arange(BATCHES * ROWS))


@pytest.mark.standins
def test_that_fails_without_the_wait_before_the_hand_off(monkeypatch):
    monkeypatch.setattr(Cuda, "synchronize", lambda self: None)
    batches = gl.from_frame({"x": np.arange(9)}).batch(9)
    with gl.Loader(batches, device="cuda", prefetch=0) as loader:
        assert [batch["x"].tolist() for batch in loader] != [list(range(9))]


def test_a_kept_batch_is_never_overwritten_and_may_be_changed():
    batches = gl.from_frame({"x": np.arange(8 * ROWS)}).cache().batch(ROWS)
    with gl.Loader(batches, device="cuda", reader="arrow") as loader:
        kept = [batch["x"] for batch in loader]
        for batch in loader:
            batch["x"][:] = -1
        later = [batch["x"].get() for batch in loader]
    assert np.array_equal(np.concatenate([array.get() for array in kept]), np.arange(8 * ROWS))
    assert np.array_equal(np.concatenate(later), np.arange(8 * ROWS))


def test_a_users_function_runs_on_the_default_stream(cupy, reader):
    streams = []

    def keep(frame):
        streams.append(cupy.cuda.get_current_stream().ptr)
        return frame

    rows = gl.from_frame({"flag": [True, False]}).map(keep).filter(lambda f: keep(f)["flag"])
    with gl.Loader(rows.batch(2), device="cuda", reader=reader) as loader:
        assert [batch["flag"].tolist() for batch in loader] == [[True]]
    assert streams == [0, 0]
