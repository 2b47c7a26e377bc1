"""Tables give the CPU's bytes on the GPU: renamed, added and widened columns, and deleted rows."""

import pyarrow as pa
import pytest

import gpuload as gl
from tests.cuda.compare import assert_same
from tests.cuda.conftest import READERS
from tests.sources import lakehouse

DEAD = {*range(0, 120, 7), *range(30, 80)}


def batches(rows):
    return rows.shuffle().bucket("tokens", max_tokens=24)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("block_bytes", [300, 10**6])
def test_a_delta_table(tmp_path, reader, block_bytes):
    features = {"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}
    rows = lakehouse.numbered(0, 120).rename_columns({"x": "tokens"})
    lakehouse.deltalake.write_deltalake(tmp_path, rows, partition_by="k", configuration=features)
    lakehouse.delete_in_delta(tmp_path, DEAD)
    assert_same(lambda: batches(gl.read_delta(tmp_path, block_bytes=block_bytes)), reader)


@pytest.mark.parametrize("reader", READERS)
def test_an_iceberg_table(tmp_path, reader):
    from pyiceberg.types import DoubleType, LongType

    rows = lakehouse.numbered(0, 120)
    rows = rows.set_column(0, "id", rows["id"].cast(pa.int32()))
    table = lakehouse.iceberg_table(tmp_path, rows.schema)
    table.append(rows)
    lakehouse.delete_in_iceberg(table, DEAD)
    with table.update_schema() as schema:
        schema.rename_column("x", "tokens").update_column("id", LongType())
        schema.add_column("added", DoubleType())
    assert_same(lambda: batches(gl.read_iceberg(table, block_bytes=1000)), reader)
