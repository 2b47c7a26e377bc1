"""Row groups and their parts, sized from the footers."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ..formats.estimates import chunk_bytes
from ..schema import Field, Schema, is_object, storage
from . import chunks
from .footers import File
from .origins import Locate, Nulls, Origin
from .spark import Vector

MAX_ELEMENTS = 2**31 - 1  # Of one column in one cuDF read.


class Rows(NamedTuple):
    """Consecutive rows of one row group."""

    file: File
    group: int
    start: int
    stop: int
    elements: int  # About how many the largest column has in them.

    def part(self, start: int, stop: int) -> "Rows":
        return self._replace(start=self.start + start, stop=self.start + stop)

    @property
    def group_rows(self) -> int:
        return self.file.metadata.row_group(self.group).num_rows


class Extent(NamedTuple):
    """Rows that are planned as one."""

    rows: Rows
    nbytes: int  # An estimate.
    group: int  # The row group's number in the dataset.


def extents(
    groups: Sequence[tuple[File, int]], schema: Schema, block_bytes: int, locate: Locate
) -> Iterator[Extent]:
    """One extent a row group, or several where it is too large for a block."""
    flat = {name: f for name, f in schema.items() if not f.shape and not is_object(f.type)}
    flat_bytes = sum(storage(field.type).itemsize for field in flat.values())
    others = {name: field for name, field in schema.items() if name not in flat}
    for number, (file, group) in enumerate(groups):
        elements = rows = file.metadata.row_group(group).num_rows
        nbytes = rows * flat_bytes
        stored = [name for name in others if name in file.layout.leaves]
        for name, chunk in zip(stored, file.chunks(group, stored), strict=True):
            leaf, field = file.layout.leaves[name], others[name]
            statistics = is_object(field.type) and chunks.statistics(chunk, leaf.physical_type)
            nbytes += chunk_bytes(chunk, statistics or None, field, rows)
            elements = max(elements, chunk.num_values)
        for name in others.keys() - file.layout.leaves.keys():
            nbytes += _derived_bytes(locate(file, name, others[name]), others[name], file, group)
        # Half the limit, since rows differ in length.
        parts = min(rows, max(1, -(-nbytes // block_bytes), -(-2 * elements // MAX_ELEMENTS)))
        for part in range(parts):
            start, stop = rows * part // parts, rows * (part + 1) // parts
            origin = Rows(file, group, start, stop, math.ceil(elements * (stop - start) / rows))
            yield Extent(origin, nbytes * (stop - start) // rows, number)


def _derived_bytes(origin: Origin, field: Field, file: File, group: int) -> int:
    """The size of a column that is not a leaf of the file. A constant counts as nothing."""
    if isinstance(origin, Vector):
        sizes, values = file.chunks(group, [f"{origin.name}.size", f"{origin.name}.values"])
        return vector_bytes(sizes, chunks.statistics(sizes, "INT32"), values)
    if isinstance(origin, Nulls):
        return null_bytes(field, file.metadata.row_group(group).num_rows)
    return 0


def vector_bytes(sizes: Any, statistics: Any, values: Any) -> int:
    """A chunk of Spark's vectors, as if each were as long as the longest sparse one."""
    longest = 0 if statistics is None else statistics.max
    return 16 * sizes.num_values + 8 * max(values.num_values, longest * sizes.num_values)


def null_bytes(field: Field, rows: int) -> int:
    """A column of lists or objects that a file lacks. Axes of a fixed size have their slots."""
    fixed = list(takewhile(lambda size: size is not None, field.shape))
    is_tensor = len(fixed) == len(field.shape) and not is_object(field.type)
    return (
        rows * math.prod(filter(None, fixed)) * (storage(field.type).itemsize if is_tensor else 16)
    )
