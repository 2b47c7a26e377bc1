"""Row groups as pieces, sized from the footers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..schema import Field, Schema, is_object, storage
from ..steps.pieces import Piece, Span
from . import chunks
from .footers import File, Leaf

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
        elements = rows = file.metadata.row_group(group).num_rows
        nbytes = rows * flat_bytes
        stored = [name for name in others if name in file.layout.leaves]
        for name, chunk in zip(stored, file.chunks(group, stored), strict=True):
            nbytes += _decoded_bytes(chunk, file.layout.leaves[name], others[name], rows)
            elements = max(elements, chunk.num_values)
        # Half the limit, since rows differ in length.
        parts = min(rows, max(1, -(-nbytes // block_bytes), -(-2 * elements // MAX_ELEMENTS)))
        for part in range(parts):
            start, stop = rows * part // parts, rows * (part + 1) // parts
            origin = Rows(file, group, start, stop, math.ceil(elements * (stop - start) / rows))
            yield Piece(origin, nbytes * (stop - start) // rows, stop - start, number)


def _decoded_bytes(chunk: Any, leaf: Leaf, field: Field, rows: int) -> int:
    spans = 16 * rows * field.shape.count(None)
    if not is_object(field.type):
        return spans + chunk.num_values * storage(field.type).itemsize
    if pa.types.is_decimal(field.type):
        return spans + chunk.num_values * (16 + field.type.byte_width)
    # A footer does not hold the strings' lengths, and a dictionary hides them from its sizes.
    statistics, typical = chunks.statistics(chunk, leaf.physical_type), 0
    if statistics is not None and "BYTE_ARRAY" in leaf.physical_type:
        typical = (len(statistics.min_raw) + len(statistics.max_raw)) // 2
    text = max(chunk.total_uncompressed_size, typical * chunk.num_values)
    return spans + 16 * chunk.num_values + text
