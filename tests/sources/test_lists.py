"""A list of paths is read as it stands, with a warning where that is likely a mistake."""

import itertools
import random
import sys
import warnings

import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import column, flat, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def values(paths):
    return column(gl.read_parquet(paths), "x")


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["", "b"], [1, 2, 3, 3]),
        (["a/part-1.parquet", "a"], [2, 1, 2]),
        (["*/part-0.parquet", "a/*"], [1, 3, 1, 2]),
    ],
)
def test_paths_that_overlap(tmp_path, paths, expected):
    write(tmp_path / "a", {"x": [1, 2]}, files=2)
    write(tmp_path / "b", {"x": [3]})
    with pytest.warns(UserWarning, match="overlap") as caught:
        assert values([tmp_path / path for path in paths]) == expected
    assert len(caught) == 1


def test_the_same_path_twice_and_disjoint_paths_are_no_mistake(tmp_path):
    a, b = write(tmp_path / "a", {"x": [1, 2]}, files=2), write(tmp_path / "b", {"x": [3]})
    assert values([a, b, f"{a}/"]) == [1, 2, 3, 1, 2]
    assert values([a / "*0.parquet", a / "*1.parquet"]) == [1, 2]


@pytest.mark.parametrize("seed", range(4))
def test_random_lists_give_each_paths_rows_and_warn_just_if_two_share_a_file(tmp_path, seed):
    draw = random.Random(seed)
    meanings = {"": list(range(9))}
    for i, folder in enumerate("abc"):
        meanings[folder] = meanings[f"{folder}/*"] = [3 * i, 3 * i + 1, 3 * i + 2]
        meanings[f"*/part-{i}.parquet"] = [i, i + 3, i + 6]
        meanings |= {f"{folder}/part-{j}.parquet": [3 * i + j] for j in range(3)}
        write(tmp_path / folder, {"x": meanings[folder]}, files=3)
    for _ in range(15):
        paths = draw.choices(list(meanings), k=draw.randint(1, 4))
        pairs = itertools.combinations(set(paths), 2)
        overlap = any(set(meanings[a]) & set(meanings[b]) for a, b in pairs)
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert values([tmp_path / path for path in paths]) == flat(map(meanings.get, paths))
        assert len(caught) == overlap, paths


@pytest.fixture
def table(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for value in 1, 2:
        rows = pa.table({"x": [value], "key": ["a b/c%"]})
        deltalake.write_deltalake(tmp_path, rows, mode="overwrite", partition_by="key")
    return deltalake.DeltaTable(tmp_path)


def test_a_dead_file_of_a_delta_table(table, tmp_path):
    assert values(table.file_uris()) == [2]
    with pytest.warns(UserWarning, match="1 of the listed files.*Delta table"):
        assert sorted(values(sorted(tmp_path.glob("*/*.parquet")))) == [1, 2]


def test_nothing_is_said_without_deltalake_or_a_readable_log(table, tmp_path, monkeypatch):
    files = sorted(tmp_path.glob("*/*.parquet"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "deltalake", None)
        assert sorted(values(files)) == [1, 2]
    for entry in tmp_path.glob("_delta_log/*.json"):
        entry.write_text("damaged")
    assert sorted(values(files)) == [1, 2]


def test_a_file_with_a_deletion_vector(outside):
    pytest.importorskip("deltalake")
    with pytest.warns(UserWarning, match="Delta table"):
        gl.read_parquet(list(outside.glob("data/delta/table-with-dv-small/*.parquet")))
