"""Next-item windows against a vectorised NumPy loop: ``python -m benchmarks.next_item``.

Both read the same files, shuffle the windows of each user's history and pad them on the left.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpuload as gl

from . import timing, workloads
from .workloads import Batch

HISTORY, BATCH_ROWS = 50, 1024


def write(folder: Path, users: int) -> None:
    """Most histories are short and a few are very long, with a mean of about 50 items."""
    random = np.random.default_rng(0)
    for file, ids in enumerate(np.array_split(np.arange(users), workloads.FILES)):
        user = ids.repeat(2 + random.lognormal(3.3, 1.1, len(ids)).astype(int))
        item = (1e6 ** random.random(len(user))).astype(np.int32)
        table, path = pa.table({"user": user, "item": item}), folder / f"part-{file}.parquet"
        pq.write_table(table, path, row_group_size=len(user) // workloads.GROUPS_PER_FILE + 1)


def with_gpuload(folder: Path) -> Iterator[Batch]:
    rows = gl.read_parquet(folder)
    windows = rows.window(HISTORY, 1, horizon=1, by="user", anchor="end", min_size=1).shuffle()
    layouts = {"item": gl.Padded(side="left", width=HISTORY, mask="mask", length=None)}
    with gl.Loader(windows.batch(BATCH_ROWS, layouts=layouts), "numpy", device="cpu") as loader:
        yield from loader


def with_numpy(folder: Path) -> Iterator[Batch]:
    table = pq.read_table(folder)
    user, item = (table[name].to_numpy() for name in ("user", "item"))
    begins = np.flatnonzero(np.diff(user, prepend=-1))
    before = np.arange(len(user)) - begins.repeat(np.diff(begins, append=len(user)))
    targets, back = (
        np.random.default_rng(0).permutation(before.nonzero()[0]),
        np.arange(-HISTORY, 0),
    )
    for first in range(0, len(targets), BATCH_ROWS):
        rows = targets[first : first + BATCH_ROWS, None]
        mask = before[rows] >= -back
        history = item.take(rows + back, mode="clip") * mask
        yield {"user": user[rows[:, 0]], "item": history, "mask": mask, "item_future": item[rows]}


def totals(batches: Iterator[Batch]) -> dict[str, list[int]]:
    """Each key's sum over all windows, for each place in a window."""
    sums: Batch = {}
    for batch in batches:
        sums = {key: sums.get(key, 0) + array.sum(0) for key, array in batch.items()}
    return {key: total.tolist() for key, total in sums.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpuload-benchmark-") as name:
        write(folder := Path(name), round(200_000 * options.scale))
        assert totals(with_gpuload(folder)) == totals(with_numpy(folder))
        contenders = {"ours": lambda: with_gpuload(folder), "NumPy": lambda: with_numpy(folder)}
        times = timing.interleaved(contenders, options.rounds)
    ratio = times["NumPy"].total / times["ours"].total
    measure = "next-item windows with left padding: speed over a NumPy loop's"
    timing.table(("measure", "result", "target"), [(measure, f"{ratio:.2f}", "at least 3")])


if __name__ == "__main__":
    main()
