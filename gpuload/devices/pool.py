"""Large host buffers, which are kept for reuse while a loader is open.

The system clears every fresh page, which costs more than copying into it, and general allocators
return large buffers to the system at once. A buffer is reused only when no view of it is left.
"""

import math
import mmap
import weakref
from contextlib import suppress

import numpy as np

from .base import BYTE, Dtype, Host

HUGE_PAGE = 2 << 20
_SPARE = 16 << 20  # Less makes blocks of unequal size take the same pages from one another.
_ROOMY, _LOOSEST = 1.125, 1.375  # A buffer's size over a request's: when it is made, and at most.


def _mapped(nbytes: float) -> int:
    """Linux aligns a mapping of whole huge pages. Pages that stay untouched cost nothing."""
    return math.ceil(nbytes / HUGE_PAGE) * HUGE_PAGE


class Pool:
    """Idle buffers are kept only while ``users`` has a member.

    There is no lock, since a finalizer may return a buffer in any thread, in the middle of any
    call. Instead, a buffer belongs to the thread whose ``dict.pop`` removes it.
    """

    def __init__(self) -> None:
        self.users = weakref.WeakSet[object]()
        self._idle: dict[int, mmap.mmap] = {}  # By id. The most recently used is the last.
        self._touched: dict[int, int] = {}  # The bytes that take memory in each, idle or not.
        self._most_used = 0

    def allocate(self, nbytes: int, dtype: Dtype = BYTE) -> Host:
        buffer = self._reused(nbytes) or self._fresh(nbytes)
        if nbytes > self._touched[id(buffer)]:
            self._touched[id(buffer)] = nbytes
            with suppress(AttributeError, OSError):  # Only Linux has huge pages on request.
                buffer.madvise(mmap.MADV_HUGEPAGE, 0, nbytes)
            self._trim()
        array = np.frombuffer(buffer, dtype, nbytes // dtype.itemsize)
        weakref.finalize(array, self._give_back, buffer).atexit = False
        return array

    def _reused(self, nbytes: int) -> mmap.mmap | None:
        most = _mapped(_LOOSEST * nbytes)
        for buffer in reversed(self._idle.copy().values()):
            if nbytes <= len(buffer) <= most and self._idle.pop(id(buffer), None) is not None:
                return buffer
        return None

    def _fresh(self, nbytes: int) -> mmap.mmap:
        try:
            buffer = mmap.mmap(-1, _mapped(_ROOMY * nbytes), mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError(f"cannot allocate {nbytes:,} bytes") from None
        self._touched[id(buffer)] = 0
        weakref.finalize(buffer, self._touched.pop, id(buffer)).atexit = False
        return buffer

    def _trim(self) -> None:
        """Hold little more than was ever in use at once. The oldest idle pages go first."""
        idle = list(self._idle.copy().values())
        touched = self._touched.copy()
        total = sum(touched.values())
        self._most_used = max(self._most_used, total - sum(touched[id(each)] for each in idle))
        excess = total - self._most_used - _SPARE
        for key in map(id, idle):
            if excess <= 0:
                return
            if (buffer := self._idle.pop(key, None)) is None:  # Another thread has taken it.
                continue
            kept = (self._touched[key] - excess) // mmap.PAGESIZE * mmap.PAGESIZE
            excess -= self._touched[key]
            if kept > 0:
                buffer.madvise(mmap.MADV_DONTNEED, kept)
                self._touched[key] = kept
                self._give_back(buffer)

    def _give_back(self, buffer: mmap.mmap) -> None:
        if self.users:
            self._idle[id(buffer)] = buffer

    def release(self) -> None:
        self._idle.clear()
        self._most_used = 0
