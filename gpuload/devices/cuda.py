"""A GPU: CuPy arrays, Numba CUDA kernels, and streams, so that reading and collating overlap.

Every block is made on the reading stream, whatever the thread or the loader, so blocks can be
shared without events. Four rules keep the other streams safe:

* The collating stream waits for a block's event, and the block is held until that stream is done
  with it, because a pool reuses memory in the order of the stream that allocated it.
* What cuDF decodes ahead on a side stream is copied on the reading stream, and the side stream
  waits for that copy before it frees its own.
* A slab is handed over only after ``synchronize``, so it is complete for any stream.
* A dropped slab is reused only after a fence, which ``loans`` explains.

A call that concerns the whole device would break a graph that the program is capturing. So gpuload
makes those only in the user's own thread, or as the last resort when memory has run out.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

from ..kernels import convert
from ..kernels.kernel import Kernel
from . import cuda_copy, driver
from .base import BYTE, Array, Device, Dtype, Host, Lend, Lent
from .fences import Event, Fences
from .loans import Loans, drained
from .pinned import Pinned

T = TypeVar("T")

_THREADS_PER_BLOCK = 256
_MIN_BLOCKS = 128  # Numba warns about smaller grids; blocks without items end at once.
_SLABS_BEHIND = 2  # Dropped slabs that kernels may still be reading, before collation waits.

_in_gpuload = ContextVar("in_gpuload", default=False)  # Inside ``working``, or a thread of ours.
_collating_for = ContextVar[str | None]("collating_for", default=None)  # The batches' fence.
_side_stream = ContextVar[Any]("side_stream", default=None)


class _Ready(NamedTuple):
    event: Any
    block: object


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Cuda(Device):
    slab_bytes = 256 << 20

    def __init__(self, ordinal: int) -> None:
        import cupy
        from numba import cuda

        self.name, self.ordinal, self.xp = f"cuda:{ordinal}", ordinal, cupy
        with self._current():
            streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
            self._reading, self._collating, *sides = streams
            self.side_streams = cycle(sides)
            self._numba_streams = {each.ptr: cuda.external_stream(each.ptr) for each in streams}
        self.on_release: deque[Callable[[], None]] = deque()  # Each is called once.
        self._pool, self._loans = cupy.cuda.MemoryPool(), Loans()
        self._loaders: weakref.WeakSet[object] = weakref.WeakSet()
        self._fences = Fences(cupy, ordinal)

    @property
    def host(self) -> Device:
        return Pinned(self)

    @property
    def stream(self) -> Any:
        return self._collating if _collating_for.get() else _side_stream.get() or self._reading

    @contextmanager
    def on_side(self, stream: Any) -> Iterator[None]:
        """Work on one of ``side_streams``, and wait for that work."""
        with _setting(_side_stream, stream), self.working("decode ahead"):
            yield
            self.synchronize()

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
        with (
            driver.reporting(f"{self.name} during {label}"),
            self._current(),
            driver.relaxed(),
            self.stream,
            cuda.using_allocator(self._malloc),
            _setting(_in_gpuload, True),
        ):
            cuda.nvtx.RangePush(f"gpuload: {label}")
            try:
                yield
            finally:
                cuda.nvtx.RangePop()

    def adopt_thread(self) -> None:
        _in_gpuload.set(True)
        with self._current():
            driver.relax()  # Even dropping a block is a call that a capture would forbid.

    @contextmanager
    def aside(self) -> Iterator[None]:
        # Importing cuDF sets CuPy's allocator, which raises while this thread has one of its own.
        # CuPy has no public way out of that: using_allocator(None) only chooses another.
        cuda = self.xp.cuda
        cuda.memory._set_thread_local_allocator(None)
        try:
            with cuda.Stream.null:  # cuDF's frames are on it, and count on CuPy being so too.
                yield
        finally:
            cuda.memory._set_thread_local_allocator(self._malloc)

    def follow_user(self) -> None:
        is_function = _in_gpuload.get()  # As opposed to the program's own call to gpuload.
        with self.working("follow"):
            if is_function:
                self.stream.wait_event(self.xp.cuda.Stream.null.record())
            else:
                self.xp.cuda.runtime.deviceSynchronize()

    def ready(self, block: object) -> object:
        return _Ready(self.stream.record(self.xp.cuda.Event(disable_timing=True)), block)

    @contextmanager
    def collating(self, ready: Any, fence: str) -> Iterator[None]:
        with _setting(_collating_for, fence), self.working("collate"):
            self.stream.wait_event(ready.event)
            try:
                yield
            except BaseException:
                with suppress(RuntimeError):  # The first error says more.
                    self.synchronize()  # Kernels may be reading the block that is about to go.
                raise

    def allocate(self, nbytes: int, dtype: Dtype = BYTE) -> Array:
        return self.xp.empty(nbytes // dtype.itemsize, dtype)

    def _malloc(self, nbytes: int) -> Any:
        return self.reclaiming(partial(self._pool.malloc, nbytes))

    def reclaiming(self, work: Callable[[], T]) -> T:
        """Do some work. If memory runs out, take back what was dropped, and try again."""
        last_resort = partial(self._loans.reclaim_all, self._fences.on_device)
        for reclaim in self._loans.reclaim, last_resort:
            with suppress(MemoryError):
                return work()
            reclaim()
            self._pool.free_all_blocks()
        return work()

    def lender(self) -> Lend:
        def lend(nbytes: list[int], dtypes: list[Dtype]) -> Lent:
            arrays = [self.lend(n).view(dtype) for n, dtype in zip(nbytes, dtypes, strict=True)]
            return arrays, np.array(list(map(self.address, arrays)))

        return lend

    def lend(self, nbytes: int) -> Array:
        self._loans.reclaim(leave=_SLABS_BEHIND * self.slab_bytes)
        cuda, memory = self.xp.cuda, self.allocate(nbytes)
        owner = self._loans.owner(memory, _collating_for.get() or "device")
        lent = cuda.UnownedMemory(memory.data.ptr, nbytes, owner, self.ordinal)
        return self.xp.ndarray((nbytes,), np.uint8, cuda.MemoryPointer(lent, 0))

    def fence(self, kind: str) -> None:
        if record := self._recorder(kind):
            with self.working("fence"):
                self._loans.fence(kind, record)

    def _recorder(self, kind: str) -> Callable[[], list[Event]] | None:
        with driver.reporting(self.name), self._current():
            return self._fences.recorder(kind)

    def available(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self._pool.free_bytes() + self._loans.nbytes

    def open(self, loader: object) -> None:
        self._loaders.add(loader)

    def close(self, loader: object) -> None:
        self._loaders.discard(loader)
        # The garbage collector may close a loader anywhere, also in one of gpuload's threads.
        if not self._loaders and not _in_gpuload.get():
            self.release()

    def release(self) -> None:
        if not (record := self._recorder("device")):
            return
        with self.working("release"):
            self.synchronize()
            self._loans.reclaim_all(record)
            for callback in drained(self.on_release):
                callback()
            self._pool.free_all_blocks()
            self.xp.get_default_pinned_memory_pool().free_all_blocks()

    def address(self, array: Array) -> int:
        return array.data.ptr

    def upload(self, array: Host) -> Array:
        # CuPy holds the array, or else its own pinned copy of it, until the transfer has run.
        return self.xp.asarray(array, order="C")

    def download(self, array: Array) -> Host:
        return array.get()

    def launch(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        if not items:
            return
        values = tuple(map(self._argument, arguments, kernel.dtypes))
        blocks = max(_MIN_BLOCKS, -(-items // _THREADS_PER_BLOCK))
        kernel.cuda[blocks, _THREADS_PER_BLOCK, self._numba_streams[self.stream.ptr]](items, values)

    def _argument(self, value: Any, dtype: np.dtype[Any] | None) -> int:
        if dtype is None:
            return int(value)
        # Numba does not check the arguments of a kernel that has a single signature.
        assert value.dtype == dtype and value.flags.c_contiguous
        return self.address(value)

    def copy(self, jobs: Host, targets: Host, nbytes: int) -> None:
        cuda_copy.copy(self, jobs, targets)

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
