import subprocess
import sys

import pytest

from tests.helpers import write


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write(tmp_path / "good", {"tokens": [[1], [2, 3], []], "x": [0.5, 0.2, 0.1], "k": [1, 2, 1]})
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "good/part-0.parquet").read_bytes()[:-20])
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("", 2, "COMMAND"),
        ("train", 2, "invalid choice"),
        ("inspect", 2, "PATH"),
        ("inspect nowhere", 1, "nowhere"),
        ("inspect cut.parquet", 1, "truncated"),
        ("inspect good --columns token", 1, "did you mean 'tokens'"),
        ("inspect good --block-bytes 0", 1, "at least 1"),
        ("inspect nothing://bucket/data", 1, "nothing"),
        ("index nowhere", 1, "nowhere"),
        ("index good --lengths x", 1, "no list and no length"),
        ("index good --by k", 1, "comes back"),
        ("index good --time x", 1, "falls from"),
        ("index good --max-gap 3", 1, "needs a time column"),
        ("index good --time x --max-gap soon", 2, "'soon' is not a number"),
        ("doctor --device tpu", 1, "device must be"),
        ("doctor --device cuda:99", 1, "cuda:99"),
        ("demo --keep cut.parquet", 1, "cut.parquet"),
    ],
)
def test_an_error_is_one_line_and_a_non_zero_status(gpuload, folder, command, status, words):
    result = gpuload(*command.split())
    (line,) = result.err.splitlines()
    assert result.status == status
    assert line.startswith("gpuload: error: ") and words in line


def test_the_module_runs_as_the_command(folder):
    command = [sys.executable, "-m", "gpuload", "inspect", "nowhere"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_a_closed_pipe_is_not_reported(folder):
    command = [sys.executable, "-m", "gpuload", "inspect", "good"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
