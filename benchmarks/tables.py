"""Delta and Iceberg tables, against their plain files: ``python -m benchmarks.tables``."""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import deltalake
import numpy as np
import pyarrow as pa
from pyiceberg.catalog import load_in_memory

import gpuload as gl

from .timing import interleaved, table

BATCH_SIZE, FILES = 4096, 8
BUFFER_ROWS = 500_000  # About as many as one of gpuload's blocks.


def parts(rows: int) -> Iterator[pa.Table]:
    """Rows of a click log: a label, 13 floats and 8 ids."""
    rng, count = np.random.default_rng(0), rows // FILES
    for _ in range(FILES):
        columns = {"label": rng.integers(2, size=count, dtype=np.int32)}
        columns |= {f"dense_{n}": rng.random(count, np.float32) for n in range(13)}
        yield pa.table(columns | {f"id_{n}": rng.integers(10**4, size=count) for n in range(8)})


def loaded(rows: gl.Dataset) -> Callable[[], Iterator[dict[str, Any]]]:
    def epoch() -> Iterator[dict[str, Any]]:
        with gl.Loader(rows.shuffle().batch(BATCH_SIZE), "numpy", device="cpu") as loader:
            yield from loader

    return epoch


def shuffled_in_numpy(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Gather Arrow batches into a buffer, permute it, and cut it."""
    rng, held, rows = np.random.default_rng(0), [], 0

    def cut() -> Iterator[dict[str, Any]]:
        buffer, order = pa.Table.from_batches(held), rng.permutation(rows)
        columns = {name: buffer[name].to_numpy()[order] for name in buffer.column_names}
        for first in range(0, rows, BATCH_SIZE):
            yield {name: values[first : first + BATCH_SIZE] for name, values in columns.items()}

    for batch in map(pa.record_batch, batches):
        held.append(batch)
        if (rows := rows + len(batch)) >= BUFFER_ROWS:
            yield from cut()
            held, rows = [], 0
    if rows:
        yield from cut()


def compare(
    name: str, rows: gl.Dataset, files: list[str], scan: Callable[[], Iterable[Any]], rounds: int
) -> list[str]:
    epochs = {
        "table": loaded(rows),
        "files": loaded(gl.read_parquet(sorted(files))),
        "library": lambda: shuffled_in_numpy(scan()),
    }
    sums = {sum(int(batch["id_0"].sum()) for batch in epoch()) for epoch in epochs.values()}
    assert len(sums) == 1, "the loaders disagree"
    ours, plain, library = (times.total for times in interleaved(epochs, rounds).values())
    return [name, f"{ours:.2f} s", f"{ours / plain:.2f}", f"{ours / library:.2f}"]


def of_delta(folder: Path, rows: int, rounds: int) -> list[str]:
    for part in parts(rows):
        deltalake.write_deltalake(folder, part, mode="append")
    delta = deltalake.DeltaTable(folder)

    def query() -> Any:
        return deltalake.QueryBuilder().register("t", delta).execute("select * from t")

    return compare("Delta", gl.read_delta(delta), delta.file_uris(), query, rounds)


def of_iceberg(folder: Path, rows: int, rounds: int) -> list[str]:
    catalog = load_in_memory("bench", {"warehouse": str(folder)})
    catalog.create_namespace("bench")
    iceberg = catalog.create_table("bench.clicks", next(parts(FILES)).schema)
    for part in parts(rows):
        iceberg.append(part)
    files = [task.file.file_path for task in iceberg.scan().plan_files()]
    scan = iceberg.scan().to_arrow_batch_reader
    return compare("Iceberg", gl.read_iceberg(iceberg), files, scan, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of 2 million rows")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = int(2_000_000 * arguments.scale)
    header = (
        "A shuffled epoch",
        "gpuload",
        "Of read_parquet (at most 1.1)",
        "Of its library (below 1)",
    )
    with tempfile.TemporaryDirectory() as folder:
        formats = of_delta, of_iceberg
        table(
            header, (each(Path(folder, each.__name__), rows, arguments.rounds) for each in formats)
        )


if __name__ == "__main__":
    main()
