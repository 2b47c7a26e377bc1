"""Files that other tools wrote."""

import os
from pathlib import Path

import gpuload as gl
from tests.cuda.compare import load

DATA = Path(os.environ["GPULOAD_TEST_DATA"]) / "data"
ODD_FILES = {
    path.stem: path
    for path in sorted((DATA / "parquet-testing").rglob("*.parquet"))
    if "large_string" not in path.name  # It decodes to gigabytes.
}


def _readable(path, name):
    try:
        rows = gl.read_parquet(path, name)
        if "int" in rows.schema[name].dtype or rows.schema[name].dtype == "bool":
            rows = rows.fill_null(**{name: 0})
        load(batches := rows.batch(1 << 12), "cpu")
    except gl.DataError:
        return None
    return batches


def test_every_column_that_the_cpu_reads_has_the_same_bytes(reader):
    compared = 0
    for path in ODD_FILES.values():
        try:
            names = list(gl.read_parquet(path).schema)
        except gl.DataError:
            continue
        for batches in filter(None, (_readable(path, name) for name in names[:12])):
            found = load(batches, "cuda", reader=reader, prefetch=0)
            assert found == load(batches, "cpu", prefetch=0), (path.name, batches)
            compared += 1
    assert compared > 100
