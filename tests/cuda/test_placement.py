"""Which GPU the batches land on."""

import pytest

import gpuload as gl
from tests.cuda.standins import frameworks, runtime

pytestmark = [pytest.mark.standins, pytest.mark.filterwarnings("error")]


def _gpus_used(framework, device="auto"):
    with gl.Loader(
        gl.from_frame({"x": [1]}).batch(1), framework, device=device, reader="arrow"
    ) as it:
        assert [batch["x"].tolist() for batch in it] == [[1]]
    return runtime.contexts


@pytest.mark.parametrize("framework", ["torch", None])
@pytest.mark.parametrize(
    ("current", "local_rank", "expected"),
    [(1, None, 1), (1, "0", 1), (None, "1", 1), (0, "0", 0), (None, None, 0)],
    ids=["mp.spawn", "Lightning's devices", "torchrun", "rank 0", "one process"],
)
def test_torchs_device_comes_before_the_rank(monkeypatch, framework, current, local_rank, expected):
    frameworks.torch(monkeypatch, current)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert _gpus_used(framework) == {expected}


def test_a_rank_that_left_torch_on_the_first_gpu_is_warned(monkeypatch):
    frameworks.torch(monkeypatch, 0)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.warns(UserWarning, match=r"torch\.cuda\.set_device\(1\)"):
        assert _gpus_used("torch") == {1}


def test_a_named_gpu_is_taken_whatever_torch_uses(monkeypatch):
    frameworks.torch(monkeypatch, 1)
    assert _gpus_used("torch", "cuda:0") == {0}


@pytest.mark.parametrize(
    ("local", "local_rank", "expected"), [([1], 0, 1), ([0], 1, 0), ([0, 1], 1, 1)]
)
def test_jaxs_only_device_comes_before_the_rank(monkeypatch, local, local_rank, expected):
    frameworks.jax(monkeypatch, local)
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    assert _gpus_used("jax") == {expected}


def test_jaxs_default_device_is_taken(monkeypatch):
    jax = frameworks.jax(monkeypatch, [0, 1])
    jax.config.jax_default_device = jax.local_devices()[1]
    assert _gpus_used("jax") == {1}


def test_cupys_device_is_taken(cupy):
    cupy.cuda.runtime.setDevice(1)
    assert _gpus_used("cupy") == {1}
