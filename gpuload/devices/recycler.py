"""The arrays of a CPU's latest slabs, which are filled again once the loop has dropped them."""

from collections import deque
from operator import le
from sys import getrefcount
from typing import NamedTuple

import numpy as np

from .base import ALIGNMENT, Device, Dtypes, Host, Lent

_MOST_SLABS = 4  # Two may wait, and the loop holds two as it goes from one to the next.
_LOOSEST = 1.25  # A slab's memory, over what it needs.
_UNSHARED = min(map(getrefcount, [object()]))  # The references to what only a list holds.


class _Memory(NamedTuple):
    owners: list[Host]  # Every view of one, however it was made, keeps a reference to it.
    addresses: Host
    nbytes: list[int]


class Recycler:
    """Lends a slab's arrays with no allocation and no Python for each. For one thread at a time."""

    def __init__(self, device: Device) -> None:
        self._device, self._slabs = device, deque[_Memory](maxlen=_MOST_SLABS)

    def lend(self, nbytes: list[int], dtypes: Dtypes) -> Lent:
        memory = self._dropped(nbytes) or self._fresh(nbytes)
        self._slabs.append(memory)
        return list(map(np.ndarray.view, memory.owners, dtypes)), memory.addresses

    def _dropped(self, nbytes: list[int]) -> _Memory | None:
        """The oldest that will do. If the loop keeps some of one's arrays, the others are freed."""
        slabs, most = self._slabs, _LOOSEST * sum(nbytes)
        while slabs and _UNSHARED in (references := set(map(getrefcount, slabs[0].owners))):
            is_whole, rooms = len(references) == 1, slabs[0].nbytes
            if is_whole and sum(rooms) > most:
                break  # It serves the slab after this short one.
            memory = slabs.popleft()
            if is_whole and len(rooms) == len(nbytes) and all(map(le, nbytes, rooms)):
                return memory
        return None

    def _fresh(self, nbytes: list[int]) -> _Memory:
        """With a little room, since the next slab may have one more batch."""
        rooms = [size + size // (16 * ALIGNMENT) * ALIGNMENT for size in nbytes]
        owners = list(map(self._device.allocate, rooms))
        return _Memory(owners, np.array(list(map(self._device.address, owners))), rooms)
