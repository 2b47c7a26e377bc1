"""The GPU benchmark runs. Its figures mean nothing here."""

import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.cuda.conftest import READERS


class _Tensor(np.ndarray):
    def split(self, rows):
        return [self[first : first + rows] for first in range(0, len(self), rows)]

    def to(self, device):
        return self


@pytest.mark.standins
def test_every_measure_is_taken_for_every_workload(monkeypatch, capsys):
    torch = SimpleNamespace(
        from_numpy=lambda array: array.view(_Tensor),
        from_dlpack=lambda capsule: capsule,
        cuda=SimpleNamespace(is_available=lambda: True),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    benchmark = importlib.import_module("benchmarks.gpu")
    monkeypatch.setattr(benchmark.peers, "torch", torch)
    benchmark.main(["--scale=0.0005", "--rounds=1"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[3:]]
    assert len(rows) == 3 * (2 + len(READERS))
    assert all(float(row[4].rstrip("%")) >= 0 for row in rows)
