"""A sort that cannot fit says so at once, and one that can is not refused."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import gpuload as gl
from gpuload.devices.cpu import Cpu
from tests.helpers import column, plain, write

ROWS = 6400
ODD = """it's "time" """


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Rows of 24 bytes, with room for just one copy of them."""
    random = np.random.default_rng(0)
    columns = {"user": random.integers(9, size=ROWS), ODD: random.permutation(ROWS)}
    monkeypatch.setattr(Cpu, "available", lambda self: 24 * ROWS)
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "data", columns | {"id": range(ROWS)}, group_rows=100, files=2)


def by_the_recipe(error):
    exec(str(error).partition("\n\n")[2], {})
    return plain(gl.read_parquet("sorted.parquet"))


def in_order(rows):
    return sorted(plain(rows), key=lambda row: (row["user"], row[ODD]))


def test_it_is_refused_after_a_sample_and_its_recipe_sorts(folder):
    pytest.importorskip("duckdb")
    rows, seen = gl.read_parquet(folder, block_bytes=10_000), []
    watched = rows.filter(lambda frame: seen.append(len(frame)) or frame["id"] >= 0)
    with pytest.raises(gl.DeviceError, match="sort does not fit the memory of cpu") as raised:
        next(iter(gl.Loader(watched.sort("user", ODD).batch(4), device="cpu")))
    assert sum(seen) <= ROWS // 4

    assert by_the_recipe(raised.value) == in_order(rows)


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_the_recipe_for_a_table_leaves_out_its_deleted_rows(folder, tmp_path, format):
    pytest.importorskip("duckdb")
    from tests.sources.lakehouse import SqlCatalog, deltalake

    stored, path = pq.read_table(folder), tmp_path / "table"
    if format == "delta":
        deltalake.write_deltalake(path, stored)
        deltalake.DeltaTable(path).delete("id < 50")
        rows = gl.read_delta(path, block_bytes=10_000)
    else:
        catalog = SqlCatalog("c", uri="sqlite:///catalog.db", warehouse=path.as_uri())
        catalog.create_namespace("n")
        (table := catalog.create_table("n.t", stored.schema)).append(stored)
        table.delete("id < 50")
        rows = gl.read_iceberg(table, block_bytes=10_000)
    with pytest.raises(gl.DeviceError) as raised:
        list(rows.sort("user", ODD))
    assert len(found := by_the_recipe(raised.value)) == ROWS - 50
    assert found == in_order(rows)


def test_what_a_filter_or_select_leaves_may_fit(folder):
    rows = gl.read_parquet(folder, block_bytes=10_000)
    few = rows.filter(lambda frame: frame["id"] < ROWS // 4)
    assert plain(few.sort("user", ODD)) == in_order(few)
    assert column(rows.select(ODD).sort(ODD), ODD) == list(range(ROWS))
