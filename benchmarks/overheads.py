"""On the CPU: cached epochs, the cost of a batch, start-up, resuming, growth and waiting."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import gpuload as gl

from . import peers, timing, workloads

Row = tuple[str, str, str]

_FIRST_BATCH = """
import os, sys, gpuload as gl
batches = gl.read_parquet(sys.argv[1]).shuffle().bucket("tokens", batch_size=64)
next(iter(gl.Loader(batches, device="cpu")))
os._exit(0)
"""


def loader(batches: gl.Batches) -> gl.Loader:
    return gl.Loader(batches, "torch", device="cpu")


def cached_text(scale: float) -> Iterator[Row]:
    with workloads.written("text", scale) as folder:
        ours = loader(workloads.pipeline("text", folder, cached=True))
        theirs = partial(peers.numpy_batches, "text", pq.read_table(folder).combine_chunks())
        times = timing.interleaved({"ours": ours.__iter__, "theirs": theirs}, 5)
    speed_up = times["theirs"].total / times["ours"].total
    yield "cached text: speed-up over the NumPy loop in memory", f"{speed_up:.1f}", "at least 5"


def cached_windows(scale: float) -> Iterator[Row]:
    with workloads.written("series", scale) as folder:
        ours = loader(workloads.pipeline("series", folder, cached=True))
        nbytes = sum(tensor.nbytes for batch in ours for tensor in batch.values())
        source, target = np.ones((2, min(nbytes, 256 << 20)), np.uint8)

        def memcpy() -> Iterator[None]:
            for done in range(0, nbytes, len(source)):
                yield np.copyto(target[: nbytes - done], source[: nbytes - done])

        times = timing.interleaved({"ours": ours.__iter__, "memcpy": memcpy}, 5)
    ratio = times["ours"].total / times["memcpy"].total
    yield "cached windows: time over one memcpy of the output", f"{ratio:.2f}", "at most 2"


def host_time(scale: float) -> Iterator[Row]:
    count, size = int(10_000 * scale) + 1, 16
    columns = {"a": np.arange(count * size), "b": np.ones((count * size, 2), "float32")}
    batches = gl.from_frame(columns | {"c": [[1, 2]] * (count * size)}).shuffle().batch(size)
    ours = gl.Loader(batches, "torch", device="cpu", prefetch=0)
    each = timing.interleaved({"ours": ours.__iter__}, 5)["ours"].total / count / 4
    yield "all host time for tiny batches, a tensor", f"{each * 1e6:.1f} µs", "under 5 µs"


def small_batches(scale: float) -> Iterator[Row]:
    import torch

    rows = 16 * (int(1000 * scale) + 1)
    for count in 41, 4, 1:
        columns = {f"c{i}": np.ones(rows * (41 // count), np.float32) for i in range(count)}

        def sliced(columns: dict[str, Any] = columns) -> Iterator[dict[str, Any]]:
            for at in range(0, len(columns["c0"]), 16):
                yield {name: torch.from_numpy(c[at : at + 16]) for name, c in columns.items()}

        ours = loader(gl.from_frame(columns).batch(16))
        times = timing.interleaved({"ours": ours.__iter__, "sliced": sliced}, 7)
        ratio = times["ours"].total / times["sliced"].total
        yield f"batches of 16 rows by {count}: time over slicing", f"{ratio:.2f}", "at most 1"


def start_up(scale: float) -> Iterator[Row]:
    with workloads.written("text", 0.02, files=1) as folder:
        command = [sys.executable, "-c", _FIRST_BATCH, str(folder)]
        usual = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        start = partial(subprocess.run, command, check=True, env=usual)
        times = timing.interleaved({"ours": lambda: [start()]}, 5)
    yield "from starting Python to a first batch", f"{times['ours'].total:.2f} s", "under 1.5 s"


def resuming(scale: float) -> Iterator[Row]:
    with workloads.written("text", scale) as folder:
        batches = workloads.pipeline("text", folder)
        broken = loader(batches)
        for _ in islice(broken, len(broken) * 6 // 10):
            state = broken.state_dict()

        def first_batch(*states: dict[str, Any]) -> Iterator[Any]:
            with loader(batches) as ours:
                for saved in states:
                    ours.load_state_dict(saved)
                yield next(iter(ours))

        times = timing.interleaved({"new": first_batch, "late": partial(first_batch, state)}, 7)
    ratio = times["late"].first / times["new"].first
    yield "resuming at 60% of an epoch: time over a first batch", f"{ratio:.2f}", "about 1"


def growth(scale: float) -> Iterator[Row]:
    """The smaller dataset already has more blocks than are held at once."""
    found = []
    for files in 16, 160:
        with workloads.written("tabular", scale, files) as folder:

            def epoch(folder: os.PathLike[str] = folder) -> gl.Loader:
                return loader(workloads.pipeline("tabular", folder))

            seconds = timing.interleaved({"ours": epoch}, 3)["ours"].total
            found.append((timing.with_peak(partial(timing.timed, epoch))[1], seconds))
    memory, seconds = np.divide(found[1], found[0])
    yield "ten times the data: peak memory", f"{memory:.2f}", "at most 1.25"
    yield "ten times the data: time", f"{seconds:.1f}", "at most 13"


def waiting(scale: float) -> Iterator[Row]:
    with workloads.written("tabular", scale) as folder:
        ours = loader(workloads.pipeline("tabular", folder))
        step = 2 * timing.interleaved({"ours": ours.__iter__}, 1)["ours"].total / len(ours)
        batches, waited = iter(ours), 0.0
        next(batches)
        began, before = time.perf_counter(), ours.stats()["wait_seconds"]
        for _ in batches:
            time.sleep(step)
        waited = (ours.stats()["wait_seconds"] - before) / (time.perf_counter() - began)
    yield "waiting, where a step takes twice a batch's loading", f"{waited:.2%}", "under 2%"


def python_steps(scale: float) -> Iterator[Row]:
    """The loader's threads compete with such a step for the GIL."""

    def spin(seconds: float) -> None:
        """Use that much processor time, since Python's speed drifts on a shared machine."""
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            for _ in range(500):
                pass

    for name in workloads.BATCH_ROWS:
        with (
            workloads.written(name, scale) as folder,
            loader(workloads.pipeline(name, folder)) as ours,
        ):
            epoch = timing.interleaved({"ours": ours.__iter__}, 3)["ours"].total
            steps = [4 * epoch / len(ours)] * len(ours)

            def fed(steps: list[float] = steps, ours: gl.Loader = ours) -> Iterator[None]:
                return (spin(seconds) for _, seconds in zip(ours, steps, strict=True))

            times = timing.interleaved({"fed": fed, "alone": partial(map, spin, steps)}, 3)
        ratio = times["fed"].total / times["alone"].total
        yield f"{name} under pure-Python steps, over those alone", f"{ratio:.2f}", "at most 1.15"


def later_epochs(scale: float) -> Iterator[Row]:
    with workloads.written("tabular", scale) as folder:
        batches, ratios = workloads.pipeline("tabular", folder), []
        with loader(batches) as ours:
            step = 2 * timing.interleaved({"ours": ours.__iter__}, 1)["ours"].total / len(ours)

        def first_wait(ours: gl.Loader) -> float:
            began, waited = time.perf_counter(), 0.0
            for _ in ours:
                waited = waited or time.perf_counter() - began
                time.sleep(step)
            return waited

        for _ in range(3):
            with loader(batches) as ours:
                first, later = first_wait(ours), first_wait(ours)
            ratios.append(later / first)
    ratio = np.median(ratios)
    yield (
        "a later epoch's wait for its first batch, over the first's",
        f"{ratio:.3f}",
        "at most 0.1",
    )


def main() -> None:
    every = (
        cached_text,
        cached_windows,
        host_time,
        small_batches,
        start_up,
        resuming,
        growth,
        waiting,
        python_steps,
        later_epochs,
    )
    named = {measure.__name__: measure for measure in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=3)
    parser.add_argument("--only", nargs="+", default=list(named), choices=list(named))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    with tempfile.TemporaryDirectory() as os.environ["GPULOAD_CACHE_DIR"]:
        rows = (row for name in options.only for row in named[name](options.scale))
        timing.table(("measure", "result", "target"), rows)


if __name__ == "__main__":
    main()
