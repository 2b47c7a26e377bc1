"""The hand-off of arrays on the GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpuload as gl
from tests.cuda.compare import sample
from tests.helpers import plain


def _batches():
    rows = gl.from_frame(sample().select(["label", "flag", "x", "small", "image"]))
    return rows.cast(label="uint16", x="bfloat16").shuffle().bucket("small", batch_size=16)


def _described(framework, device):
    with gl.Loader(_batches(), framework, device=device, reader="arrow") as loader:
        return [{key: (str(a.dtype), plain(a)) for key, a in batch.items()} for batch in loader]


@pytest.mark.hardware
def test_torch_gets_the_cpus_tensors_on_the_gpu():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        assert _described("torch", "cuda") == _described("torch", "cpu")
    batch = next(iter(gl.Loader(_batches(), "torch", device="cuda", reader="arrow")))
    assert all(tensor.is_cuda and tensor.is_contiguous() for tensor in batch.values())


@pytest.mark.hardware
def test_jax_gets_the_cpus_values_on_the_gpu():
    pytest.importorskip("jax")
    assert _described("jax", "cuda") == _described("numpy", "cpu")
    batch = next(iter(gl.Loader(_batches(), "jax", device="cuda", reader="arrow")))
    assert {array.device.platform for array in batch.values()} == {"gpu"}


@pytest.mark.hardware
def test_a_function_gets_dlpack_objects(cupy):
    assert _described(cupy.from_dlpack, "cuda") == _described("numpy", "cpu")


@pytest.mark.standins
def test_torch_is_given_capsules_that_wait_for_no_stream(cupy, monkeypatch):
    streams, export = [], cupy.ndarray.__dlpack__

    def noting(array, *, stream):
        streams.append(stream)
        return export(array)

    def from_capsule(capsule):
        return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))

    torch = SimpleNamespace(
        from_dlpack=from_capsule, cuda=SimpleNamespace(is_available=lambda: True)
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(cupy.ndarray, "__dlpack__", noting)
    batches = gl.from_frame({"x": np.uint16([1, 65_535])}).batch(2)
    (batch,) = gl.Loader(batches, "torch", device="cuda")
    assert (batch["x"].dtype, batch["x"].tolist(), streams) == (np.int32, [1, 65_535], [-1])


@pytest.mark.standins
def test_a_torch_without_cuda_gets_the_cpu_with_a_warning(monkeypatch):
    torch = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False))
    torch.from_dlpack = torch.from_numpy = np.array
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.warns(UserWarning, match="install its CUDA build"):
        (batch,) = gl.Loader(gl.from_frame({"x": [1]}).batch(1), "torch")
    assert batch["x"].tolist() == [1]
