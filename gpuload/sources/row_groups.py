"""Row groups and their parts, sized from the footers."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..formats.estimates import chunk_bytes
from ..schema import Schema, is_object, storage
from . import chunks
from .footers import File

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
    groups: Sequence[tuple[File, int]], schema: Schema, block_bytes: int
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
        # Half the limit, since rows differ in length.
        parts = min(rows, max(1, -(-nbytes // block_bytes), -(-2 * elements // MAX_ELEMENTS)))
        for part in range(parts):
            start, stop = rows * part // parts, rows * (part + 1) // parts
            origin = Rows(file, group, start, stop, math.ceil(elements * (stop - start) / rows))
            yield Extent(origin, nbytes * (stop - start) // rows, number)
