"""Giving arrays to a framework, without a copy."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..devices import CPU, Array, Device
from ..errors import DeviceError, one_of
from ..schema import BFLOAT16, numpy_dtype, storage

FRAMEWORKS = "torch", "jax", "tensorflow", "cupy", "numpy"

_Replacements = dict[np.dtype[Any], pa.DataType]

_TORCH_LACKS: _Replacements = {np.dtype("uint16"): pa.int32(), np.dtype("uint32"): pa.int64()}
_JAX_LACKS: _Replacements = {
    np.dtype("int64"): pa.int32(),
    np.dtype("uint64"): pa.int32(),
    np.dtype("float64"): pa.float32(),
}


@dataclass(frozen=True)
class Handoff:
    convert: Callable[[Any], Any] | None  # Takes a DLPack object. None keeps the device's arrays.
    replaced: _Replacements
    from_numpy: Callable[[Any], Any] | None = None  # A cheaper way in, for the CPU.

    def retype(self, type: pa.DataType) -> pa.DataType:
        return type if type == BFLOAT16 else self.replaced.get(storage(type), type)

    def converter(self, type: pa.DataType) -> Callable[[Array], Any] | None:
        convert = self.convert
        if type != BFLOAT16:
            return self.from_numpy or convert
        if convert is None:
            return lambda bits: bits.view(numpy_dtype(type))
        return lambda bits: convert(_AsBFloat16(bits))


def check_framework(framework: Any) -> None:
    if framework is not None and not callable(framework):
        one_of("framework", framework, FRAMEWORKS)


def gpu_obstacle(framework: Any) -> str | None:
    """Why this framework could not take arrays from a GPU."""
    if framework == "torch":
        import torch

        usable = torch.cuda.is_available()
    elif framework == "jax":
        import jax

        usable = jax.default_backend() == "gpu"
    elif framework == "tensorflow":
        import tensorflow

        usable = bool(tensorflow.config.list_physical_devices("GPU"))
    elif framework == "numpy":
        return "NumPy cannot hold arrays on a GPU; use framework='cupy'"
    else:
        return None
    return (
        None if usable else f"this build of {framework} cannot use the GPU; install its CUDA build"
    )


def handoff(framework: Any, device: Device) -> Handoff:
    if callable(framework):
        return Handoff(framework, {})
    if framework == "torch":
        import torch

        if device is CPU:
            return Handoff(torch.from_dlpack, _TORCH_LACKS, torch.from_numpy)
        # A slab is complete when it is handed over, so no stream has an event to wait for.
        return Handoff(lambda array: torch.from_dlpack(array.__dlpack__(stream=-1)), _TORCH_LACKS)
    if framework == "jax":
        import jax

        return Handoff(jax.dlpack.from_dlpack, {} if jax.config.jax_enable_x64 else _JAX_LACKS)
    if framework == "tensorflow":
        import tensorflow

        return Handoff(
            lambda array: tensorflow.experimental.dlpack.from_dlpack(array.__dlpack__()), {}
        )
    if framework == "cupy" and device is CPU:
        raise DeviceError("framework='cupy' needs a GPU; use 'numpy', or None for either")
    return Handoff(None, {})


class _AsBFloat16:
    """Exports uint16 bits as bfloat16, which DLPack has and NumPy cannot export."""

    # Offsets of the dtype's code in a DLManagedTensor and in a DLManagedTensorVersioned.
    _CODE_AT = ((b"dltensor", 20), (b"dltensor_versioned", 52))
    _BFLOAT = 4

    def __init__(self, bits: Array) -> None:
        self._bits = bits

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._bits.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._bits.__dlpack__(**options)
        for name, offset in self._CODE_AT:
            if _capsule_is(capsule, name):
                ctypes.c_uint8.from_address(
                    _capsule_pointer(capsule, name) + offset
                ).value = self._BFLOAT
        return capsule


_CAPSULE = ctypes.py_object, ctypes.c_char_p
_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, *_CAPSULE)(("PyCapsule_IsValid", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *_CAPSULE)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
