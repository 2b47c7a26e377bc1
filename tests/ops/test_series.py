"""Series over row groups of any size, whichever way they come to be found."""

import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuload as gl
from tests.helpers import flat, plain


def uneven_files(folder, table, draw):
    """Files of one large row group, between those with a few small or empty ones."""
    first = number = 0
    while first < len(table):
        sizes = [draw.randint(14, 24)] if number % 2 else [draw.randint(1, 3), draw.randint(0, 2)]
        with pq.ParquetWriter(folder / f"part-{number}.parquet", table.schema) as writer:
            for size in sizes:
                writer.write_table(table.slice(min(first, len(table)), size))
                first += size
        number += 1


def loop(rows, size, shift, stride, gap):
    series = []
    for before, row in zip([None, *rows], rows, strict=False):
        if not before or row["key"] != before["key"] or (gap and row["t"] - before["t"] > gap):
            series.append([])
        series[-1].append(row["t"])
    found = (run[first::stride][:size] for run in series for first in range(0, len(run), shift))
    return [window for window in found if len(window) == size]


@pytest.mark.parametrize("seed", range(25))
def test_shuffled_windows_over_uneven_row_groups_equal_a_loop(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    keys = [key for key in range(draw.randint(5, 12)) for _ in range(draw.randint(1, 9))]
    times = itertools.accumulate(draw.choice([1, 1, 1, 3]) for _ in keys)
    wanted = flat([draw.random() < 0.7] * draw.choice([1, 3, 12]) for _ in keys)
    table = pa.table({"key": keys, "t": list(times), "wanted": wanted[: len(keys)]})
    (folder := tmp_path / "data").mkdir()
    uneven_files(folder, table, draw)
    geometry = draw.randint(2, 4), draw.randint(1, 2), draw.randint(1, 2)
    gap, dropping = draw.choice([None, 2]), draw.choice([None, "filters", "filter"])
    expected = loop([r for r in table.to_pylist() if r["wanted"] or not dropping], *geometry, gap)
    block_bytes, cached = draw.choice([100, 200, 240]), draw.random() < 0.3

    def windows(order, world):
        filters = [("wanted", "==", True)] if dropping == "filters" else None
        rows = gl.read_parquet(folder, filters=filters, block_bytes=block_bytes)
        rows = rows.filter(lambda frame: frame["wanted"]) if dropping == "filter" else rows
        rows = rows.window(*geometry, by="key", time="t", max_gap=gap, drop_remainder=True)
        batches = (
            (rows.cache(tmp_path / f"cache {order}") if cached else rows).shuffle(order).batch(5)
        )
        loaders = (gl.Loader(batches, rank=r, world_size=world, even=False) for r in range(world))
        return sorted(flat(plain(batch["t"]) for loader in loaders for batch in loader))

    for order in range(4):
        monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path / f"index {order}"))
        assert windows(order, 1) == expected  # With no index.
    assert windows(4, 1) == expected  # With the one that the last of those left.
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path / "index of ranks"))
    assert windows(5, 3) == expected
