"""The GPU path against its limits: a copy, the bare read, and a NumPy loop with its uploads."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow.parquet as pq

import gpuload as gl
from gpuload import devices
from gpuload.kernels import collate, tiles

from . import peers, timing, workloads

HEADER = "workload", "measure", "gpuload", "against", "ratio", "target"
_REPEATS = 20


def _finished(device: Any, epoch: timing.Epoch) -> Iterator[Any]:
    yield from epoch()
    with device.working("benchmark"):
        device.xp.cuda.runtime.deviceSynchronize()


def _seconds(device: Any, work: Callable[[], object]) -> float:
    """For one of many calls that are queued together, which hides the cost of launching."""
    work()
    device.synchronize()
    began = time.perf_counter()
    for _ in range(_REPEATS):
        work()
    device.synchronize()
    return (time.perf_counter() - began) / _REPEATS


def collation(device: Any, name: str, folder: Path) -> tuple[float, float]:
    """Output bytes a second of an epoch's largest launch, and of a copy of the same size."""
    launch, found = device.launch, []

    def measured(kernel: Any, items: int, *arguments: Any) -> None:
        launch(kernel, items, *arguments)
        if kernel in (tiles.gather_words, tiles.copy_rows, tiles.copy_strided_rows):
            jobs = arguments[0].get().reshape(-1, collate.FIELDS)
            nbytes = int(jobs[:, collate.BYTES] @ jobs[:, collate.UNIT])
            copy = partial(
                device.allocate(nbytes).__setitem__, slice(None), device.allocate(nbytes)
            )
            works = partial(launch, kernel, items, *arguments), copy
            found.append((nbytes, *(nbytes / _seconds(device, work) for work in works)))

    batches = workloads.pipeline(name, folder)
    loader = gl.Loader(batches, device=device.name, reader="arrow", prefetch=0)
    with loader, mock.patch.object(device, "launch", measured):
        timing.timed(lambda: loader)
    return max(found)[1:]


def read_with_cudf(device: Any, folder: Path) -> Iterator[Any]:
    from gpuload.sources.cudf_reader import read_whole

    with device.working("benchmark"):
        table = read_whole(device, peers.files(folder))
    yield table


def read_with_arrow(device: Any, name: str, folder: Path) -> Iterator[Any]:
    for table in peers.bare_decode(name, folder):
        chunks = (chunk for column in table.columns for chunk in column.chunks)
        buffers = filter(None, (buffer for chunk in chunks for buffer in chunk.buffers()))
        with device.working("benchmark"):
            uploaded = [device.upload(np.frombuffer(buffer, np.uint8)) for buffer in buffers]
        yield uploaded


def uploaded(device: Any, batches: Iterable[workloads.Batch]) -> Iterator[workloads.Batch]:
    return ({key: tensor.to(device.name) for key, tensor in batch.items()} for batch in batches)


def compare(device: Any, name: str, folder: Path, rounds: int) -> Iterator[list[str]]:
    def race(loader: gl.Loader, other: timing.Epoch) -> tuple[float, float, list[str]]:
        epochs = {"ours": partial(iter, loader), "theirs": other}
        with loader:
            times = timing.interleaved(
                {key: partial(_finished, device, epoch) for key, epoch in epochs.items()}, rounds
            )
        ours, theirs = times["ours"].total, times["theirs"].total
        return ours, theirs, [f"{ours * 1e3:,.1f} ms", f"{theirs * 1e3:,.1f} ms"]

    rates = collation(device, name, folder)
    shown = [f"{rate / 1e9:,.1f} GB/s" for rate in rates]
    yield [name, "collation, a copy", *shown, f"{rates[0] / rates[1]:.0%}", "70% or more"]

    reads = {"arrow": partial(read_with_arrow, device, name, folder)}
    if find_spec("pylibcudf"):
        reads["cudf"] = partial(read_with_cudf, device, folder)
    for reader, read in reads.items():
        batches = workloads.pipeline(name, folder)
        loader = gl.Loader(batches, "torch", device=device.name, reader=reader)
        ours, theirs, shown = race(loader, read)
        yield [name, f"epoch, bare read ({reader})", *shown, f"{ours / theirs:.2f}", "1.25 or less"]

    table, cached = (
        pq.read_table(peers.files(folder)),
        workloads.pipeline(name, folder, cached=True),
    )
    loader = gl.Loader(cached, "torch", device=device.name, reader=reader)
    ours, theirs, shown = race(loader, lambda: uploaded(device, peers.numpy_batches(name, table)))
    yield [name, "cached epoch, NumPy loop", *shown, f"{theirs / ours:.1f}", "20 or more"]


def main(arguments: Sequence[str] | None = None) -> None:
    names = list(workloads.BATCH_ROWS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=names, choices=names)
    parser.add_argument("--scale", type=float, default=3, help="1 is about 250 MB, decoded")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    device = devices.choose("cuda")

    def rows() -> Iterator[list[str]]:
        for name in options.workloads:
            with workloads.written(name, options.scale) as folder:
                yield from compare(device, name, folder, options.rounds)

    timing.table(HEADER, rows())


if __name__ == "__main__":
    main()
