"""How large rows become once every list has its own copy of its items."""

from collections.abc import Iterator

from ..devices import Array
from .block import Block
from .column import Column, Values

SLACK = 1.5  # Rows are kept together until they exceed a limit by this factor.


def divided(block: Block, limit: int) -> Iterator[Block]:
    """Halve a block until a copy of each part takes about ``limit`` bytes at most."""
    if block.rows < 2 or _copied_bytes(block) <= SLACK * limit:
        yield block
    else:
        yield from divided(block.slice(0, block.rows // 2), limit)
        yield from divided(block.slice(block.rows // 2, block.rows), limit)


def _copied_bytes(block: Block) -> float:
    stored = block.stored.items()
    return block.rows * sum(_row_bytes(column, block.index.get(name)) for name, column in stored)


def _row_bytes(column: Column, rows: Array | None = None) -> float:
    """The mean over the chosen rows. Inner lists count at the mean of all their like."""
    if isinstance(column, Values):
        return column.data[:1].nbytes
    lengths = column.lengths if rows is None else column.lengths.take(rows)
    return 16 + int(lengths.sum()) / max(len(lengths), 1) * _row_bytes(column.items)
