"""Estimated sizes of rows. They decide the blocks, and so the batches: never change one."""

from typing import Any

import pyarrow as pa

from ..schema import Field, is_object, storage


def chunk_bytes(chunk: Any, statistics: Any, field: Field, rows: int) -> int:
    """The decoded size of a Parquet column chunk of lists or objects, from its footer."""
    spans = 16 * rows * field.shape.count(None)
    if not is_object(field.type):
        return spans + chunk.num_values * storage(field.type).itemsize
    if pa.types.is_decimal(field.type):
        return spans + chunk.num_values * (16 + field.type.byte_width)
    # A footer does not hold the strings' lengths, and a dictionary hides them from its sizes.
    typical = 0
    if statistics is not None and "BYTE_ARRAY" in chunk.physical_type:
        typical = (len(statistics.min_raw) + len(statistics.max_raw)) // 2
    text = max(chunk.total_uncompressed_size, typical * chunk.num_values)
    return spans + 16 * chunk.num_values + text
