"""Bucketed rows whose epochs differ in length, and a record of the rows that a trainer saw."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpuload as gl

ROWS = 48


def dataset(folder):
    """Each row's tokens are its number, so that a model's arguments say which rows they are."""
    if not folder.exists():
        lengths = np.random.default_rng(3).integers(2, 24, ROWS)
        table = pa.table({"input_ids": [[row] * n for row, n in enumerate(lengths)]})
        folder.mkdir()
        pq.write_table(table, folder / "rows.parquet", row_group_size=3)
    return gl.read_parquet(folder, block_bytes=2400).shuffle(seed=1)


def bucketed(folder):
    layouts = {"input_ids": gl.Padded(mask="attention_mask")}
    return dataset(folder).bucket("input_ids", max_tokens=110, layouts=layouts)


def flat(lists):
    return [item for inner in lists for item in inner]


def rows_of(batch):
    return batch["input_ids"][:, 0].tolist()


def epochs(batches, count, **ranks):
    """What a plain loop is given."""
    loader = gl.Loader(batches.map(rows_of), "torch", **ranks)
    return [list(loader) for _ in range(count)]


def check_two_processes(command, folder):
    """Run a script that trains two epochs on two ranks, and ends with ``record``."""
    batches = bucketed(folder / "data")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [sys.executable, *(part.format(port=port) for part in command), folder],
        env=os.environ | loopback,
        cwd=folder,
        check=True,
        timeout=300,
    )
    seen = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    for rank in range(2):
        expected = epochs(batches, 3, rank=rank, world_size=2)
        steps = len(expected[0])
        assert seen[rank] == flat(expected)[: 2 * steps]
    assert sorted(flat(seen[0][:steps] + seen[1][:steps])) == list(range(ROWS))
    return seen


def record(folder, rank, seen):
    (folder / f"{rank}.json").write_text(json.dumps(seen))
