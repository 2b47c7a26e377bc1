"""The shapes of a list column in each of a block's batches, found before any value moves."""

from dataclasses import replace

import numpy as np

from ..columns.column import Column, Lists, Values, as_lists, levels
from ..columns.gather import compact
from ..columns.spans import per_row, reduce
from ..devices import Array, Device, Host


class Nest:
    """A column's lists, whose rows are those of consecutive batches that meet at ``edges``."""

    def __init__(self, device: Device, column: Column, edges: Host) -> None:
        self.device, self.edges, self.rows = device, edges, np.diff(edges)
        self.lists, self.values = levels(column)
        self._batches: tuple[Array, Array] | None = None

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
        lengths = self.device.xp.minimum(level.lengths, width)
        self.lists[axis] = replace(level, lengths=lengths, size=None)

    def _per_batch(self, axis: int, values: Array, largest: bool) -> Host:
        device = self.device
        if self._batches is None:
            self._batches = device.upload(self.edges[:-1]), device.upload(self.rows)
        values = per_row(device, values, self.lists[:axis], largest=largest)
        return device.download(reduce(device, values, *self._batches, largest=largest))

    def longest(self, axis: int) -> Host:
        level = self.lists[axis]
        if level.size is not None:
            return np.full(len(self.rows), level.size)
        return self._per_batch(axis, level.lengths, largest=True)

    def total(self, axis: int) -> Host:
        """The number of items on an axis, without padding."""
        return self._per_batch(axis, self.lists[axis].lengths, largest=False)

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


def rows_of(level: Lists, first: int, stop: int) -> Lists:
    return replace(level, starts=level.starts[first:stop], lengths=level.lengths[first:stop])
