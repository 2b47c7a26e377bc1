"""The GPU benchmark runs. Its figures mean nothing here."""

import importlib

import pytest

from tests.cuda.conftest import READERS
from tests.cuda.standins import frameworks


@pytest.mark.standins
def test_every_measure_is_taken_for_every_workload(monkeypatch, capsys):
    torch = frameworks.torch(monkeypatch)
    benchmark = importlib.import_module("benchmarks.gpu")
    monkeypatch.setattr(benchmark.peers, "torch", torch)
    benchmark.main(["--scale=0.0005", "--rounds=1"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[3:]]
    assert len(rows) == 3 * (2 + len(READERS))
    assert all(float(row[4].rstrip("%")) >= 0 for row in rows)
