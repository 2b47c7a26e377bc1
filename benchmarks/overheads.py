"""On the CPU: cached epochs, the cost of a batch and a column, start-up, growth and waiting."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpuload as gl

from . import peers, timing, workloads

Row = tuple[str, str, str]

_SMALL_BLOCK = 64 << 20
_FIRST_BATCH = """
import os, sys, gpuload as gl
batches = gl.read_parquet(sys.argv[1]).shuffle().bucket("tokens", batch_size=64)
next(iter(gl.Loader(batches, device="cpu")))
os._exit(0)
"""


class Run(ExitStack):
    """The options, and the workloads' files, which are written once for all measures."""

    def __init__(self, scale: float, rounds: int) -> None:
        super().__init__()
        self.scale, self.rounds, self._folders = scale, rounds, dict[str, Path]()

    def folder(self, name: str) -> Path:
        if name not in self._folders:
            self._folders[name] = self.enter_context(workloads.written(name, self.scale))
        return self._folders[name]

    def totals(self, *epochs: timing.Epoch) -> list[float]:
        times = timing.interleaved({str(n): epoch for n, epoch in enumerate(epochs)}, self.rounds)
        return [each.total for each in times.values()]

    def seconds_per_batch(self, ours: gl.Loader) -> float:
        return self.totals(ours.__iter__)[0] / len(ours)


def loader(batches: gl.Batches) -> gl.Loader:
    return gl.Loader(batches, "torch", device="cpu")


def cached_text(run: Run) -> Iterator[Row]:
    folder = run.folder("text")
    theirs = partial(peers.numpy_batches, "text", pq.read_table(folder).combine_chunks())
    with loader(workloads.pipeline("text", folder, cached=True)) as ours:
        speed_up = 1 / run.totals(ours.__iter__)[0]
    speed_up *= timing.timed(theirs).total
    yield "cached text: speed-up over the NumPy loop in memory", f"{speed_up:.1f}", "at least 5"


def cached_windows(run: Run) -> Iterator[Row]:
    with loader(workloads.pipeline("series", run.folder("series"), cached=True)) as ours:
        nbytes = sum(tensor.nbytes for batch in ours for tensor in batch.values())
        source, target = np.ones((2, min(nbytes, 256 << 20)), np.uint8)

        def memcpy() -> Iterator[None]:
            for done in range(0, nbytes, len(source)):
                yield np.copyto(target[: nbytes - done], source[: nbytes - done])

        ratio = np.divide(*run.totals(ours.__iter__, memcpy))
    yield "cached windows: time over one memcpy of the output", f"{ratio:.2f}", "at most 2"


def host_time(run: Run) -> Iterator[Row]:
    count, size = int(10_000 * run.scale) + 1, 16
    columns = {"a": np.arange(count * size), "b": np.ones((count * size, 2), "float32")}
    batches = gl.from_frame(columns | {"c": [[1, 2]] * (count * size)}).shuffle().batch(size)
    each = run.totals(gl.Loader(batches, "torch", device="cpu", prefetch=0).__iter__)[0] / count / 4
    yield "all host time for tiny batches, a tensor", f"{each * 1e6:.1f} µs", "under 5 µs"


def small_batches(run: Run) -> Iterator[Row]:
    import torch

    rows = 16 * (int(1000 * run.scale) + 1)
    for count in 41, 4, 1:
        columns = {f"c{i}": np.ones(rows * (41 // count), np.float32) for i in range(count)}

        def sliced(columns: dict[str, Any] = columns) -> Iterator[dict[str, Any]]:
            for at in range(0, len(columns["c0"]), 16):
                yield {name: torch.from_numpy(c[at : at + 16]) for name, c in columns.items()}

        ratio = np.divide(*run.totals(loader(gl.from_frame(columns).batch(16)).__iter__, sliced))
        yield f"batches of 16 rows by {count}: time over slicing", f"{ratio:.2f}", "at most 1"


def many_columns(run: Run) -> Iterator[Row]:
    rows, random = 4 * round(run.scale * 10_000 / 3), np.random.default_rng(0)
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        table = pa.table({f"c{i}": random.random(rows, np.float32) for i in range(2000)})
        pq.write_table(table, file.name, row_group_size=rows // 4, use_dictionary=False)
        del table

        def ours() -> Iterator[Any]:
            with gl.Loader(gl.read_parquet(file.name).batch(4096), device="cpu") as batches:
                yield from batches

        ratio = np.divide(*run.totals(ours, lambda: [pq.read_table(file.name)]))
    yield "an epoch of 2,000 columns: time over pyarrow's decode", f"{ratio:.2f}", "at most 4"


def start_up(run: Run) -> Iterator[Row]:
    with workloads.written("text", 0.02, files=1) as folder:
        command = [sys.executable, "-c", _FIRST_BATCH, str(folder)]
        usual = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        (seconds,) = run.totals(lambda: [subprocess.run(command, check=True, env=usual)])
    yield "from starting Python to a first batch", f"{seconds:.2f} s", "under 1.5 s"


def resuming(run: Run) -> Iterator[Row]:
    batches = workloads.pipeline("text", run.folder("text"))
    with loader(batches) as broken:
        for _ in islice(broken, len(broken) * 6 // 10):
            state = broken.state_dict()

    def first_batch(*states: dict[str, Any]) -> Iterator[Any]:
        with loader(batches) as ours:
            for saved in states:
                ours.load_state_dict(saved)
            yield next(iter(ours))

    times = timing.interleaved(
        {"new": first_batch, "late": partial(first_batch, state)}, run.rounds
    )
    ratio = times["late"].first / times["new"].first
    yield "resuming at 60% of an epoch: time over a first batch", f"{ratio:.2f}", "about 1"


def growth(run: Run) -> Iterator[Row]:
    """The smaller dataset already has more blocks than are held at once."""

    def epoch(folder: Path) -> Iterator[Any]:
        with loader(workloads.pipeline("tabular", folder, block_bytes=_SMALL_BLOCK)) as ours:
            yield from ours

    found = []
    with workloads.written("tabular", run.scale / 3) as folder:
        for copies in range(1, 10), ():
            timing.timed(partial(epoch, folder))
            times, peak = timing.with_peak(partial(timing.timed, partial(epoch, folder)))
            found.append((peak, times.total))
            for path, copy in product(list(folder.iterdir()), copies):
                os.link(path, path.with_stem(f"copy-{copy}-of-{path.stem}"))
    memory, seconds = np.divide(found[1], found[0])
    yield "ten times the data: peak memory", f"{memory:.2f}", "at most 1.25"
    yield "ten times the data: time", f"{seconds:.1f}", "at most 13"


def waiting(run: Run) -> Iterator[Row]:
    """Two epochs of steps that take twice a batch's loading, and release the GIL."""
    batches = workloads.pipeline("tabular", run.folder("tabular"))
    with loader(batches) as ours:
        step = 2 * run.seconds_per_batch(ours)

    def waits(ours: gl.Loader) -> tuple[float, float]:
        """The seconds until the first batch, and the share of the rest that is spent waiting."""
        began, loop = time.perf_counter(), iter(ours)
        next(loop)
        first, before = time.perf_counter(), ours.stats()["wait_seconds"]
        for _ in loop:
            time.sleep(step)
        return first - began, (ours.stats()["wait_seconds"] - before) / (
            time.perf_counter() - first
        )

    with loader(batches) as ours:
        (first, _), (later, share) = waits(ours), waits(ours)
    yield "waiting, where a step takes twice a batch's loading", f"{share:.2%}", "under 2%"
    yield "a later epoch's first wait, over the first's", f"{later / first:.3f}", "at most 0.1"


def python_steps(run: Run) -> Iterator[Row]:
    """Steps that take 4 times a batch's loading, and compete with the loader for the GIL."""

    def spin(seconds: float) -> None:
        """Use that much processor time, since Python's speed drifts on a shared machine."""
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            for _ in range(500):
                pass

    def seconds(batches: Iterable[Any], step: float) -> float:
        return timing.timed(lambda: (spin(step) for _ in batches)).total

    for name in workloads.BATCH_ROWS:
        with loader(workloads.pipeline(name, run.folder(name))) as ours:
            step, count = 4 * run.seconds_per_batch(ours), len(ours)
            fed = np.median([seconds(ours, step) for _ in range(run.rounds)])
        ratio = fed / seconds(range(count), step)
        yield f"{name} under pure-Python steps, over those alone", f"{ratio:.2f}", "at most 1.15"


def main() -> None:
    every = cached_text, cached_windows, host_time, small_batches, many_columns, start_up
    named = {each.__name__: each for each in (*every, resuming, growth, waiting, python_steps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", nargs="+", default=list(named), choices=list(named))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    with (
        tempfile.TemporaryDirectory() as os.environ["GPULOAD_CACHE_DIR"],
        Run(options.scale, options.rounds) as run,
    ):
        rows = (row for name in options.only for row in named[name](run))
        timing.table(("measure", "result", "target"), rows)


if __name__ == "__main__":
    main()
