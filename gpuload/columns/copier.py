"""Describing copies, and carrying out many of them in one launch."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..devices import Array, Device, Host
from ..devices.base import ALIGNMENT
from ..kernels import collate


@dataclass(frozen=True, eq=False)
class Copy:
    """Where each row of a result comes from. ``kernels.collate`` has the meaning."""

    source: Array
    starts: Array | None
    lengths: Array | None = None
    offsets: Array | None = None
    step: int = 1
    pad: Any = 0
    left: bool = False


class Parts:
    """The jobs that copy several runs of rows, each to its own aligned part of a flat array.

    Part ``p`` has ``rows[p]`` rows from ``firsts[p]`` on, and ``items[p]`` items in all. Each of
    ``sources`` gets such an array. They have the dtype and the items of the copy's own source.
    """

    def __init__(
        self, device: Device, sources: list[Array], copy: Copy, firsts: Host, rows: Host,
        widths: Host | int, items: Host,
    ) -> None:  # fmt: skip
        self.dtype = dtype = copy.source.dtype
        unit = dtype.itemsize
        item = unit * math.prod(copy.source.shape[1:])
        room = np.maximum(-(-items * item // ALIGNMENT), 1) * ALIGNMENT
        self.edges = np.append(0, np.cumsum(room)) // unit  # In numbers.

        self.jobs = jobs = np.zeros((len(firsts), collate.FIELDS), np.int64)
        for field, array in [
            (collate.STARTS, copy.starts),
            (collate.LENGTHS, copy.lengths),
            (collate.OFFSETS, copy.offsets),
        ]:
            if array is not None:
                assert array.dtype == np.int64 and array.flags.c_contiguous
                jobs[:, field] = device.address(array) + 8 * firsts
        jobs[:, collate.ROWS] = rows
        jobs[:, collate.WIDTH] = widths
        jobs[:, collate.BYTES] = items * item
        pad = int.from_bytes(np.array(copy.pad, dtype).tobytes(), "little", signed=unit == 8)
        jobs[:, collate.ITEM : collate.LEFT + 1] = item, item * copy.step, unit, pad, copy.left

        assert all(each.flags.c_contiguous for each in sources)
        self.sources = list(map(device.address, sources))
        self._alive = copy, sources  # Jobs hold bare addresses.


def job_table(parts: list[Parts], begins: list[Host]) -> Host:
    """The jobs for ``Device.copy``. ``begins`` has each part's place in its target, in numbers."""
    edges = list(accumulate((len(each.sources) for each in parts), initial=0))
    table = np.empty((len(begins[0]), edges[-1], collate.FIELDS), np.int64)
    for each, at, (first, stop) in zip(parts, begins, pairwise(edges), strict=True):
        table[:, first:stop] = each.jobs[:, None]
        table[:, first:stop, collate.TARGET] = at[:, None] * each.dtype.itemsize
    table[..., collate.SOURCE] = [address for each in parts for address in each.sources]
    return table


class Copier:
    """Collects copies of equally many parts. Their results hold values after ``launch``."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._parts: list[Parts] = []
        self._targets: list[Array] = []

    def _add(self, parts: Parts) -> list[Array]:
        """Return each source's flat array."""
        nbytes = int(parts.edges[-1]) * parts.dtype.itemsize
        targets = [self._device.allocate(nbytes, parts.dtype) for _ in parts.sources]
        self._parts.append(parts)
        self._targets += targets
        return targets

    def parts(
        self, copy: Copy, firsts: Host, rows: Host, widths: Host | int, items: Host
    ) -> tuple[Array, Host]:
        """Copy all ``Parts`` of one source. Return the array and where each part begins in it."""
        parts = Parts(self._device, [copy.source], copy, firsts, rows, widths, items)
        return self._add(parts)[0], parts.edges[:-1]

    def whole(self, copy: Copy, rows: int, items: int) -> Array:
        """Copy all rows, one item wide unless the copy has offsets, to ``[items, *shape]``."""
        return self.whole_of_each([copy.source], copy, rows, items)[0]

    def whole_of_each(self, sources: list[Array], copy: Copy, rows: int, items: int) -> list[Array]:
        """As ``whole``, for several sources that are alike."""
        first, shape = np.zeros(1, np.int64), (items, *copy.source.shape[1:])
        parts = Parts(self._device, sources, copy, first, np.array([rows]), 1, np.array([items]))
        return [flat[: math.prod(shape)].reshape(shape) for flat in self._add(parts)]

    def launch(self) -> None:
        if parts := self._parts:
            jobs, device = job_table(parts, [each.edges[:-1] for each in parts]), self._device
            addresses = np.array(list(map(device.address, self._targets)))
            device.copy(jobs, addresses, int(jobs[..., collate.BYTES].sum()))
        self._parts, self._targets = [], []
