"""Grouping rows by length: a kernel per row, and host planners per distinct length."""

from typing import Any

import numpy as np

from .kernel import Ints, IntsOut, Kernel, on_host


@Kernel
def assign_buckets(
    first: int, stop: int, buckets: IntsOut, lengths: Ints, bounds: Ints, count: int
) -> None:
    """Find each length's first inclusive bound; ``count`` stands for none."""
    for i in range(first, stop):
        low, high = 0, count
        while low < high:
            middle = (low + high) >> 1
            if bounds[middle] < lengths[i]:
                low = middle + 1
            else:
                high = middle
        buckets[i] = low


@on_host
def tally(lengths: Any, longest: int) -> Any:
    counts = np.zeros(longest + 1, np.int64)
    for length in lengths:
        counts[length] += 1
    return counts


@on_host
def cut_batches(counts: Any, capacities: Any, multiple: int) -> Any:
    """Fill batches greedily with runs of rows, in order, and return the batches' sizes.

    The k-th run has ``counts[k]`` rows, and a batch that holds one of them may have
    ``capacities[k]`` rows, at least 1. Each batch but the last is cut down to a ``multiple``.
    """
    sizes = np.empty(counts.sum(), np.int64)
    batches = held = room = 0
    for k in range(len(counts)):
        waiting = counts[k]
        room = min(room, capacities[k]) if held else capacities[k]
        while waiting:
            taken = min(waiting, max(room - held, 0))
            held += taken
            waiting -= taken
            if waiting:
                sizes[batches] = held if held < multiple else held - held % multiple
                held -= sizes[batches]
                batches += 1
                # The rows that were cut off bring their runs' limits to the next batch.
                room, run, carried = capacities[k], k, held - (counts[k] - waiting)
                while carried > 0:
                    run -= 1
                    room, carried = min(room, capacities[run]), carried - counts[run]
    if held:
        sizes[batches] = held
        batches += 1
    return sizes[:batches].copy()


@on_host
def least_padding_bounds(lengths: Any, counts: Any, buckets: int) -> Any:
    """Choose ``buckets`` of the ascending, distinct ``lengths`` as bounds that pad the least.

    A dynamic program, layer by layer. The best previous bound never falls as the next one
    rises, so each layer is solved by bisection in O(n log n).
    """
    n = len(lengths)
    below = np.zeros(n + 1)
    below[1:] = np.cumsum(counts)
    cost = np.full(n + 1, np.inf)
    cost[0] = 0.0
    previous = np.zeros((buckets, n + 1), np.int64)
    for layer in range(buckets):
        improved = np.full(n + 1, np.inf)
        pending = [(layer + 1, n, layer, n - 1)]
        while pending:
            low, high, least, most = pending.pop()
            end = (low + high) // 2
            for start in range(least, min(most, end - 1) + 1):
                total = cost[start] + lengths[end - 1] * (below[end] - below[start])
                if total < improved[end]:
                    improved[end], previous[layer, end] = total, start
            if low < end:
                pending.append((low, end - 1, least, previous[layer, end]))
            if end < high:
                pending.append((end + 1, high, previous[layer, end], most))
        cost = improved
    bounds = np.empty(buckets, np.int64)
    for layer in range(buckets - 1, -1, -1):
        bounds[layer] = lengths[n - 1]
        n = previous[layer, n]
    return bounds
