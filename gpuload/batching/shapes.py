"""The shapes of a list column in each of a block's batches, found before any value moves."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..columns.column import Column, Lists, Values, as_lists, levels, once_each
from ..columns.gather import compact
from ..columns.spans import Reduced, per_row, reduce
from ..devices import Array, Device, Host


class Nest:
    """A column's lists, whose rows are those of consecutive batches that meet at ``edges``.

    Open, fold and truncate its axes first, then ``measure`` it, and then ask for their sizes.
    """

    def __init__(self, device: Device, column: Column, edges: Host) -> None:
        self.device, self.edges, self.rows = device, edges, np.diff(edges)
        self.lists, self.values = levels(column)
        self.sizes: dict[int, Reduced] = {}  # Of each varying axis in each batch, on the host.
        self.cut: list[tuple[Array, int]] = []  # Each truncation's former lengths, and its width.

    def open_axes(self, count: int) -> None:
        """Turn axes of the values into lists, until there are ``count`` of these."""
        while len(self.lists) < count:
            self.lists.append(opened := as_lists(self.device, self.values))
            assert isinstance(opened.items, Values)
            self.values = opened.items

    def fold_axes(self, count: int) -> None:
        """Turn lists of a fixed size into axes of the values, until ``count`` lists are left."""
        if len(self.lists) > count:
            values = compact(self.device, self.lists[count])
            assert isinstance(values, Values)
            self.lists, self.values = self.lists[:count], values

    def truncate(self, axis: int, width: int) -> None:
        level = self.lists[axis]
        if axis == 0:
            self.cut.append((level.lengths, width))
        lengths = self.device.xp.minimum(level.lengths, width)
        self.lists[axis] = replace(level, lengths=lengths, size=None)

    def longest(self, axis: int) -> Host:
        size = self.lists[axis].size
        return self.sizes[axis].largest if size is None else np.full(len(self.rows), size)

    def total(self, axis: int) -> Host:
        """The number of items on an axis, without padding."""
        size = self.lists[axis].size
        if size is None:
            return self.sizes[axis].total
        return size * (self.total(axis - 1) if axis else self.rows)

    def shapes(self, batch: int) -> list[list[tuple[int, ...]]]:
        """For a message: all shapes in each row of a batch, which is one where a row is even."""
        download = self.device.download
        lists = [(download(each.starts), download(each.lengths), each.step) for each in self.lists]

        def of(axis: int, row: int) -> list[tuple[int, ...]]:
            if axis == len(lists):
                return [self.values.data.shape[1:]]
            starts, lengths, step = lists[axis]
            length = int(lengths[row])
            items = range(length if axis + 1 < len(lists) else 1)
            inner = {s: None for i in items for s in of(axis + 1, starts[row] + i * step)}
            return [(length, *shape) for shape in inner or [()]]

        return [of(0, row) for row in range(*self.edges[batch : batch + 2])]

    @property
    def item_bytes(self) -> int:
        return self.values.data.dtype.itemsize * int(np.prod(self.values.data.shape[1:]))


def measure(device: Device, nests: Iterable[Nest]) -> None:
    """Find the sizes of all their varying axes in one download, which makes the host wait."""
    batches = once_each(lambda edges: (device.upload(edges[:-1]), device.upload(np.diff(edges))))
    axes = [(n, axis) for n in nests for axis, level in enumerate(n.lists) if level.size is None]
    if not axes:
        return
    found: list[Array] = []
    for nest, axis in axes:
        rows = per_row(device, nest.lists[axis].lengths, nest.lists[:axis])
        found += reduce(device, rows, *batches(nest.edges))
    ends = np.cumsum([len(array) for array in found])
    sizes = iter(np.split(device.download(device.concatenate(found)), ends[:-1]))
    for nest, axis in axes:
        nest.sizes[axis] = Reduced(next(sizes), next(sizes))


def rows_of(level: Lists, first: int, stop: int) -> Lists:
    return replace(level, starts=level.starts[first:stop], lengths=level.lengths[first:stop])
