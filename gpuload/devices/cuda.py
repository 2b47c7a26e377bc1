"""A GPU: CuPy arrays, Numba CUDA kernels, and one stream for all that gpuload does there.

With one stream, gpuload's own threads cannot race. Two rules make the user's streams safe,
whichever they are and whatever framework owns them:

* Write before read: a slab is handed over only after ``synchronize``.
* Read before reuse: memory that the user has dropped may still be read by a queued kernel, so it
  rejoins the pool only after the whole device has been waited for, once per slab's worth.

Both waits fall on the collating thread, never on each batch.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import DeviceError
from ..kernels import collate
from ..kernels.kernel import Kernel
from .base import Array, Device, Host

_THREADS_PER_BLOCK = 256
_MIN_BLOCKS = 128  # Numba warns about smaller grids; blocks without items end at once.


class _Loan:
    """Owns lent memory until its last view dies, then queues it for ``Cuda._reclaim``."""

    def __init__(self, memory: Array, returned: deque[Array]) -> None:
        self.memory, self.returned = memory, returned

    def __del__(self) -> None:
        self.returned.append(self.memory)


class Cuda(Device):
    slab_bytes = 256 << 20

    def __init__(self, ordinal: int) -> None:
        import cupy
        from numba import cuda

        self.name, self.ordinal, self.xp = f"cuda:{ordinal}", ordinal, cupy
        with cupy.cuda.Device(ordinal), cuda.gpus[ordinal]:
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._numba_stream = cuda.external_stream(self.stream.ptr)
        self._pool = cupy.cuda.MemoryPool()
        self._returned: deque[Array] = deque()
        self._compiled: dict[Kernel, Any] = {}

    @contextmanager
    def working(self, label: str) -> Iterator[None]:
        cuda = self.xp.cuda
        with cuda.Device(self.ordinal), self.stream, cuda.using_allocator(self._pool.malloc):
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

    def allocate(self, nbytes: int) -> Array:
        return self.xp.empty(nbytes, np.uint8)

    def lend(self, nbytes: int) -> Array:
        if sum(memory.nbytes for memory in self._returned.copy()) >= self.slab_bytes:
            self._reclaim()
        cuda, memory = self.xp.cuda, self.allocate(nbytes)
        loan = _Loan(memory, self._returned)
        lent = cuda.UnownedMemory(memory.data.ptr, nbytes, loan, self.ordinal)
        return self.xp.ndarray((nbytes,), np.uint8, cuda.MemoryPointer(lent, 0))

    def _reclaim(self) -> None:
        returned = []
        try:
            while True:
                returned.append(self._returned.popleft())
        except IndexError:
            if returned:
                self.xp.cuda.runtime.deviceSynchronize()

    def available(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self._pool.free_bytes()

    def release(self) -> None:
        with self.working("release"):
            self.synchronize()
            self._reclaim()
            self._pool.free_all_blocks()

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
        if kernel not in self._compiled:
            from numba import cuda

            entry, signature = kernel.cuda()
            self._compiled[kernel] = cuda.jit(signature)(entry)
        values = tuple(map(self._argument, arguments, kernel.dtypes))
        blocks = max(_MIN_BLOCKS, -(-items // _THREADS_PER_BLOCK))
        self._compiled[kernel][blocks, _THREADS_PER_BLOCK, self._numba_stream](items, values)

    def _argument(self, value: Any, dtype: np.dtype[Any] | None) -> int:
        if dtype is None:
            return int(value)
        # Numba does not check the arguments of a kernel that has a single signature.
        assert value.dtype == dtype and value.flags.c_contiguous
        return self.address(value)

    def copy(self, jobs: Host) -> None:
        tiles = -(-jobs[:, collate.BYTES] // collate.TILE_BYTES)
        jobs[:, collate.TILE] = np.cumsum(tiles) - tiles
        lanes = int(tiles.sum()) * collate.WARP
        self.launch(collate.copy_by_vector, lanes, self.upload(jobs.ravel()), len(jobs))

    def argsort(self, keys: Array) -> Array:
        return self.xp.argsort(keys, kind="stable")

    def synchronize(self) -> None:
        self.stream.synchronize()
