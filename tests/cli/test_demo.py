import re
import sysconfig

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from gpuload.cli import corpus


@pytest.fixture
def library(tmp_path, monkeypatch):
    root = tmp_path / "lib"
    for name in "json", "site-packages":
        (root / name).mkdir(parents=True)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(root))
    return root


def test_the_demo_reports_the_padding_of_the_file_that_it_wrote(gpuload, tmp_path):
    result = gpuload("demo", "--keep", tmp_path / "corpus")
    assert (result.status, result.err) == (0, "")
    lengths = pc.list_value_length(pq.read_table(tmp_path / "corpus")["tokens"]).to_numpy()
    assert re.match(r"device +(cpu|cuda:\d)", result.out)
    assert f"{len(lengths):,} paragraphs" in result.out

    plain, bucketed, windowed = map(float, re.findall(r" M +([\d.]+)%", result.out))
    assert plain > 50 and bucketed < 3 and windowed == 0
    positions = float(re.search(r"gives the model ([\d.]+) M", result.out)[1])
    assert positions == pytest.approx(lengths.sum() / (1 - bucketed / 100) / 1e6, abs=0.06)
    windows = ((lengths[lengths >= 128] - 128) // 32 + 1).sum()
    assert re.search(rf"batch\(128\) +{-(-windows // 128):,} ", result.out)


def test_paragraphs_are_the_bytes_between_blank_lines(library):
    (library / "json/a.py").write_bytes(b"one\ntwo\n\n  \n    three\n\n" + b"x" * 2000)
    (library / "site-packages/b.py").write_text("not Python's")
    rows = corpus.paragraphs().to_pylist()
    assert [bytes(row["tokens"]) for row in rows] == [b"one\ntwo", b"    three", b"x" * 1024]
    assert [(row["id"], row["file"]) for row in rows] == [(i, "json/a.py") for i in range(3)]


def test_a_python_without_sources_is_an_error(gpuload, library):
    result = gpuload("demo")
    assert result.status == 1 and "no source files" in result.err
