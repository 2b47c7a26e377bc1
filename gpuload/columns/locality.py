"""Shuffling many narrow columns on a CPU, where a random read costs a whole cache line."""

import numpy as np

from .. import threads
from ..devices import CPU, Host
from ..kernels.two_pass import TILE_BITS, gather_within_tiles, split_permutation
from .block import Block
from .column import Column, Values

_LEAST_COLUMNS = 4
_LEAST_ROWS = 4 << TILE_BITS


def localized(blocks: list[Block]) -> Block:
    """Return the same rows, stored so that gathering them reads memory almost sequentially.

    ``blocks`` holds one block, and is emptied. The caller thus keeps no reference to it, and each
    old column is freed as soon as it has been copied.
    """
    block = blocks.pop()
    if block.device is not CPU or block.rows < _LEAST_ROWS:
        return block
    groups = block.by_index()
    stored, indices, rows = dict(block.stored), dict(block.index), block.rows
    del block
    for index, names in groups:
        narrow = [name for name in names if _is_narrow(stored[name])]
        if index is not None and len(narrow) >= _LEAST_COLUMNS:
            indices |= dict.fromkeys(narrow, _group_by_tile(stored, narrow, index))
    return Block(CPU, stored, rows, indices)


def _is_narrow(column: Column) -> bool:
    if not isinstance(column, Values) or column.valid is not None:
        return False
    return column.data.ndim == 1 and len(column) >= _LEAST_ROWS


def _group_by_tile(stored: dict[str, Column], names: list[str], index: Host) -> Host:
    """Replace these columns with their chosen rows, grouped by tile. Return their new index."""
    edges = np.zeros((max(len(stored[name]) for name in names) >> TILE_BITS) + 2, np.int64)
    within, merge = CPU.empty(len(index), np.uint16), CPU.empty(len(index))
    split_permutation(index, edges, within, merge)

    def move(name: str) -> None:
        column = stored[name]
        assert isinstance(column, Values) and column.data.flags.c_contiguous
        moved = CPU.allocate(len(index) * column.data.itemsize, column.data.dtype)
        target, source = CPU.address(moved), CPU.address(column.data)
        gather_within_tiles(target, source, moved.itemsize, edges, within)
        stored[name] = Values(moved, column.type, meaning=column.meaning)

    threads.parallel(move, names)
    return merge
