"""Large host buffers, which are kept for reuse while a loader is open.

The system clears every fresh page, which costs more than copying into it, and general allocators
return large buffers to the system at once. A buffer is reused only when no view of it is left.
"""

import mmap
import weakref
from contextlib import suppress

import numpy as np

from .base import Host

_SPARE = 8 << 20
_LOOSEST = 1.25  # A buffer's size, over that of a request that it serves.


class Pool:
    """Idle buffers are kept only while ``users`` has a member.

    There is no lock, since a finalizer may return a buffer in any thread, in the middle of any
    call. Instead, a buffer belongs to the thread whose ``dict.pop`` removes it.
    """

    def __init__(self) -> None:
        self.users = weakref.WeakSet[object]()
        self._idle: dict[int, mmap.mmap] = {}  # By id. The most recently used is the last.
        self._sizes: dict[int, int] = {}  # Of all buffers, idle or not.
        self._most_used = 0

    def allocate(self, nbytes: int) -> Host:
        buffer = self._reused(nbytes) or self._fresh(nbytes)
        array = np.frombuffer(buffer, np.uint8, nbytes)
        weakref.finalize(array, self._give_back, buffer).atexit = False
        return array

    def _reused(self, nbytes: int) -> mmap.mmap | None:
        newest_first = reversed(self._idle.copy().values())
        fitting = [each for each in newest_first if nbytes <= len(each) <= _LOOSEST * nbytes]
        for buffer in sorted(fitting, key=len):
            if self._idle.pop(id(buffer), None) is not None:
                return buffer
        return None

    def _fresh(self, nbytes: int) -> mmap.mmap:
        """Map a new buffer. The pool never holds much more than was ever in use at once."""
        idle = list(self._idle.copy().values())
        wanted = nbytes + sum(self._sizes.copy().values())
        self._most_used = max(self._most_used, wanted - sum(map(len, idle)))
        excess = wanted - self._most_used - _SPARE
        while excess > 0 and idle:
            oldest = id(idle.pop(0))
            excess -= len(self._idle.pop(oldest, b""))  # Another thread may have taken it.
        unit = 1 << max(nbytes.bit_length() - 6, 12)  # Similar requests get the same size.
        try:
            buffer = mmap.mmap(-1, (nbytes // unit + 1) * unit, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError(f"cannot allocate {nbytes:,} bytes") from None
        with suppress(AttributeError, OSError):  # Only Linux has huge pages on request.
            buffer.madvise(mmap.MADV_HUGEPAGE)
        self._sizes[id(buffer)] = len(buffer)
        weakref.finalize(buffer, self._sizes.pop, id(buffer)).atexit = False
        return buffer

    def _give_back(self, buffer: mmap.mmap) -> None:
        if self.users:
            self._idle[id(buffer)] = buffer

    def release(self) -> None:
        self._idle.clear()
        self._most_used = 0
