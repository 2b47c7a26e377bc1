"""How long gpuload's own threads hold the GIL, as a share of an epoch's processor time."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import gpuload as gl

from . import timing, workloads

RATE = 100  # Samples a second, as by default.
_SAMPLES = re.compile(r"thread \(\w+\): gpuload[^;]*;(?:.*;)?(.*) (\d+)$", re.MULTILINE)
_EPOCHS = "import sys; from benchmarks.gil import epochs; epochs(*sys.argv[1:])"


def epochs(name: str, folder: str, rounds: str) -> None:
    """Print the processor time of some epochs. The warm-up has no threads, so it is not counted."""
    batches = workloads.pipeline(name, Path(folder))
    timing.timed(lambda: gl.Loader(batches, "torch", device="cpu", prefetch=0))
    began = time.process_time()
    with gl.Loader(batches, "torch", device="cpu") as loader:
        for _ in range(int(rounds)):
            timing.timed(loader.__iter__)
    print("processor time:", time.process_time() - began, flush=True)


def shares(name: str, folder: Path, rounds: int, *options: str) -> Counter[str]:
    """For each line of Python at which gpuload's threads held the GIL, its share of the time."""
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--threads"]
        spy += ["--format", "raw", "--rate", str(RATE), "--output", stacks.name, *options]
        command = [*spy, "--", sys.executable, "-c", _EPOCHS, name, str(folder), str(rounds)]
        # py-spy may fail once it has written its samples, if the process ended before it looked.
        said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
        seconds = float(said.split("processor time:")[1].split()[0])
        found = Counter[str]()
        for line, samples in _SAMPLES.findall(stacks.read()):
            found[line] += int(samples) / RATE / seconds
    if not found:
        raise SystemExit(f"py-spy has no samples of gpuload's threads: {said}")
    return found


def main() -> None:
    names = list(workloads.BATCH_ROWS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=names, choices=names)
    parser.add_argument("--scale", type=float, default=3, help="1 is about 250 MB, decoded")
    parser.add_argument("--rounds", type=int, default=60, help="60 give ±0.3 points")
    parser.add_argument("--lines", type=int, default=0, help="also show so many of the busiest")
    parser.add_argument("--nonblocking", action="store_true", help="py-spy's; see below")
    parser.epilog = (
        "py-spy pauses the process for each sample, and its pauses count as time with the GIL. "
        "With --nonblocking it does not, but it drops the samples whose stacks change meanwhile."
    )
    options = parser.parse_args()
    spy_options = ["--nonblocking"] * options.nonblocking

    def rows() -> Iterator[tuple[str, str, str]]:
        for name in options.workloads:
            with workloads.written(name, options.scale) as folder:
                found = shares(name, folder, options.rounds, *spy_options)
            yield f"{name}: the GIL's share of processor time", f"{found.total():.1%}", "at most 6%"
            for line, share in found.most_common(options.lines):
                yield line, f"{share:.2%}", ""

    with tempfile.TemporaryDirectory() as os.environ["GPULOAD_CACHE_DIR"]:
        timing.table(("measure", "result", "target"), rows())


if __name__ == "__main__":
    main()
