"""The CPU: NumPy arrays in pooled memory, and kernels on a few threads."""

import math
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .. import threads
from ..kernels import collate
from ..kernels.kernel import Kernel
from .base import ALIGNMENT, BYTE, NO_CONTEXT, Array, Device, Dtype, Host, Lend
from .pool import HUGE_PAGE, Pool
from .recycler import Recycler

_ITEMS_PER_TASK = 1 << 18
_BYTES_PER_TASK = 2 << 20
_BYTES_PER_SECOND = 1e10  # About the most that one core copies.
_SLABS_PER_BLOCK, _MOST_GROWTH = 24, 64 / 36
_FEW_BYTES = 64 << 10  # Arrow and NumPy would release the GIL, which costs more than the work.
_FEW_ITEMS = 1024  # NumPy allocates so few quicker. Only ``allocate`` promises alignment.


class Cpu(Device):
    name = "cpu"
    xp = np
    slab_bytes = 36 << 20
    _pool = Pool()

    def working(self, label: str) -> AbstractContextManager[None]:
        return NO_CONTEXT

    def slab_size(self, nbytes: float) -> float:
        """Each slab costs Python's time, and overlapping windows make many of one block."""
        return min(max(nbytes / _SLABS_PER_BLOCK, self.slab_bytes), _MOST_GROWTH * self.slab_bytes)

    def allocate(self, nbytes: int, dtype: Dtype = BYTE) -> Array:
        if nbytes >= HUGE_PAGE:
            return self._pool.allocate(nbytes, dtype)
        count = nbytes // dtype.itemsize
        if nbytes > _FEW_BYTES:  # Arrow's allocator keeps these warm by itself, and aligns them.
            return np.ndarray(count, dtype, pa.allocate_buffer(nbytes))
        memory = pa.py_buffer(np.empty(nbytes + ALIGNMENT, BYTE))
        return np.ndarray(count, dtype, memory, -memory.address % ALIGNMENT)

    def empty(self, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.int64) -> Array:
        items = math.prod(shape) if isinstance(shape, tuple) else shape
        return np.empty(shape, dtype) if items <= _FEW_ITEMS else super().empty(shape, dtype)

    def address(self, array: Array) -> int:
        return pa.py_buffer(array).address  # Many times quicker than ``array.ctypes.data``.

    def concatenate(self, arrays: list[Array]) -> Array:
        """Neighbouring parts of one array are joined where they are."""
        first, edges = arrays[0], list(accumulate(map(len, arrays), initial=0))
        shape, owner = (edges[-1], *first.shape[1:]), first.base
        if self._adjoin(arrays):
            return np.ndarray(shape, first.dtype, owner, self.address(first) - self.address(owner))
        if math.prod(shape) * first.itemsize <= _FEW_BYTES:
            assert all(array.shape[1:] == shape[1:] for array in arrays)
            parts = (np.ascontiguousarray(array, first.dtype).data for array in arrays)
            return np.ndarray(shape, first.dtype, bytearray().join(parts))
        out = self.empty(shape, first.dtype)
        if out.nbytes < len(arrays) * _BYTES_PER_TASK:
            return np.concatenate(arrays, out=out)
        places = list(zip(np.split(out, edges[1:-1]), arrays, strict=True))
        threads.parallel(lambda place: np.copyto(*place), places)  # A loader may stop in between.
        return out

    def _adjoin(self, arrays: list[Array]) -> bool:
        owner = arrays[0].base
        if not isinstance(owner, np.ndarray) or any(array.base is not owner for array in arrays):
            return False
        ends = [self.address(array) + array.nbytes for array in arrays]
        return ends[:-1] == list(map(self.address, arrays[1:])) and owner.flags.c_contiguous

    def upload(self, array: Host) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> Host:
        return array

    def launch(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        if 0 < items <= _ITEMS_PER_TASK:
            threads.raise_if_cancelled()
            kernel.cpu(0, items, *arguments)
            return
        compiled, edges = kernel.cpu, [*range(0, items, _ITEMS_PER_TASK), items]
        threads.parallel(lambda items: compiled(*items, *arguments), list(pairwise(edges)))

    def copy(self, jobs: Host, targets: Host, nbytes: int) -> None:
        threads.with_free_cores(nbytes / _BYTES_PER_SECOND, collate.copy_by_row, jobs, targets)

    def lender(self) -> Lend:
        return Recycler(self).lend

    def argsort(self, keys: Array) -> Array:
        if keys.dtype.kind == "i" and len(keys) and keys.min() >= 0 and keys.max() < 1 << 16:
            keys = keys.astype(np.uint16)  # NumPy sorts these by radix.
        return np.argsort(keys, kind="stable")

    def synchronize(self) -> None:
        pass

    def available(self) -> int:
        import psutil

        return psutil.virtual_memory().available

    def open(self, loader: object) -> None:
        self._pool.users.add(loader)

    def close(self, loader: object) -> None:
        self._pool.users.discard(loader)
        self.release()

    def release(self) -> None:
        self._pool.release()
        pa.default_memory_pool().release_unused()

    def __reduce__(self) -> str:
        return "CPU"


CPU = Cpu()
