"""Giving arrays to a framework, without a copy."""

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice, repeat
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..batching.slab import Slab
from ..devices import CPU, Array, Device
from ..errors import DeviceError, one_of
from ..schema import BFLOAT16, numpy_dtype, storage
from .narrowing import Narrowing

FRAMEWORKS = "torch", "jax", "tensorflow", "cupy", "numpy"
FENCES = "device", "stream"

# The tensors of one import share a storage, all of which ``torch.save`` and ``pickle`` write.
_BATCHES_PER_IMPORT = 64
_BYTES_PER_IMPORT = 1 << 20
_BATCHES_WORTH_A_SPLIT = 8
# Many tensors made at once start Python's collector, whose full passes stall the loop. That happens
# once a slab, so more than this are made only where they are a small part of the slab.
_TENSORS_AT_ONCE, _LEAST_IMPORTS = 256, 16

_CAPSULE = ctypes.py_object, ctypes.c_char_p  # With its name.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_CAPSULE)(("PyCapsule_IsValid", ctypes.pythonapi))
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, *_CAPSULE)(("PyCapsule_GetPointer", ctypes.pythonapi))

_Replacements = dict[np.dtype[Any], pa.DataType]

_TORCH_LACKS: _Replacements = {np.dtype("uint16"): pa.int32(), np.dtype("uint32"): pa.int64()}
_JAX_LACKS: _Replacements = {
    np.dtype("int64"): pa.int32(),
    np.dtype("uint64"): pa.int32(),
    np.dtype("float64"): pa.float32(),
}


class _Parts(NamedTuple):
    """Where each batch lies in some keys' flat arrays."""

    flats: list[Array]
    begins: list[int]
    ends: list[int]
    axes: list[list[int]]  # For each axis, its size in each batch.


@dataclass(frozen=True)
class Handoff:
    convert: Callable[[Any], Any] | None  # Takes a DLPack object. None keeps the device's arrays.
    replaced: _Replacements
    from_numpy: Callable[[Any], Any] | None = None  # A cheaper way in, for the CPU.
    splits: bool = False  # Whether the results are torch's, which are cheaper to cut than to make.
    fence: str = "device"  # The kind that covers the framework's work; see ``Device.fence``.
    narrowing: Narrowing | None = None  # Where float64 is replaced.

    def retype(self, type: pa.DataType) -> pa.DataType:
        return type if type == BFLOAT16 else self.replaced.get(storage(type), type)

    def batches(self, slab: Slab) -> Iterator[dict[str, Any]]:
        """Built of C's iterators, so that only a conversion may run Python for each batch."""
        columns = {key: iter(values[slab.batches]) for key, values in slab.objects.items()}
        flats = iter(slab.flats)
        for keys, type, shapes in slab.tensors:
            begins, ends, *axes = shapes[:, slab.batches].tolist()
            parts = _Parts(list(islice(flats, len(keys))), begins, ends, axes)
            columns.update(zip(keys, self._arrays(parts, type, len(slab.keys)), strict=True))
        values = zip(*map(columns.__getitem__, slab.keys), strict=True) if columns else repeat(())
        return map(dict, map(zip, repeat(slab.keys), values))

    def _arrays(self, parts: _Parts, dtype: pa.DataType, keys: int) -> list[Iterator[Any]]:
        """An iterator for each flat array. They must take turns, since they may all be one."""
        convert, flats = self._converter(dtype), parts.flats
        if self.splits and convert and (split := _splitter(parts, convert, keys)) is not None:
            return list(map(split, flats))

        def for_each(items: Iterable[Any]) -> Iterable[Any]:
            return chain.from_iterable(map(repeat, items, repeat(len(flats))))

        slices = for_each(map(slice, parts.begins, parts.ends))
        views: Iterator[Any] = map(getitem, cycle(flats), slices)
        if len(parts.axes) > 1:
            views = map(type(flats[0]).reshape, views, for_each(zip(*parts.axes, strict=True)))
        return [views if convert is None else map(convert, views)] * len(flats)

    def _converter(self, type: pa.DataType) -> Callable[[Array], Any] | None:
        convert = self.convert
        if type != BFLOAT16:
            return self.from_numpy or convert
        if convert is None:
            return lambda bits: bits.view(numpy_dtype(type))
        return lambda bits: convert(_AsBFloat16(bits))


def _splitter(
    parts: _Parts, convert: Callable[[Array], Any], keys: int
) -> Callable[[Array], Iterator[Any]] | None:
    """Import many batches as one tensor and cut it, if they differ in their first axis alone.

    The gaps that align the batches become pieces too, which are thrown away. Unlike those of
    ``split`` and ``unbind``, the pieces share no version counter, so changing one batch in place
    does not upset another's ``backward``.
    """
    flats, begins, ends, (rows, *others) = parts
    count, shape = len(rows), [axis[0] for axis in others]
    at_once = max(_TENSORS_AT_ONCE // keys, count // _LEAST_IMPORTS)
    step = min(_BATCHES_PER_IMPORT, _BYTES_PER_IMPORT * count // flats[0].nbytes, at_once, count)
    if step < _BATCHES_WORTH_A_SPLIT or 0 in shape:
        return None
    if any(axis.count(axis[0]) < count for axis in others):
        return None
    import torch

    sizes, stride, row = rows, 1, math.prod(shape)
    if begins[1:] != ends[:-1]:
        gaps, rest = np.divmod(np.subtract(begins[1:], ends[:-1]), row)
        if rest.any():
            return None
        sizes, stride = [0] * (2 * count - 1), 2
        sizes[::2], sizes[1::2] = rows, gaps.tolist()

    def pieces(flat: Array, first: int) -> Any:
        last = min(first + step, count) - 1
        cuts = sizes[stride * first : stride * last + 1]
        whole = flat[begins[first] : ends[last]].reshape(sum(cuts), *shape)
        # The later pieces may be taken, and trained on, outside an inference mode that is on now.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            return convert(whole).unsafe_split_with_sizes(cuts)[::stride]

    return lambda flat: chain.from_iterable(map(partial(pieces, flat), range(0, count, step)))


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


def handoff(framework: Any, device: Device, fence: str) -> Handoff:
    if callable(framework):
        return Handoff(framework, {}, fence=fence)
    complete: Callable[[Any], Any] = _unchanged if device is CPU else _Complete
    if framework == "torch":
        import torch

        if device is CPU:
            return Handoff(torch.from_dlpack, _TORCH_LACKS, torch.from_numpy, splits=True)

        def to_torch(array: Any) -> Any:
            return torch.from_dlpack(complete(array).__dlpack__())

        return Handoff(to_torch, _TORCH_LACKS, splits=True, fence=fence)
    if framework == "jax":
        import jax

        is_wide = jax.config.jax_enable_x64

        def to_jax(array: Any) -> Any:
            if is_wide and not jax.config.jax_enable_x64:  # JAX would narrow it, unchecked.
                raise ValueError(
                    "JAX's 64-bit mode was on when this loader was first used, and is off for this "
                    "batch; keep it on, or make another Loader"
                )
            return jax.dlpack.from_dlpack(complete(array))

        if is_wide:
            return Handoff(to_jax, {}, fence="jax")
        return Handoff(to_jax, _JAX_LACKS, fence="jax", narrowing=Narrowing())
    if framework == "tensorflow":
        import tensorflow

        dlpack = tensorflow.experimental.dlpack
        return Handoff(
            lambda array: dlpack.from_dlpack(complete(array).__dlpack__()), {}, fence=fence
        )
    if framework == "cupy" and device is CPU:
        raise DeviceError("framework='cupy' needs a GPU; use 'numpy', or None for either")
    return Handoff(None, {}, fence=fence)


def _unchanged(array: Any) -> Any:
    return array


class _Complete:
    """Exports a GPU's array with no event for any stream, since a slab is complete when taken."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options | {"stream": -1})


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
            if _is_named(capsule, name):
                code = ctypes.c_uint8.from_address(_address(capsule, name) + offset)
                code.value = self._BFLOAT
        return capsule
