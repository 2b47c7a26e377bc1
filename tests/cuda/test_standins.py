"""The stand-ins refuse what would go wrong on a GPU."""

import threading

import numpy as np
import pytest

from gpuload import devices
from gpuload.columns.spans import offsets_of
from gpuload.kernels.permute import grid, permute
from tests.cuda.standins import runtime

pytestmark = pytest.mark.standins

MISTAKES = {
    "conversion to NumPy": lambda cupy, array: np.asarray(array),
    "a function of NumPy's": lambda cupy, array: np.diff(array),
    "a host operand": lambda cupy, array: array + np.arange(3),
    "a host operand on the left": lambda cupy, array: np.arange(3) + array,
    "a host array among others": lambda cupy, array: cupy.concatenate([array, np.arange(3)]),
    "a keyword that only NumPy has": lambda cupy, array: array.max(initial=0),
    "another": lambda cupy, array: cupy.unpackbits(array.view(np.uint8), count=3),
    "an attribute that only NumPy has": lambda cupy, array: array.ctypes,
}


@pytest.mark.parametrize("name", MISTAKES)
def test_what_cupy_refuses_is_refused(cupy, name):
    with pytest.raises((TypeError, AttributeError)):
        MISTAKES[name](cupy, cupy.arange(3))


def test_work_outside_the_stream_is_refused(cupy):
    with pytest.raises(AssertionError, match=r"outside Device\.working"):
        offsets_of(devices.gpu(0), cupy.arange(3))


def test_a_wait_for_the_device_in_a_thread_of_gpuloads_is_noticed(cupy):
    thread = threading.Thread(target=cupy.cuda.runtime.deviceSynchronize, name="gpuload-decode")
    thread.start()
    thread.join()
    assert "concerns the whole device" in runtime.faults.pop()


def test_a_write_past_the_end_is_noticed():
    device = devices.gpu(0)
    with device.working("test"):
        device.launch(permute, 4, device.empty(3), 0, 4, *grid(4), 0)
        device.synchronize()
    assert "outside an allocation of 24 bytes" in runtime.faults.pop()
