"""A GPU: CuPy arrays, Numba CUDA kernels, and one stream for all that gpuload does there.

With one stream, gpuload's own threads cannot race. Two rules make the user's streams safe,
whichever they are and whatever framework owns them:

* Write before read: a slab is handed over only after ``synchronize``.
* Read before reuse: memory that the user has dropped may still be read by a queued kernel, so it
  rejoins the pool only after the whole device has been waited for, once per slab's worth.

Both waits fall on the collating thread, never on each batch.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from ..errors import DeviceError
from ..kernels import convert
from ..kernels.kernel import Kernel
from . import cuda_copy
from .base import Array, Device, Host

T = TypeVar("T")

_THREADS_PER_BLOCK = 256
_MIN_BLOCKS = 128  # Numba warns about smaller grids; blocks without items end at once.


class _Loan:
    """Owns lent memory until its last view dies, and then hands it to ``give_back``."""

    def __init__(self, memory: Array, give_back: Callable[[list[Array]], None]) -> None:
        self.memory, self.give_back = [memory], give_back

    def __del__(self) -> None:
        self.give_back(self.memory)


class Cuda(Device):
    slab_bytes = 256 << 20

    def __init__(self, ordinal: int) -> None:
        import cupy
        from numba import cuda

        self.name, self.ordinal, self.xp = f"cuda:{ordinal}", ordinal, cupy
        with self._current():
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._numba_stream = cuda.external_stream(self.stream.ptr)
        self.on_release: deque[Callable[[], None]] = deque()  # Each is called once.
        self._pool = cupy.cuda.MemoryPool()
        self._returned: deque[Array] = deque()
        self._lent_bytes = 0  # Since the last wait for the device.
        self._released = True

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Choose this GPU for CuPy, Numba and RMM alike.

        A thread that had none keeps it: going back to GPU 0 would create a context there, for
        every rank of a job.
        """
        cuda = self.xp.cuda
        before = cuda.runtime.getDevice() if cuda.driver.ctxGetCurrent() else self.ordinal
        cuda.runtime.setDevice(self.ordinal)
        try:
            yield
        finally:
            cuda.runtime.setDevice(before)

    @contextmanager
    def working(self, label: str) -> Iterator[None]:
        cuda = self.xp.cuda
        with self._current(), self.stream, cuda.using_allocator(self._pool.malloc):
            cuda.nvtx.RangePush(f"gpuload: {label}")
            try:
                yield
            except MemoryError as error:
                raise DeviceError(
                    f"out of memory on {self.name} during {label}: lower block_bytes= or "
                    f"prefetch=, or keep fewer batches ({error})"
                ) from error
            finally:
                cuda.nvtx.RangePop()

    def aside(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Stream.null  # cuDF's frames are on it, and count on CuPy being so too.

    def allocate(self, nbytes: int) -> Array:
        return self.xp.empty(nbytes, np.uint8)

    def lend(self, nbytes: int) -> Array:
        self._released = False
        self._lent_bytes += nbytes
        if self._lent_bytes >= self.slab_bytes:
            self._reclaim()
        cuda, memory = self.xp.cuda, self.allocate(nbytes)
        loan = _Loan(memory, self._give_back)
        lent = cuda.UnownedMemory(memory.data.ptr, nbytes, loan, self.ordinal)
        return self.xp.ndarray((nbytes,), np.uint8, cuda.MemoryPointer(lent, 0))

    def _give_back(self, memory: list[Array]) -> None:
        self._returned.append(memory.pop())
        if self._released and not sys.is_finalizing():  # A batch outlived its loader.
            self.release()

    def _reclaim(self) -> None:
        returned = _drained(self._returned)
        if returned:
            self._lent_bytes = 0
            self.xp.cuda.runtime.deviceSynchronize()

    def available(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self._pool.free_bytes()

    def release(self) -> None:
        self._released = True
        with self.working("release"):
            self.synchronize()
            self._reclaim()
            for callback in _drained(self.on_release):
                callback()
            self._pool.free_all_blocks()
            self.xp.get_default_pinned_memory_pool().free_all_blocks()

    def address(self, array: Array) -> int:
        return array.data.ptr

    def upload(self, array: Host) -> Array:
        # CuPy stages this in pooled pinned memory, which it holds until the copy has run.
        return self.xp.asarray(array, order="C")

    def download(self, array: Array) -> Host:
        return array.get()

    def launch(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        if not items:
            return
        values = tuple(map(self._argument, arguments, kernel.dtypes))
        blocks = max(_MIN_BLOCKS, -(-items // _THREADS_PER_BLOCK))
        kernel.cuda[blocks, _THREADS_PER_BLOCK, self._numba_stream](items, values)

    def _argument(self, value: Any, dtype: np.dtype[Any] | None) -> int:
        if dtype is None:
            return int(value)
        # Numba does not check the arguments of a kernel that has a single signature.
        assert value.dtype == dtype and value.flags.c_contiguous
        return self.address(value)

    def copy(self, jobs: Host) -> None:
        cuda_copy.copy(self, jobs)

    def astype(self, array: Array, dtype: npt.DTypeLike) -> Array:
        pair = array.dtype.name, np.dtype(dtype).name
        if pair in (("float32", "float64"), ("float32", "bool")):
            return self._convert(convert.widen, array, np.float64).astype(dtype, copy=False)
        if pair == ("float64", "float32"):
            return self._convert(convert.narrow, array, np.float32)
        return array.astype(dtype)

    def _convert(self, kernel: Kernel, array: Array, dtype: npt.DTypeLike) -> Array:
        out = self.empty(array.shape, dtype)
        self.launch(kernel, array.size, out, array)
        return out

    def argsort(self, keys: Array) -> Array:
        return self.xp.argsort(keys, kind="stable")

    def synchronize(self) -> None:
        self.stream.synchronize()


def _drained(queue: deque[T]) -> list[T]:
    """Empty a queue that other threads fill and empty too."""
    items = []
    with suppress(IndexError):
        while True:
            items.append(queue.popleft())
    return items
