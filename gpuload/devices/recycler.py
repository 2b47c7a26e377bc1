"""The arrays of a CPU's latest slabs, which are filled again once the loop has dropped them."""

from collections import deque
from operator import le
from sys import getrefcount
from typing import NamedTuple

import numpy as np

from .base import ALIGNMENT, Device, Dtype, Host, Lent

_MOST_SLABS = 4  # Two may wait, and the loop holds two as it goes from one to the next.
_LARGEST = 2  # Times ``slab_bytes``. Huge batches would leave much memory idle, to save little.
_LOOSEST = 1.25  # A slab's memory, over what it needs.
_UNSHARED = min(map(getrefcount, [object()]))  # The references to what only a list holds.


class _Memory(NamedTuple):
    arrays: list[Host]  # Every view of one, however it was made, keeps a reference to it.
    addresses: Host
    nbytes: list[int]
    dtypes: list[Dtype]


class Recycler:
    """Lends a slab's arrays with no allocation and no Python for each. For one thread at a time."""

    def __init__(self, device: Device) -> None:
        self._device, self._slabs = device, deque[_Memory](maxlen=_MOST_SLABS)

    def lend(self, nbytes: list[int], dtypes: list[Dtype]) -> Lent:
        memory = self._dropped(nbytes, dtypes) or self._fresh(nbytes, dtypes)
        if sum(nbytes) <= _LARGEST * self._device.slab_bytes:
            self._slabs.append(memory)
        return memory.arrays.copy(), memory.addresses

    def _dropped(self, nbytes: list[int], dtypes: list[Dtype]) -> _Memory | None:
        """The oldest that will do. If the loop keeps some of one's arrays, the others are freed."""
        slabs = self._slabs
        while slabs and _UNSHARED in (references := set(map(getrefcount, slabs[0].arrays))):
            is_whole = len(references) == 1
            if is_whole and sum(slabs[0].nbytes) > _LOOSEST * sum(nbytes):
                break  # It serves the slab after this short one.
            memory = slabs.popleft()
            if is_whole and memory.dtypes == dtypes and all(map(le, nbytes, memory.nbytes)):
                return memory
        return None

    def _fresh(self, nbytes: list[int], dtypes: list[Dtype]) -> _Memory:
        """With a little room, since the next slab may have one more batch."""
        rooms = [size + size // (16 * ALIGNMENT) * ALIGNMENT for size in nbytes]
        arrays = list(map(self._device.allocate, rooms, dtypes))
        return _Memory(arrays, np.array(list(map(self._device.address, arrays))), rooms, dtypes)
