"""Row groups as pieces, sized from the footers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..schema import Field, Schema, is_object, storage
from ..steps.pieces import Piece, Span
from .footers import File

MAX_ELEMENTS = 2**31 - 1  # Of one column in one cuDF read.


class Rows(NamedTuple):
    """Consecutive rows of one row group."""

    file: File
    group: int
    start: int
    stop: int
    elements: int  # About how many the largest column has in them.

    @staticmethod
    def of(span: Span) -> "Rows":
        whole: Rows = span.piece.origin
        return whole._replace(start=whole.start + span.start, stop=whole.start + span.end)

    @property
    def group_rows(self) -> int:
        return self.file.metadata.row_group(self.group).num_rows


def pieces(groups: Sequence[tuple[File, int]], schema: Schema, block_bytes: int) -> Iterator[Piece]:
    """One piece a row group, or several where it is too large for a block."""
    flat = {name: f for name, f in schema.items() if not f.shape and not is_object(f.type)}
    flat_bytes = sum(storage(field.type).itemsize for field in flat.values())
    others = {name: field for name, field in schema.items() if name not in flat}
    for number, (file, group) in enumerate(groups):
        metadata = file.metadata.row_group(group)
        elements = rows = metadata.num_rows
        nbytes = rows * flat_bytes
        for name, field in others.items():
            if (leaf := file.layout.leaves.get(name)) is not None:
                chunk = metadata.column(leaf.number)
                nbytes += _decoded_bytes(chunk, field, rows)
                elements = max(elements, chunk.num_values)
        # Half the limit, since rows differ in length.
        parts = min(rows, max(1, -(-nbytes // block_bytes), -(-2 * elements // MAX_ELEMENTS)))
        for part in range(parts):
            start, stop = rows * part // parts, rows * (part + 1) // parts
            origin = Rows(file, group, start, stop, math.ceil(elements * (stop - start) / rows))
            yield Piece(origin, nbytes * (stop - start) // rows, stop - start, number)


def _decoded_bytes(chunk: Any, field: Field, rows: int) -> int:
    spans = 16 * rows * field.shape.count(None)
    if not is_object(field.type):
        return spans + chunk.num_values * storage(field.type).itemsize
    # A footer does not hold the strings' lengths, and a dictionary hides them from its sizes.
    statistics, typical = chunk.statistics, 0
    if statistics is not None and statistics.has_min_max and chunk.physical_type == "BYTE_ARRAY":
        typical = (len(statistics.min_raw) + len(statistics.max_raw)) // 2
    text = max(chunk.total_uncompressed_size, typical * chunk.num_values)
    return spans + 16 * chunk.num_values + text
