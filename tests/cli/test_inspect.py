import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import write

EMPTY_LISTS = pa.array([[], []], pa.list_(pa.int64()))


@pytest.fixture
def report(gpuload):
    def run(*arguments):
        result = gpuload("inspect", "--json", *arguments)
        assert (result.status, result.err) == (0, "")
        return json.loads(result.out)

    return run


def test_counts_types_readers_and_lengths(report, tmp_path):
    columns = {
        "tokens": [[0] * n for n in np.random.default_rng(0).permutation(100) + 1],
        "half": np.zeros(100, np.float16),
    }
    folder = write(tmp_path / "day=3", columns, files=2, group_rows=20, compression="zstd")
    found = report(tmp_path)
    assert [found[key] for key in ("files", "row_groups", "rows", "blocks")] == [2, 6, 100, 1]
    assert found["stored_bytes"] == sum(path.stat().st_size for path in folder.iterdir())
    assert (found["codecs"], found["measured_rows"]) == (["zstd"], 100)
    assert found["columns"]["tokens"] == {
        "dtype": "int64",
        "shape": [None],
        "reader": "cudf",
        "reason": None,
        "lengths": {"min": 1, "p50": 50, "p90": 90, "p99": 99, "max": 100},
    }
    assert [found["columns"][name]["reader"] for name in ("half", "day")] == ["arrow", "path"]
    assert "float16" in found["columns"]["half"]["reason"]


def test_the_text_has_the_same_facts(gpuload, tmp_path):
    write(tmp_path, {"tokens": [[1] * 1200, [1] * 1300], "x": [1.0, 2.0]})
    lines = [line.split() for line in gpuload("inspect", tmp_path).out.splitlines()]
    assert ["rows", "2"] in lines and ["tokens", "int64[?]", "cudf"] in lines
    assert ["tokens", "1,200", "1,200", "1,300", "1,300", "1,300"] in lines
    assert lines[-1] == ["The", "layout", "looks", "fine."]


def test_large_data_is_sampled_from_end_to_end(gpuload, report, tmp_path):
    write(tmp_path, {"tokens": [[0] * (100 + row // 10) for row in range(400)]}, group_rows=10)
    found = report(tmp_path, "--block-bytes", 80_000)
    lengths = found["columns"]["tokens"]["lengths"]
    assert 50 <= found["measured_rows"] <= 100 and lengths["min"] < 105 and lengths["max"] > 134
    assert "in a sample of" in gpuload("inspect", tmp_path, "--block-bytes", 80_000).out


def test_a_file_without_rows(gpuload, report, tmp_path):
    write(tmp_path, {"tokens": pa.array([], pa.list_(pa.int32()))})
    found = report(tmp_path)
    assert (found["rows"], found["columns"]["tokens"]["lengths"], found["advice"]) == (0, None, [])
    assert gpuload("inspect", tmp_path).status == 0


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"x": np.arange(30_000)}, {"group_rows": 10_000}, "Pass block_bytes=240000"),
        ({"x": range(200)}, {"group_rows": 2}, "row groups are small"),
        ({"x": range(200)}, {"files": 100}, "fewer files"),
        ({"x": [1]}, {"compression": "gzip"}, "gzip"),
        ({"x": [1], "name": ["a"]}, {}, "'name' will be Python objects"),
        ({"x": [1, None], "y": [1.0, None], "z": EMPTY_LISTS}, {}, "the nulls of 'x' have"),
        ({"x": [[0] * 10] * 50 + [[0] * 100] * 50}, {}, "bucket or pack"),
    ],
)
def test_each_fault_of_layout_gets_its_advice(report, tmp_path, columns, options, words):
    (advice,) = report(write(tmp_path, columns, **options), "--block-bytes", 100_000)["advice"]
    assert words in advice


def test_columns_narrows_the_view_to_what_the_files_share(gpuload, report, tmp_path):
    pq.write_table(pa.table({"x": [1], "y": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": [1], "y": ["1"]}), tmp_path / "b.parquet")
    assert "b.parquet" in gpuload("inspect", tmp_path).err
    assert list(report(tmp_path, "--columns", "x")["columns"]) == ["x"]


def test_a_chunk_whose_type_contradicts_the_schema_does_not_end_the_process(report, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": [1, None, 3]}), path)
    int64, int32 = b"\x1c\x15\x04\x19", b"\x1c\x15\x02\x19"  # The start of a chunk's entry.
    path.write_bytes(path.read_bytes().replace(int64, int32))
    assert pq.read_metadata(path).row_group(0).column(0).physical_type == "INT32"
    assert report(path)["rows"] == 3
