"""One array for each column of a block, which the decoding threads fill as they go.

A row group's values move while they are still in the cache, Arrow reuses their memory for the
next one, and joining the row groups copies nothing.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from ..columns.block import Block
from ..columns.column import Column, Values, levels, with_leaf
from ..devices import CPU, Host
from ..schema import Field, is_object, storage
from .row_groups import Rows


class Shelf:
    def __init__(self, parts: Sequence[Rows], fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._arrays: dict[str, tuple[Host, list[int]]] = {}
        for name, field in fields.items() if len(parts) > 1 else ():
            if (sizes := _sizes(parts, name, field)) is not None:
                edges = list(accumulate(sizes, initial=0))
                item = tuple(size for size in field.shape if size is not None)
                self._arrays[name] = CPU.empty((edges[-1], *item), storage(field.type)), edges

    def put(self, part: int, blocks: list[Block]) -> list[Block]:
        """Return a part's blocks with their values moved here."""
        moved, done = [], 0
        for block in blocks:
            columns = dict(block.stored)
            for name, (array, edges) in self._arrays.items():
                field = self._fields[name]
                # Only the first block of a list column has a known place.
                if (
                    name in columns
                    and columns[name].field == field
                    and not (done and None in field.shape)
                ):
                    columns[name] = _moved(
                        columns[name], array[edges[part] + done : edges[part + 1]]
                    )
            moved.append(block.holding(columns))
            done += block.rows
        return moved


def _sizes(parts: Sequence[Rows], name: str, field: Field) -> list[int] | None:
    """How many values each part has at most, where the footers tell."""
    if is_object(field.type):
        return None
    if None not in field.shape:
        return [part.stop - part.start for part in parts]
    if any(field.shape) or any(part.stop - part.start < part.group_rows for part in parts):
        return None
    return [part.file.chunks(part.group, [name])[0].num_values for part in parts]


def _moved(column: Column, room: Host) -> Column:
    lists, values = levels(column)
    count, valid = len(values), values.valid
    if count > len(room) or values.data.shape[1:] != room.shape[1:]:
        return column
    room[:count] = values.data
    if not lists:
        return Values(room[:count], values.type, valid)
    room[count:] = 0  # A footer also counts the empty lists.
    valid = None if valid is None else np.append(valid, np.ones(len(room) - count, np.bool_))
    return with_leaf(column, Values(room, values.type, valid))
