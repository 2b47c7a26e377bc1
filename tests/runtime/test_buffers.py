"""The CPU reuses its large buffers, but never one that a batch still uses."""

import gc
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuload as gl
from gpuload.devices import CPU
from gpuload.devices.cpu import Cpu
from gpuload.devices.pool import Pool

MIB = 1 << 20


def test_a_buffer_is_reused_only_when_its_last_view_is_gone():
    pool = Pool()
    pool.users.add(pool)
    first = pool.allocate(MIB)
    address, view = first.ctypes.data, first[64:].view(np.int64)[::2]
    del first
    second = pool.allocate(MIB)
    assert second.ctypes.data != address
    view[0] = 7
    del view
    assert pool.allocate(MIB)[64] == 7


def test_nothing_is_kept_without_a_loader():
    pool = Pool()
    pool.allocate(MIB)[:] = 7
    assert not pool.allocate(MIB).any()


def test_idle_pages_go_when_a_buffer_of_another_size_needs_room():
    pool = Pool()
    pool.users.add(pool)
    pool.allocate(64 * MIB)[:] = 7
    other = pool.allocate(32 * MIB)
    other[:] = 9
    again = pool.allocate(64 * MIB)
    assert 32 * MIB <= np.count_nonzero(again) < 64 * MIB
    assert (other == 9).all()


@pytest.mark.parametrize("seed", range(3))
def test_buffers_in_use_keep_their_bytes(seed):
    pool, random, held = Pool(), np.random.default_rng(seed), {}
    pool.users.add(pool)
    for mark in range(1, 100):
        held[mark] = pool.allocate(int(random.integers(MIB // 4, 8 * MIB)))
        held[mark][:] = mark
        while len(held) > random.integers(1, 8):
            oldest = min(held)
            assert (held.pop(oldest) == oldest).all()


@pytest.mark.parametrize("nbytes", [0, 64, 64 << 10, MIB, 4 * MIB])
def test_an_allocation_is_aligned_and_every_view_holds_it(nbytes):
    array = CPU.allocate(nbytes, np.dtype("float32"))
    assert (array.nbytes, array.dtype, array.flags.writeable) == (nbytes, np.float32, True)
    assert array[1:].view(np.uint8)[::2].base is array
    assert CPU.address(array) % 64 == 0 or not nbytes


def test_a_slab_is_filled_again_only_when_all_of_it_is_dropped():
    lend, wanted = CPU.lender(), ([4096, 128], [np.dtype("int32"), np.dtype("int64")])
    (wide, narrow), first = lend(*wanted)
    kept, freed = narrow[1:][::2], weakref.ref(wide)
    del wide, narrow
    second = lend(*wanted)[1]
    assert second[1] != first[1] == kept.ctypes.data - 8 and freed() is None
    assert lend(*wanted)[1] is second


def test_a_slab_of_one_huge_batch_is_freed_when_it_is_dropped(monkeypatch):
    monkeypatch.setattr(Cpu, "slab_bytes", 1000)
    lend = CPU.lender()
    freed = weakref.ref(lend([6400], [np.dtype("int32")])[0][0])
    assert freed() is None


@pytest.mark.parametrize("seed", range(5))
def test_lent_arrays_fit_and_keep_their_bytes(seed):
    lend, random, held = CPU.lender(), np.random.default_rng(seed), []
    for mark in range(300):
        nbytes = (64 * random.choice([1, 99, 100, 110], random.choice([2, 2, 3]))).tolist()
        dtypes = [np.dtype(random.choice(["int16", "int16", "float64"]))] * len(nbytes)
        arrays, addresses = lend(nbytes, dtypes)
        assert [each.dtype for each in arrays] == dtypes
        assert [each.ctypes.data for each in arrays] == addresses.tolist()
        assert all(each.nbytes >= size for each, size in zip(arrays, nbytes, strict=True))
        for each in arrays:
            each[:] = mark
        held += [(mark, each[1:]) for each in arrays]
        del arrays, each
        assert all((view == value).all() for value, view in held)
        held = [pair for pair in held if random.random() < 0.4]


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("prefetch", [0, 1])
def test_a_kept_array_is_not_overwritten_by_later_slabs(framework, prefetch, monkeypatch):
    pytest.importorskip(framework)
    monkeypatch.setattr(Cpu, "slab_bytes", 20_000)
    ids = np.arange(40_000, dtype=np.int32)
    batches = gl.from_frame({"id": ids, "minus": -ids}).batch(50)
    with gl.Loader(batches, framework, device="cpu", prefetch=prefetch) as loader:
        kept = {step: batch["minus"] for step, batch in enumerate(loader) if step % 70 == 0}
    assert len(kept) == 12
    for step, array in kept.items():
        np.testing.assert_array_equal(array, -ids[50 * step : 50 * step + 50])


def test_decoded_pieces_go_back_to_arrow(tmp_path):
    pq.write_table(pa.table({"id": np.arange(400_000)}), tmp_path / "a.parquet", 20_000)
    batches = gl.read_parquet(tmp_path).batch(1000)
    gc.collect()
    before = pa.total_allocated_bytes()
    with gl.Loader(batches, device="cpu") as loader:
        assert sum(len(batch["id"]) for batch in loader) == 400_000
    assert pa.total_allocated_bytes() - before < MIB


def test_a_large_size_may_be_a_numpy_integer():
    CPU.release()
    assert CPU.empty((np.int64(MIB), 3), np.int16).nbytes == 6 * MIB


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("block_bytes", [2 * MIB, 6 * MIB], ids=["Arrow's buffers", "the pool's"])
def test_kept_batches_outlast_later_epochs_and_the_loader(tmp_path, framework, block_bytes):
    pytest.importorskip(framework)
    ids = np.arange(600_000)
    pq.write_table(pa.table({"id": ids, "twice": 2 * ids}), tmp_path / "a.parquet", 50_000)
    batches = gl.read_parquet(tmp_path, block_bytes=block_bytes).shuffle().batch(10_000)
    kept = []
    with gl.Loader(batches, framework, device="cpu") as loader:
        for _ in range(3):
            for step, batch in enumerate(loader):
                if step % 25 == 0:
                    kept.append((batch["twice"][5:], 2 * np.asarray(batch["id"])[5:]))
    assert len(kept) == 9
    for view, expected in kept:
        np.testing.assert_array_equal(view, expected)
