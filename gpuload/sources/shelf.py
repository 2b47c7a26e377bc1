"""One array for each column of a block, which the decoding threads fill as they go.

A row group's values move while they are still in the cache, Arrow reuses their memory for the
next one, and joining the row groups copies nothing.
"""

import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from ..columns.block import Block
from ..columns.column import Column, Values, levels, with_leaf
from ..devices import CPU, Host
from ..kernels.collate import copy_ranges
from ..schema import is_object
from .row_groups import Rows

_Range = tuple[int, int, int]  # A target, a source and a size, in bytes.


class Shelf:
    """Has a place for the values of each of ``parts``. A column that does not fit stays as it is.

    ``leaves`` maps a list column to the Parquet leaf whose count in the footer bounds its values.
    """

    def __init__(self, parts: Sequence[Rows], leaves: Mapping[str, str]) -> None:
        self._parts, self._leaves, self._lock = parts, leaves, threading.Lock()
        self._rows = list(accumulate((part.stop - part.start for part in parts), initial=0))
        self._arrays: dict[str, tuple[Host, list[int]]] | None = None

    def put(self, part: int, blocks: list[Block]) -> list[Block]:
        """Return a part's blocks, which all have the same columns, with their values moved here."""
        if len(self._parts) < 2:
            return blocks
        moved, ranges, done = [], list[_Range](), 0
        for block in blocks:
            columns = dict(block.stored)
            for name, (array, edges) in self._arrays_like(block).items():
                # Only the first block of a list column has a known place.
                if not done or edges is self._rows:
                    room = array[edges[part] + done : edges[part + 1]]
                    columns[name] = _moved(columns[name], room, ranges)
            moved.append(block.holding(columns))
            done += block.rows
        copy_ranges(np.array(ranges, np.int64).reshape(-1, 3))  # ``blocks`` keeps their sources.
        return moved

    def _arrays_like(self, block: Block) -> dict[str, tuple[Host, list[int]]]:
        """Each column's array and edges. The first block to arrive decides the types."""
        with self._lock:
            if self._arrays is None:
                self._arrays = {}
                for name, column in block.stored.items():
                    if (edges := self._edges(name, column)) is not None:
                        data = levels(column)[1].data
                        array = CPU.empty((edges[-1], *data.shape[1:]), data.dtype)
                        self._arrays[name] = array, edges
            return self._arrays

    def _edges(self, name: str, column: Column) -> list[int] | None:
        """Where each part's values begin, if the footers tell how many it has at most."""
        if isinstance(column, Values):
            return self._rows
        field, parts = column.field, self._parts
        if is_object(field.type) or any(field.shape) or name not in self._leaves:
            return None
        if any(part.stop - part.start < part.group_rows for part in parts):
            return None
        chunks = (part.file.chunks(part.group, [self._leaves[name]])[0] for part in parts)
        return list(accumulate((chunk.num_values for chunk in chunks), initial=0))


def _moved(column: Column, room: Host, ranges: list[_Range]) -> Column:
    """Return the column as a view of ``room``, and add to ``ranges`` the copy that fills it."""
    lists, values = levels(column)
    data, valid = values.data, values.valid
    count = len(data)
    if count > len(room) or (data.shape[1:], data.dtype) != (room.shape[1:], room.dtype):
        return column
    assert data.flags.c_contiguous
    ranges.append((CPU.address(room), CPU.address(data), data.nbytes))
    if not lists:
        return Values(room[:count], values.type, valid)
    room[count:] = 0  # A footer also counts the empty lists.
    valid = None if valid is None else np.append(valid, np.ones(len(room) - count, np.bool_))
    return with_leaf(column, Values(room, values.type, valid))
