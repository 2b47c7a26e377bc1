"""Describing copies, and carrying out many of them in one launch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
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


class Copier:
    """Collects copies. Their results hold values once ``launch`` has been called."""

    def __init__(self, device: Device, allocate: Callable[[int], Array] | None = None) -> None:
        self._device = device
        self._allocate = allocate or device.allocate
        self._jobs: list[Host] = []
        self._alive: list[Any] = []  # Jobs hold bare addresses.

    def parts(
        self, copy: Copy, firsts: Host, rows: Host, widths: Host | int, items: Host
    ) -> tuple[Array, Host]:
        """Copy several runs of rows, each to its own aligned part of one flat array.

        Part ``p`` has ``rows[p]`` rows from ``firsts[p]`` on, and ``items[p]`` items in all.
        Returns the array and where each part begins in it.
        """
        (flat,), begins = self.parts_of_each([copy.source], copy, firsts, rows, widths, items)
        return flat, begins

    def parts_of_each(
        self, sources: list[Array], copy: Copy, firsts: Host, rows: Host, widths: Host | int,
        items: Host,
    ) -> tuple[list[Array], Host]:  # fmt: skip
        """As ``parts``, for several sources with the dtype and items of the copy's own."""
        address, source = self._device.address, copy.source
        unit = source.dtype.itemsize
        item = unit * math.prod(source.shape[1:])
        room = np.maximum(-(-items * item // ALIGNMENT), 1) * ALIGNMENT
        begins = np.cumsum(room) - room
        targets = list(map(self._allocate, [int(room.sum())] * len(sources)))

        jobs = np.zeros((len(firsts), collate.FIELDS), np.int64)
        for field, array in [
            (collate.STARTS, copy.starts),
            (collate.LENGTHS, copy.lengths),
            (collate.OFFSETS, copy.offsets),
        ]:
            if array is not None:
                assert array.dtype == np.int64 and array.flags.c_contiguous
                jobs[:, field] = address(array) + 8 * firsts
        jobs[:, collate.ROWS] = rows
        jobs[:, collate.WIDTH] = widths
        jobs[:, collate.BYTES] = items * item
        pad = int.from_bytes(np.array(copy.pad, source.dtype).tobytes(), "little", signed=unit == 8)
        jobs[:, collate.ITEM : collate.LEFT + 1] = item, item * copy.step, unit, pad, copy.left

        assert all(each.flags.c_contiguous for each in sources)
        table = jobs[None].repeat(len(sources), axis=0)
        table[..., collate.TARGET] = [[address(each)] for each in targets] + begins
        table[..., collate.SOURCE] = [[address(each)] for each in sources]
        self._jobs.append(table.reshape(-1, collate.FIELDS))
        self._alive += copy, sources, targets
        return [target.view(source.dtype) for target in targets], begins // unit

    def whole(self, copy: Copy, rows: int, items: int) -> Array:
        """Copy all rows, one item wide unless the copy has offsets, to ``[items, *shape]``."""
        flat, _ = self.parts(copy, np.zeros(1, np.int64), np.array([rows]), 1, np.array([items]))
        shape = items, *copy.source.shape[1:]
        return flat[: math.prod(shape)].reshape(shape)

    def launch(self) -> None:
        if self._jobs:
            self._device.copy(np.concatenate(self._jobs))
        self._jobs, self._alive = [], []
