"""Launches, waits and transfers: a few for each block, and none for a batch."""

import gc
from itertools import pairwise

import numpy as np
import pytest

import gpuload as gl
from tests.cuda.compare import lists
from tests.cuda.standins import runtime
from tests.helpers import write

pytestmark = pytest.mark.standins

ROWS = 1024


def _text(rows, size):
    return rows.select("tokens", "c0").shuffle().bucket("tokens", max_tokens=64 * size)


def _ragged(rows, size):
    return rows.select("tokens").shuffle().batch(size, layouts={"tokens": gl.Ragged()})


def _packed(rows, size):
    return rows.select("tokens").shuffle().pack("tokens", 64).batch(size, drop_remainder=True)


def _table(rows, size, columns=41):
    return rows.select(*(f"c{i}" for i in range(columns))).shuffle().batch(size)


def _series(rows, size, columns=41):
    channels = rows.select(*(f"c{i}" for i in range(columns)))
    return channels.window(9, 1, drop_remainder=True).shuffle().batch(size, drop_remainder=True)


# For one block: gpuload's launches, waits of the host, and copies to the host.
BUDGETS = {
    _text: (7, 5, 3),
    _ragged: (5, 4, 2),
    _packed: (11, 7, 4),
    _table: (2, 2, 0),
    _series: (5, 3, 1),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    random = np.random.default_rng(0)
    columns = {f"c{i}": random.random(ROWS, np.float32) for i in range(41)}
    columns["tokens"] = lists(random, lambda count: np.arange(count, dtype=np.int32), ROWS, 64)
    return write(tmp_path_factory.mktemp("costs"), columns, group_rows=ROWS // 4)


def _costs(batches, reader):
    """The counts when each batch arrives."""
    gc.collect()  # Or an earlier test's batches might be given back now.
    with gl.Loader(batches, device="cuda", reader=reader, prefetch=0) as loader:
        runtime.counts.clear()
        return [runtime.counts.copy() for _ in loader]


@pytest.mark.parametrize("pipeline", BUDGETS)
def test_a_batch_costs_the_gpu_nothing(folder, pipeline, reader):
    many, few = (_costs(pipeline(gl.read_parquet(folder), size), reader) for size in (2, 64))
    assert len(many) > 20 * len(few) and many[0] == many[-1]
    for kind in "launch", "operation", "allocation", "wait", "upload", "download":
        assert many[-1][kind] == few[-1][kind], kind


@pytest.mark.parametrize("pipeline", BUDGETS)
def test_a_block_stays_within_its_budget(folder, pipeline, reader):
    counts = _costs(pipeline(gl.read_parquet(folder), 8), reader)[-1]
    spent = counts["launch"], counts["wait"], counts["download"]
    assert (np.array(spent) <= BUDGETS[pipeline]).all(), spent
    assert counts["downloaded bytes"] <= 12 * ROWS  # Lengths and shapes, but no values.


@pytest.mark.parametrize("pipeline", [_table, _series])
def test_41_columns_take_no_more_launches_or_waits_than_two(folder, pipeline, reader):
    wide, narrow = (_costs(pipeline(gl.read_parquet(folder), 8, n), reader)[-1] for n in (41, 2))
    for kind in "launch", "operation", "wait", "download":
        assert wide[kind] == narrow[kind], kind


def test_the_shapes_of_all_list_columns_take_one_download():
    random = np.random.default_rng(0)
    flat = lists(random, np.arange, 64, 9)
    nested = lists(random, lambda count: lists(random, np.arange, count, 4), 64, 5)
    columns = {"a": flat, "b": nested, "c": flat, "d": nested}
    batches = gl.from_frame(columns).batch(8, layouts={"c": gl.Ragged(), "d": gl.Sparse()})
    one = gl.from_frame({"a": flat}).batch(8)
    assert _costs(batches, "arrow")[-1]["download"] == _costs(one, "arrow")[-1]["download"]


@pytest.mark.parametrize("tests", [1, 9])
def test_filters_take_two_waits_and_download_no_values(folder, reader, tests):
    filters = [(f"c{i}", ">", 0.05) for i in range(tests)]
    plain, filtered = (
        _costs(_table(gl.read_parquet(folder, filters=each), 1), reader)[-1]
        for each in ([], filters)
    )
    assert filtered["wait"] <= plain["wait"] + 2
    assert filtered["downloaded bytes"] < 100  # The rows that each row group has kept.


def test_each_further_block_costs_the_same_and_one_fence(folder, reader):
    rows = gl.read_parquet(folder, ["c0", "c1"], block_bytes=2 * 4 * ROWS // 4)
    after = _costs(rows.batch(ROWS // 4), reader)
    for earlier, later in pairwise(after):
        spent = later - earlier
        assert spent["launch"] == 1 and spent["wait"] <= 2 and spent["whole device"] <= 1
    assert len(after) == 4


def test_a_cached_epoch_uploads_no_column(folder, reader):
    batches = _table(gl.read_parquet(folder).cache(), 8)
    _costs(batches, reader)
    assert _costs(batches, reader)[-1]["upload"] < 5


def test_a_profiler_is_told_the_stages(folder):
    _costs(_text(gl.read_parquet(folder), 8), "arrow")
    assert {"gpuload: decode", "gpuload: shapes", "gpuload: collate"} <= set(runtime.ranges)
    assert runtime.thread.open_ranges == 0
