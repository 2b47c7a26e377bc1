"""A sort that cannot fit says so at once, and one that can is not refused."""

import numpy as np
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
    return write(tmp_path / "data", columns | {"id": range(ROWS)}, group_rows=100, files=2)


def in_order(rows):
    return sorted(plain(rows), key=lambda row: (row["user"], row[ODD]))


def test_it_is_refused_after_a_sample_and_its_recipe_sorts(folder, tmp_path, monkeypatch):
    pytest.importorskip("duckdb")
    rows, seen = gl.read_parquet(folder, block_bytes=10_000), []
    watched = rows.filter(lambda frame: seen.append(len(frame)) or frame["id"] >= 0)
    with pytest.raises(gl.DeviceError, match="sort does not fit the memory of cpu") as raised:
        next(iter(gl.Loader(watched.sort("user", ODD).batch(4), device="cpu")))
    assert sum(seen) <= ROWS // 4

    monkeypatch.chdir(tmp_path)
    exec(str(raised.value).splitlines()[-1].strip(), {"files": list(map(str, folder.iterdir()))})
    assert plain(gl.read_parquet("sorted.parquet")) == in_order(rows)


def test_what_a_filter_or_select_leaves_may_fit(folder):
    rows = gl.read_parquet(folder, block_bytes=10_000)
    few = rows.filter(lambda frame: frame["id"] < ROWS // 4)
    assert plain(few.sort("user", ODD)) == in_order(few)
    assert column(rows.select(ODD).sort(ODD), ODD) == list(range(ROWS))
