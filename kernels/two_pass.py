"""A random gather in two passes, each of which stays in a CPU's cache.

A tile is ``2**TILE_BITS`` consecutive rows. The first pass copies the chosen rows to ``grouped``,
tile by tile, and within a tile in the order in which they are wanted. The second is the ordinary
gather ``grouped[merge]``, which then reads each tile's rows from first to last.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .addresses import LINE, fence, gather_line, load, prefetch, store
from .kernel import on_host

TILE_BITS = 16  # A tile of 8-byte numbers fits the L2 cache, and a place in it fits a uint16.


@on_host
def split_permutation(index: Any, edges: Any, within: Any, merge: Any) -> None:
    """Plan both passes with a counting sort, so that ``grouped[merge]`` is ``source[index]``.

    ``within[edges[t] : edges[t + 1]]`` gets the places in tile ``t`` of its chosen rows. ``edges``
    must hold a zero for each tile of the source, and one more.
    """
    for row in index:
        edges[(row >> TILE_BITS) + 1] += 1
    edges[:] = np.cumsum(edges)
    filled = edges.copy()
    for i in range(len(index)):
        tile = np.uint64(index[i] >> TILE_BITS)  # Unsigned, to skip the test for negative indices.
        at = filled[tile]
        within[np.uint64(at)], merge[i], filled[tile] = index[i], at, at + 1


@register_jitable(forceinline=True)
def _gather(target: int, source: int, edges: Any, within: Any, dtype: Any, size: int) -> None:
    rows, per_line, tile_bytes = np.int64(within.ctypes.data), LINE // size, size << TILE_BITS
    for tile in range(len(edges) - 1):
        i, stop, base = edges[tile], edges[tile + 1], source + tile * tile_bytes
        ahead = base + tile_bytes - i * size
        while i < stop:
            if i % per_line or i + per_line > stop:
                store(target + i * size, dtype, load(base + within[i] * size, dtype))
                i += 1
            else:
                prefetch(ahead + i * size)
                gather_line(target + i * size, base, dtype, rows + 2 * i, np.int16)
                i += per_line
    fence()


@on_host
def gather_within_tiles(target: int, source: int, size: int, edges: Any, within: Any) -> None:
    """The first pass, for numbers of ``size`` bytes and a target that begins a cache line."""
    if size == 4:
        _gather(target, source, edges, within, np.int32, 4)
    elif size == 8:
        _gather(target, source, edges, within, np.int64, 8)
    elif size == 2:
        _gather(target, source, edges, within, np.int16, 2)
    else:
        _gather(target, source, edges, within, np.int8, 1)
