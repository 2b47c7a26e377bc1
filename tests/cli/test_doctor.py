import re

import numpy as np
import pyarrow as pa
import pytest

from gpuload import devices
from gpuload.cli import checks, doctor
from gpuload.devices.cpu import Cpu
from gpuload.errors import DeviceError


def verdicts(out):
    rows = (re.split(r"  +", line) for line in out.splitlines())
    names = {check.name for check in checks.CHECKS}
    return {name: cells for name, *cells in rows if name in names}


@pytest.fixture
def gpu(monkeypatch):
    """A second device, without cuDF, which a test can make faulty."""
    device = Cpu()
    device.name = "cuda:0"
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "gpu", lambda ordinal: device)
    monkeypatch.setattr(doctor, "_has_cudf", lambda: False)
    return device


def flip_a_bit(monkeypatch, device):
    """Damage each slab that the device collates."""
    lend, copy, lent = device.lend, device.copy, []

    def remembering(nbytes):
        lent.append(lend(nbytes))
        return lent[-1]

    def damaging(jobs):
        copy(jobs)
        while lent:
            lent.pop()[:1] ^= 1

    monkeypatch.setattr(device, "lend", remembering)
    monkeypatch.setattr(device, "copy", damaging)


def test_this_machine_is_healthy(gpuload):
    result = gpuload("doctor")
    assert (result.status, result.err) == (0, "")
    assert re.search(rf"^numpy +{np.__version__}\npyarrow +{pa.__version__}$", result.out, re.M)
    found = verdicts(result.out)
    assert len(found) == len(checks.CHECKS)
    assert {verdict for row in found.values() for verdict in row} == {"ok"}


def test_a_cpu_that_disagrees_with_a_plain_loop_fails(gpuload, monkeypatch):
    flip_a_bit(monkeypatch, devices.CPU)
    result = gpuload("doctor", "--device", "cpu")
    assert result.status == 1
    assert set(map(tuple, verdicts(result.out).values())) == {("FAILED",)}
    assert "window, arrow on cpu: the batches do not hold the file's values" in result.out


def test_a_gpu_that_agrees_passes_and_missing_cudf_is_named(gpuload, gpu):
    result = gpuload("doctor")
    assert result.status == 0 and "cuDF was not checked" in result.out
    assert verdicts(result.out)["pack"] == ["ok", "ok"]


def test_one_wrong_bit_on_the_gpu_fails(gpuload, gpu, monkeypatch):
    flip_a_bit(monkeypatch, gpu)
    result = gpuload("doctor")
    assert result.status == 1
    assert set(map(tuple, verdicts(result.out).values())) == {("ok", "FAILED")}
    assert re.search(
        r"ragged, arrow on cuda:0: '\w+' differs from the CPU's in batch 0", result.out
    )


def test_a_kernel_that_raises_fails_only_its_checks(gpuload, gpu, monkeypatch):
    def argsort(keys):
        raise RuntimeError("no kernel image\nis available")

    monkeypatch.setattr(gpu, "argsort", argsort)
    result = gpuload("doctor")
    found = verdicts(result.out)
    assert (result.status, found["decode"], found["shuffle, bucket"][1]) == (
        1,
        ["ok"] * 2,
        "FAILED",
    )
    assert "RuntimeError: no kernel image is available" in result.out


def test_cudf_is_compared_too(gpuload, gpu, monkeypatch):
    load = doctor._load

    def short_of_a_batch(check, path, device, reader):
        return load(check, path, device, "arrow")[reader == "cudf" :]

    monkeypatch.setattr(doctor, "_has_cudf", lambda: True)
    monkeypatch.setattr(doctor, "_load", short_of_a_batch)
    result = gpuload("doctor")
    assert (result.status, verdicts(result.out)["decode"]) == (1, ["ok", "ok", "FAILED"])
    assert "decode, cudf on cuda:0: 9 batches, where the CPU has 10" in result.out


def test_a_gpu_that_cannot_be_used_is_an_error_after_the_versions(gpuload, gpu, monkeypatch):
    def unusable(ordinal):
        raise DeviceError("the GPU cannot be used")

    monkeypatch.setattr(devices, "gpu", unusable)
    result = gpuload("doctor")
    assert result.status == 1 and "pyarrow" in result.out and "cannot be used" in result.err
