"""A slab: the arrays of many batches, filled by one launch. A batch is views of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns.copier import Copy, Parts, job_table
from ..devices import Array, Device, Host
from ..devices.base import Dtype, Lend
from ..schema import storage


class Tensors(NamedTuple):
    """Some keys' arrays for each batch, as the same parts of each key's flat array."""

    keys: list[str]  # In the order of a batch.
    type: pa.DataType
    shapes: Host  # A column for each batch: where its part begins and ends, and its axes.


@dataclass
class Slab:
    # Running totals before each batch and after the last: batches, rows, the places in padded and
    # packed axes, and how many of those hold padding. They need not begin at 0.
    totals: Host
    keys: list[str]  # In the order of a batch.
    is_large: bool  # Whether it has over half of a device's ``slab_bytes``.
    batches: slice  # Its own, among those that ``tensors`` and ``objects`` describe.
    tensors: list[Tensors]
    objects: dict[str, list[Any]]  # The other keys, with a value for each batch.
    flats: list[Array] = field(default_factory=list)  # For each key of ``tensors``, in order.

    def __len__(self) -> int:
        return len(self.totals) - 1


class Blank(NamedTuple):
    """A slab that has no arrays yet, and how to make them."""

    slab: Slab
    jobs: Host
    nbytes: list[int]
    dtypes: list[Dtype]
    sources: object  # Jobs hold bare addresses.

    def filled(self, device: Device, lend: Lend) -> Slab:
        slab, jobs, nbytes, dtypes, _ = self
        if nbytes:
            slab.flats, addresses = lend(nbytes, dtypes)
            device.copy(jobs, addresses, sum(nbytes))
        device.synchronize()
        return slab


class _Alike(NamedTuple):
    """Keys that share their type and shapes, with a part for each batch."""

    keys: list[str]
    type: pa.DataType
    parts: Parts
    sizes: Host
    axes: list[Host]


class SlabWriter:
    """Collects the copies for some batches, and then divides them among slabs."""

    def __init__(
        self,
        device: Device,
        keys: list[str],
        rows: Host,
        retype: Callable[[pa.DataType], pa.DataType],
    ) -> None:
        self.device, self.retype = device, retype
        self.batch_rows, self.cells, self.padding = rows, np.zeros_like(rows), np.zeros_like(rows)
        self.objects: dict[str, list[Any]] = {}  # The keys that are no tensors, for each batch.
        self._keys, self._tensors = keys, list[_Alike]()

    def rows(
        self, key: str, type: pa.DataType, copy: Copy, firsts: Host, rows: Host, widths: Host | int,
        shapes: list[Host],
    ) -> None:  # fmt: skip
        """Give each batch ``rows`` rows of ``copy``, in a shape that ends with the items' own."""
        self.rows_of_each({key: copy.source}, type, copy, firsts, rows, widths, shapes)

    def rows_of_each(
        self, sources: dict[str, Array], type: pa.DataType, copy: Copy, firsts: Host, rows: Host,
        widths: Host | int, shapes: list[Host],
    ) -> None:  # fmt: skip
        """As ``rows``, for several keys whose sources are alike."""
        items, arrays = math.prod(shapes[1:], start=shapes[0]), list(sources.values())
        parts = Parts(self.device, arrays, copy, firsts, rows, widths, items)
        item = copy.source.shape[1:]
        axes = [*shapes, *(np.full(len(firsts), size) for size in item)]
        self._tensors.append(_Alike(list(sources), type, parts, items * math.prod(item), axes))

    def runs(
        self, key: str, type: pa.DataType, source: Array, firsts: Host, shapes: list[Host]
    ) -> None:
        """Give each batch a run of ``source``, which begins at its item ``firsts``."""
        batches, copy = np.arange(len(firsts)), Copy(source, self.device.upload(firsts))
        self.rows(key, type, copy, batches, np.ones_like(batches), np.prod(shapes, axis=0), shapes)

    def numbers(
        self, key: str, type: pa.DataType, source: Array, firsts: Host, shapes: list[Host]
    ) -> None:
        """Like ``runs``, for lengths and indices, in the type that the framework takes."""
        type = self.retype(type)
        self.runs(key, type, source.astype(storage(type), copy=False), firsts, shapes)

    def blanks(self, edges: list[int]) -> list[Blank]:
        """Describe a slab for the batches between each two edges.

        That is done for all at once: Python is many times slower after a copy has swept the cache.
        """
        each = [np.ones_like(self.batch_rows), self.batch_rows, self.cells, self.padding]
        totals = np.zeros((edges[-1] + 1, len(each)), np.int64)
        np.cumsum(each, axis=1, out=totals[1:].T)
        at = np.array(edges)
        origins = at[:-1].repeat(at[1:] - at[:-1])  # For each batch, its slab's first.
        every = [alike.parts for alike in self._tensors]
        begins = [parts.edges[:-1] - parts.edges[origins] for parts in every]
        table = job_table(every, begins) if every else np.empty(0, np.int64)
        tensors, blanks, dtypes, rooms = [], [], [], [np.empty((0, len(at) - 1), np.int64)]
        for (keys, type, parts, sizes, axes), first in zip(self._tensors, begins, strict=True):
            tensors.append(Tensors(keys, type, np.array([first, first + sizes, *axes])))
            room = np.diff(parts.edges[at]) * parts.dtype.itemsize
            rooms.append(room[None].repeat(len(keys), axis=0))
            dtypes += [parts.dtype] * len(keys)
        for (a, b), nbytes in zip(pairwise(edges), np.concatenate(rooms).T.tolist(), strict=True):
            is_large = 2 * sum(nbytes) > self.device.slab_bytes
            slab = Slab(totals[a : b + 1], self._keys, is_large, slice(a, b), tensors, self.objects)
            blanks.append(Blank(slab, table[a:b], nbytes, dtypes, every))
        return blanks
