"""The next epoch begins to load during the last steps of this one, where nobody can tell."""

import pickle
import random
import time
from queue import SimpleQueue

import numpy as np
import pytest

import gpuload as gl
from gpuload.devices.cpu import Cpu
from gpuload.sources.parquet.scan import Parquet
from gpuload.sources.storage.local import Local
from tests.helpers import column, flat, plain, run, write
from tests.runtime.test_lifetime import our_threads

PATIENCE = 30  # Seconds. Only a failing test waits so long.


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "rows", {"x": range(60)}, group_rows=5)


def slowly(loader):
    """An epoch, and a pause in which the threads are likely to get ahead."""
    batches = run(loader)
    time.sleep(0.02)
    return batches


@pytest.fixture
def reads(monkeypatch):
    """The number of rows in each read, once it is done."""
    read, rows = Parquet.read, SimpleQueue()

    def counting(self, context, parts, *rest):
        yield from read(self, context, parts, *rest)
        rows.put(sum(part.stop - part.start for part in parts))

    monkeypatch.setattr(Parquet, "read", counting)
    return rows


def test_the_next_epoch_is_read_before_its_loop_and_once(path, reads):
    with gl.Loader(gl.read_parquet(path).batch(10)) as loader:
        run(loader)
        assert [reads.get(timeout=PATIENCE) for _ in range(2)] == [60, 60]
        stream = loader._engine._stream
        loader.set_epoch(1)
        assert flat(column(run(loader), "x")) == list(range(60))
        assert loader._engine._stream is stream


def test_a_short_last_batch_does_not_hold_the_next_epoch_back(path, reads, monkeypatch):
    monkeypatch.setattr(Cpu, "slab_bytes", 1)
    with gl.Loader(gl.read_parquet(path).batch(7)) as loader:
        loop = iter(loader)
        next(loop)
        assert [reads.get(timeout=PATIENCE) for _ in range(2)] == [60, 60]


def test_epochs_of_one_short_batch_are_not_read_without_end(path, reads):
    with gl.Loader(gl.read_parquet(path).batch(99)) as loader:
        slowly(loader)
        time.sleep(0.1)
        assert reads.qsize() <= 5  # This epoch, two slabs, and a block for each thread.


def test_what_is_read_early_is_counted_with_its_own_epoch(path, reads):
    with gl.Loader(gl.read_parquet(path).batch(25, drop_remainder=True)) as loader:
        for epochs in 1, 2, 3:
            slowly(loader)
            assert (loader.stats()["rows"], loader.stats()["dropped"]) == (50 * epochs, 10 * epochs)


@pytest.mark.filterwarnings("ignore")
def test_an_empty_epoch_ends_the_stream(path):
    with gl.Loader(gl.read_parquet(path).batch(99, drop_remainder=True)) as loader:
        assert (run(loader), run(loader), our_threads()) == ([], [], [])


@pytest.mark.parametrize(
    "make, early",
    [
        (lambda rows, folder: rows.cast(x="int8").shuffle(), True),
        (lambda rows, folder: rows.map(lambda f: f).cache().shuffle(), True),
        (lambda rows, folder: rows.map(lambda f: f).cache(folder), True),
        (lambda rows, folder: rows.map(lambda f: f), False),
        (lambda rows, folder: rows.cache().filter(lambda f: f["x"] > 3), False),
        (lambda rows, folder: gl.from_rows(lambda: [{"x": 1}]), False),
        (lambda rows, folder: gl.from_frame({"x": np.arange(9)}), False),
    ],
)
def test_no_function_runs_and_no_array_is_read_before_its_epoch(path, tmp_path, make, early):
    with gl.Loader(make(gl.read_parquet(path), tmp_path / "cache").batch(10)) as loader:
        run(loader), run(loader)
        assert bool(our_threads()) == early


def test_remote_bytes_are_not_fetched_early(path, monkeypatch):
    with gl.Loader(gl.read_parquet(path).batch(10)) as loader:
        monkeypatch.setattr(Local, "remote", True)
        assert not loader._engine._plan.may_read_early()


def test_a_file_that_changes_between_epochs_is_noticed(path, reads):
    with gl.Loader(gl.read_parquet(path).batch(10)) as loader:
        run(loader)
        assert [reads.get(timeout=PATIENCE) for _ in range(2)] == [60, 60]
        write(path, {"x": range(61)})
        with pytest.raises(gl.DataError, match="changed"):
            next(iter(loader))


@pytest.mark.filterwarnings("ignore:this shuffle mixes poorly")
@pytest.mark.parametrize("seed", range(6))
def test_whatever_happens_between_epochs_the_batches_are_those_without_threads(path, seed):
    rng = random.Random(seed)
    batches = gl.read_parquet(path, block_bytes=rng.choice([160, 9999])).shuffle().batch(7)
    options = rng.choice([{}, {"rank": 1, "world_size": 2}])
    ours, plainly = gl.Loader(batches, **options), gl.Loader(batches, prefetch=0, **options)
    actions = [
        lambda loader: loader.set_epoch(loader.epoch),
        lambda loader: loader.set_epoch(loader.epoch + 2),
        lambda loader: loader.load_state_dict(loader.state_dict()),
        lambda loader: plain(next(iter(loader))),
        lambda loader: pickle.loads(pickle.dumps(loader)).state_dict(),
        gl.Loader.state_dict,
        gl.Loader.close,
        len,
    ]
    for action in rng.sample(actions, 5):
        assert rng.choice([slowly, run])(ours) == run(plainly)
        assert action(ours) == action(plainly)
    ours.close()
    assert not our_threads()
