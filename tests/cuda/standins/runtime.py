"""Devices, streams and memory, as unforgiving as CUDA allows.

A launched kernel runs as late as it may, when something waits for its stream, and freed memory is
overwritten as early as it may. So a missing wait gives wrong bytes every time.
"""

import threading
from collections import Counter, deque
from contextlib import contextmanager
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

GPUS = 2
POISON = 0xA5
_GUARD, _ALIGNMENT = 64, 256

lock = threading.RLock()
counts = Counter()  # Of "launch", "operation" (CuPy's own kernels), "wait", "upload", "download".
ranges = []  # The names that NVTX was given.
contexts = set()  # The GPUs on which one was created.
faults = []  # Noticed where nothing could be raised.
pools = []
_freed = []  # Queued kernels may still hold these addresses.


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams, self.allocator, self.open_ranges = None, [], None, 0


thread = _Thread()


def reset():
    device_synchronize()
    thread.__init__()
    for record in counts, ranges, contexts, faults, pools:
        record.clear()


def get_device():
    return thread.device or 0


def set_device(device):
    thread.device = device
    contexts.add(device)  # From CUDA 12 on, choosing a device creates its context.


class Stream:
    by_address: ClassVar = {}

    def __init__(self, null=False, non_blocking=False):
        assert null or non_blocking, "this stream would take turns with the default stream"
        self.ptr = 0 if null else 0x1000 + len(self.by_address)
        self.device_id = -1 if null else get_device()
        self.queue, self.by_address[self.ptr] = deque(), self

    def __enter__(self):
        assert self.device_id in (-1, get_device()), "the stream belongs to another device"
        thread.streams.append(self)
        return self

    def __exit__(self, *exception):
        thread.streams.pop()

    def __cuda_stream__(self):
        return 0, self.ptr

    def catch_up(self):
        with lock:
            while self.queue:
                self.queue.popleft()()
            if not any(stream.queue for stream in list(self.by_address.values())):
                _freed.clear()

    def synchronize(self):
        counts["wait"] += 1
        self.catch_up()


Stream.null = Stream(null=True)


def get_current_stream():
    return thread.streams[-1] if thread.streams else Stream.null


def device_synchronize():
    counts["wait"] += 1
    for stream in list(Stream.by_address.values()):
        stream.catch_up()


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert ptr or device_id >= 0, "a null pointer needs a device"
        self.ptr, self.size, self.owner = ptr, size, owner
        self.device_id = _device_at(ptr) if device_id < 0 else device_id


_live = {}  # Address: size and device.


def _device_at(address):
    found = (device for at, (size, device) in list(_live.items()) if at <= address < at + size)
    return next(found, get_device())


class _Allocation:
    def __init__(self, pool, size):
        self.pool, self.size, self.stream = pool, size, get_current_stream()
        self.host = np.full(size + 2 * _GUARD + _ALIGNMENT, POISON, np.uint8)
        self.first = _GUARD + -(self.host.ctypes.data + _GUARD) % _ALIGNMENT
        self.ptr, self.device_id = self.host.ctypes.data + self.first if size else 0, get_device()
        _live[self.ptr] = size, self.device_id

    def __del__(self):
        host, first, stop = self.host, self.first, self.first + self.size

        def overwrite():
            if (host[:first] != POISON).any() or (host[stop:] != POISON).any():
                faults.append(f"something wrote outside an allocation of {stop - first} bytes")
            host[:] = POISON

        with lock:
            _live.pop(self.ptr, None)
            self.pool.used -= self.size
            self.pool.cached += self.size
            _freed.append(host)
            self.stream.queue.append(overwrite) if self.stream.queue else overwrite()


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class MemoryPool:
    capacity = 8 << 30

    def __init__(self):
        self.used = self.cached = self.peak = 0
        pools.append(self)

    def malloc(self, size):
        with lock:
            if self.used + size > self.capacity:
                raise MemoryError(f"Out of memory allocating {size:,} bytes")
            contexts.add(get_device())
            self.used, self.cached = self.used + size, max(self.cached - size, 0)
            self.peak = max(self.peak, self.used)
            return MemoryPointer(_Allocation(self, size), 0)

    def free_bytes(self):
        return self.cached

    def free_all_blocks(self):
        self.cached = 0


default_pool = MemoryPool()


def alloc(size):
    return (thread.allocator or default_pool.malloc)(size)


@contextmanager
def using_allocator(allocator):
    before, thread.allocator = thread.allocator, allocator
    try:
        yield
    finally:
        thread.allocator = before


def range_push(message):
    thread.open_ranges += 1
    ranges.append(message)


def range_pop():
    thread.open_ranges -= 1


def memory_info():
    return MemoryPool.capacity - sum(pool.used + pool.cached for pool in pools), MemoryPool.capacity


def pointer_attributes(address):
    return SimpleNamespace(device=_device_at(address))
