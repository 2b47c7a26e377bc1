"""The arrays of a CPU's latest slabs, which are filled again once the loop has dropped them."""

from collections import deque
from operator import le
from sys import getrefcount
from typing import NamedTuple

import numpy as np

from .base import Device, Dtypes, Host, Lent

_MOST_SLABS = 4  # Two may wait, and the loop holds two as it goes from one to the next.
_LOOSEST = 1.25  # A slab's memory, over what it needs.
_UNSHARED = min(map(getrefcount, [object()]))  # The references to what only a list holds.


class _Memory(NamedTuple):
    owners: list[Host]  # Every view of one, however it was made, keeps a reference to it.
    addresses: Host
    nbytes: list[int]

    def fits(self, nbytes: list[int]) -> bool:
        own = self.nbytes
        if len(own) != len(nbytes) or sum(own) > _LOOSEST * sum(nbytes):
            return False
        return all(map(le, nbytes, own))


class Recycler:
    """Lends a slab's arrays with no allocation and no Python for each. For one thread at a time."""

    def __init__(self, device: Device) -> None:
        self._device, self._slabs = device, deque[_Memory](maxlen=_MOST_SLABS)

    def lend(self, nbytes: list[int], dtypes: Dtypes) -> Lent:
        memory = self._dropped(nbytes) or self._fresh(nbytes)
        self._slabs.append(memory)
        return list(map(np.ndarray.view, memory.owners, dtypes)), memory.addresses

    def _dropped(self, nbytes: list[int]) -> _Memory | None:
        """The oldest, if it will do. If the loop keeps some of its arrays, the others are freed."""
        if not self._slabs:
            return None
        references = set(map(getrefcount, self._slabs[0].owners))
        if _UNSHARED not in references:
            return None
        memory = self._slabs.popleft()
        return memory if len(references) == 1 and memory.fits(nbytes) else None

    def _fresh(self, nbytes: list[int]) -> _Memory:
        owners = list(map(self._device.allocate, nbytes))
        return _Memory(owners, np.array(list(map(self._device.address, owners))), nbytes)
