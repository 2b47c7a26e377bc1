import json
import re
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from gpuload import devices
from gpuload.cli.doctor import checks, command, loops, speed
from gpuload.devices.cpu import Cpu
from gpuload.errors import DeviceError

OPS = [check.name for check in checks.OPS if check.oracle]


def verdicts(out):
    rows = (re.split(r"  +", line) for line in out.partition("\ncheck ")[2].splitlines())
    names = {check.name for check in checks.CHECKS}
    return {name: cells for name, *cells in rows if name in names}


@pytest.fixture(autouse=True)
def little_to_time(monkeypatch):
    monkeypatch.setattr(speed, "ROWS", 4096)


@pytest.fixture
def gpu(monkeypatch):
    """A second device, without cuDF, which a test can make faulty."""
    device = Cpu()
    device.name = "cuda:0"
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "gpu", lambda ordinal: device)
    monkeypatch.setattr(command, "_has_cudf", lambda: False)
    return device


def flip_a_bit(monkeypatch, device):
    """Damage each slab that the device has finished."""
    lender, lent = device.lender, []

    def remembering(nbytes, dtypes):
        arrays, addresses = lender()(nbytes, dtypes)
        lent.extend(arrays)
        return arrays, addresses

    def damaging():
        while lent:
            lent.pop().view("uint8")[:1] ^= 1

    monkeypatch.setattr(device, "lender", lambda: remembering)
    monkeypatch.setattr(device, "synchronize", damaging)


def test_this_machine_is_healthy(gpuload):
    result = gpuload("doctor")
    assert (result.status, result.err) == (0, "")
    assert re.search(rf"^numpy +{np.__version__}\npyarrow +{pa.__version__}$", result.out, re.M)
    found = verdicts(result.out)
    assert len(found) == len(checks.OPS) + len(checks.FILES) + len(checks.TABLES)
    assert re.search(r"^arrow on cpu +[\d,]+ ms +[\d,]+ ms +\d+\.\d\d$", result.out, re.M)
    assert {verdict for row in found.values() for verdict in row} == {"ok"}


def test_a_cpu_that_disagrees_with_a_plain_loop_fails(gpuload, monkeypatch):
    flip_a_bit(monkeypatch, devices.CPU)
    result = gpuload("doctor", "--device", "cpu", "--only", *OPS)
    assert result.status == 1
    assert set(map(tuple, verdicts(result.out).values())) == {("FAILED",)}
    assert "window, arrow on cpu: the batches do not hold the file's values" in result.out


def test_a_gpu_that_agrees_passes_and_missing_cudf_is_named(gpuload, gpu):
    result = gpuload("doctor", "--only", "pack", "two loaders", "stream race")
    assert result.status == 0 and "cuDF was not checked" in result.out
    assert list(verdicts(result.out).values()) == [["ok", "ok"], ["ok", "ok"], ["ok", "-"]]


def test_one_wrong_bit_on_the_gpu_fails(gpuload, gpu, monkeypatch):
    flip_a_bit(monkeypatch, gpu)
    result = gpuload("doctor", "--only", "ragged", "integers")
    assert result.status == 1
    assert list(verdicts(result.out).values()) == [["ok", "FAILED"]] * 2
    assert "ragged, arrow on cuda:0: batch 0 differs from the CPU's in 'id', 'tokens'" in result.out
    assert "What to do: pass device='cpu' to Loader." in result.out


def _without_argsort(monkeypatch, gpu):
    def argsort(keys):
        raise RuntimeError("no kernel image\nis available")

    monkeypatch.setattr(gpu, "argsort", argsort)


def test_a_kernel_that_raises_fails_only_its_checks(gpuload, gpu, monkeypatch):
    _without_argsort(monkeypatch, gpu)
    result = gpuload("doctor", "--only", "shuffle, bucket", "ragged")
    assert list(verdicts(result.out).values()) == [["ok", "FAILED"], ["ok", "ok"]]
    assert result.status == 1 and "RuntimeError: no kernel image is available" in result.out


@pytest.mark.parametrize("crashes", [False, True])
def test_a_new_process_goes_on_where_the_gpu_no_longer_responds(gpuload, gpu, monkeypatch, crashes):
    def synchronize():
        raise DeviceError("an illegal memory access")

    def new_process(command, **options):
        del gpu.synchronize
        status, out = (-11, "") if crashes else gpuload(*command[3:])[:2]
        return subprocess.CompletedProcess(command, status, out, "")

    _without_argsort(monkeypatch, gpu)
    gpu.synchronize = synchronize
    monkeypatch.setattr(subprocess, "run", new_process)
    report = json.loads(
        gpuload("doctor", "--json", "--only", "shuffle, bucket", "pack", "speed").out
    )
    found = [result["verdict"] for result in report["results"]]
    assert found == ["ok", "FAILED", *["FAILED" if crashes else "ok"] * 4]
    assert len(report["timings"]) == (0 if crashes else 2)


def test_a_fault_of_cudfs_alone_names_the_other_reader(gpuload, gpu, monkeypatch):
    def loader(way, batches):
        kept = batches.take(9) if way.reader == "cudf" else batches
        return real(way._replace(reader="arrow"), kept)

    real = loops.Way.loader
    monkeypatch.setattr(command, "_has_cudf", lambda: True)
    monkeypatch.setattr(loops.Way, "loader", loader)
    result = gpuload("doctor", "--json", "--only", "decode")
    report = json.loads(result.out)
    assert (result.status, report["format"], report["passed"]) == (1, 1, False)
    assert report["machine"]["pyarrow"] == pa.__version__
    assert [(r["reader"], r["fault"], r["remedy"]) for r in report["results"][1:]] == [
        ("arrow", None, None),
        ("cudf", "9 batches, where the CPU has 10", "pass reader='arrow' to Loader"),
    ]


def test_a_gpu_that_cannot_be_used_is_an_error_after_the_versions(gpuload, gpu, monkeypatch):
    def unusable(ordinal):
        raise DeviceError("the GPU cannot be used")

    monkeypatch.setattr(devices, "gpu", unusable)
    result = gpuload("doctor")
    assert result.status == 1 and "pyarrow" in result.out and "cannot be used" in result.err
    assert json.loads(gpuload("doctor", "--json").out)["error"] == "the GPU cannot be used"


@pytest.mark.parametrize(("device", "gpus"), [("auto", 0), ("cpu", 1)])
def test_the_cpu_alone_is_checked_once_and_the_reason_is_true(gpuload, monkeypatch, device, gpus):
    monkeypatch.setattr(devices, "gpu_count", lambda: gpus)
    out = gpuload("doctor", "--device", device, "--only", "decode").out
    assert out.count("arrow on cpu") == 1
    assert "the CPU was checked" in out
    assert ("no NVIDIA GPU" in out) == (gpus == 0)
