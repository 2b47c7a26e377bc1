"""What tests in several folders need."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write(folder, columns, *, group_rows=None, files=1, **options):
    """Write a table, or a dict of columns, as ``files`` files, and return the folder."""
    table = pa.table(columns)
    folder.mkdir(parents=True, exist_ok=True)
    edges = np.linspace(0, len(table), files + 1).astype(int)
    for i in range(files):
        part = table.slice(edges[i], edges[i + 1] - edges[i])
        pq.write_table(part, folder / f"part-{i}.parquet", row_group_size=group_rows, **options)
    return folder


def plain(value):
    """Batches, rows and arrays as Python's dicts and lists, which compare with ``==``."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__iter__") and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return value


def column(items, name):
    """One key of every row or batch."""
    return [plain(item[name]) for item in items]


def flat(lists):
    return [item for inner in lists for item in inner]


def python(code, *arguments, timeout=120, **environment):
    """Run code in a new interpreter."""
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | environment,
    )


def run(loader):
    """One epoch's batches, without asking for ``len`` as ``list`` would."""
    return [plain(batch) for batch in loader]
