"""A cache on disk: what its checksums cost, and a uniform shuffle beside ``datasets``' own."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpuload as gl
from gpuload.formats.cache_file import CacheFile

from . import timing

BATCH = 64
Row = tuple[str, str, str, str]


def tokens(rows: int, lengths: Any) -> pa.Table:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    ids = np.random.default_rng(0).integers(0, 50_000, offsets[-1], np.int32)
    return pa.table({"id": np.arange(rows), "tokens": pa.ListArray.from_arrays(offsets, ids)})


def workloads(scale: float) -> Iterator[tuple[str, pa.Table]]:
    random = np.random.default_rng(0)
    rows = int(200_000 * scale)
    lengths = np.minimum(1 + random.lognormal(5, 0.8, rows).astype(int), 2048)
    yield "text", tokens(rows, lengths)
    rows = int(40_000 * scale)
    yield "packed rows", tokens(rows, np.full(rows, 1024))
    rows = int(500_000 * scale)
    features = {f"x{i}": random.random(rows, np.float32) for i in range(16)}
    yield "16 features", pa.table({"id": np.arange(rows), **features})


def figures(name: str, table: pa.Table, folder: Path, rounds: int) -> Iterator[Row]:
    pq.write_table(table, path := folder / "rows.parquet", row_group_size=len(table) // 20 + 1)
    theirs = datasets.Dataset.from_parquet(str(path), cache_dir=str(folder / "datasets"))

    def ours(uniform: bool = False) -> Iterator[Any]:
        """A new dataset, since each checks a byte only when it first reads it."""
        rows = gl.read_parquet(path).cache(folder / "cache")
        with gl.Loader(rows.shuffle(uniform=uniform).batch(BATCH), "numpy") as loader:
            yield from loader

    def unchecked() -> Iterator[Any]:
        with mock.patch.multiple(CacheFile, _verify_ranges=lambda *_: None, _ranges=lambda *_: ()):
            yield from ours()

    def shuffled() -> Iterator[Any]:
        return theirs.shuffle(seed=0, keep_in_memory=True).with_format("numpy").iter(BATCH)

    times = timing.interleaved({"checked": ours, "unchecked": unchecked}, 9 * rounds)
    a, b = times["checked"].total, times["unchecked"].total
    yield f"{name}: checksums", f"{a:.3f} s, {b:.3f} s without", f"{a / b - 1:+.1%}", "under 10%"
    if "tokens" not in table.column_names:  # datasets would take minutes for each epoch.
        return
    for epoch in ours(uniform=True), shuffled():
        ids = np.concatenate([batch["id"] for batch in epoch])
        assert np.array_equal(np.sort(ids), table["id"])
    times = timing.interleaved({"ours": lambda: ours(uniform=True), "theirs": shuffled}, rounds)
    a, b = times["ours"].total, times["theirs"].total
    seconds = f"{a:.3f} s, {b:.3f} s for datasets"
    yield f"{name}: uniform shuffle", seconds, f"{b / a:.1f} times as fast", "at least 5"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=4, help="1 is about 160 MB")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    datasets.disable_progress_bars()

    def rows() -> Iterator[Row]:
        for name, table in workloads(options.scale):
            with tempfile.TemporaryDirectory() as os.environ["GPULOAD_CACHE_DIR"]:
                folder = Path(os.environ["GPULOAD_CACHE_DIR"])
                yield from figures(name, table, folder, options.rounds)

    timing.table(("an epoch from cache(path)", "seconds", "result", "target"), rows())


if __name__ == "__main__":
    main()
