"""A permutation as two that stay in a CPU's cache: within each tile of rows, and then a merge."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .addresses import LINE, load, load_element, prefetch, store
from .kernel import on_host

TILE_BITS = 16  # A tile of 8-byte numbers fits a core's own cache, and its rows' numbers 2 bytes.


@on_host
def split_permutation(index: Any, edges: Any, within: Any, merge: Any) -> None:
    """Group the chosen rows by tile, so that ``grouped[merge]`` has them in the order of ``index``.

    Tile ``t`` gives the rows ``within[edges[t] : edges[t + 1]]``. ``edges`` comes as zeros.
    """
    for row in index:
        edges[(row >> TILE_BITS) + 1] += 1
    edges[:] = np.cumsum(edges)
    filled = edges.copy()
    for i in range(len(index)):
        tile = np.uint64(index[i] >> TILE_BITS)
        at = filled[tile]
        within[np.uint64(at)], merge[i], filled[tile] = index[i], at, at + 1


@register_jitable(forceinline=True)
def _gather(target: int, source: int, edges: Any, within: Any, dtype: Any, size: int) -> None:
    rows, per_line, tile_bytes = np.int64(within.ctypes.data), LINE // size, size << TILE_BITS
    for tile in range(len(edges) - 1):
        first, stop, base = edges[tile], edges[tile + 1], source + tile * tile_bytes
        ahead, whole = base + tile_bytes - first * size, stop - (stop - first) % per_line
        for start in range(first, whole, per_line):
            prefetch(ahead + start * size)
            for i in range(start, start + per_line):
                row = load_element(rows, i, np.int16)
                store(target + i * size, dtype, load(base + row * size, dtype))
        for i in range(whole, stop):
            row = load_element(rows, i, np.int16)
            store(target + i * size, dtype, load(base + row * size, dtype))


@on_host
def gather_within_tiles(target: int, source: int, size: int, edges: Any, within: Any) -> None:
    """Fill ``grouped``, for numbers of ``size`` bytes. Each tile is fetched during the last."""
    if size == 4:
        _gather(target, source, edges, within, np.int32, 4)
    elif size == 8:
        _gather(target, source, edges, within, np.int64, 8)
    elif size == 2:
        _gather(target, source, edges, within, np.int16, 2)
    else:
        _gather(target, source, edges, within, np.int8, 1)
