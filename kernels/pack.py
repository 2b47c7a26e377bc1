"""Packing sequences into rows: the host planner, and the kernel that labels the result."""

from typing import Any

import numpy as np

from .kernel import Int32sOut, Ints, Kernel, on_host
from .spans import span_holding


@on_host
def best_fit(sizes: Any, capacity: int) -> Any:
    """Give each of the descending, positive ``sizes`` the fullest row that has room for it."""
    rows = np.empty(len(sizes), np.int64)
    # The rows with equally much room form a stack; a flag per 64 stacks speeds up the search.
    top = np.full(capacity + 1, -1, np.int64)
    beneath = np.empty(len(sizes), np.int64)
    stacked = np.zeros((capacity >> 6) + 1, np.int64)
    opened = 0
    for i, size in enumerate(sizes):
        room = size
        while room < capacity and top[room] < 0:
            room = room + 1 if stacked[room >> 6] else (room | 63) + 1
        if room < capacity:
            row = top[room]
            top[room] = beneath[row]
            stacked[room >> 6] -= 1
        else:
            row, room = opened, capacity
            opened += 1
        room -= size
        if room:
            beneath[row], top[room] = top[room], row
            stacked[room >> 6] += 1
        rows[i] = row
    return rows


@Kernel
def label_tokens(
    first: int,
    stop: int,
    position_ids: Int32sOut,
    segment_ids: Int32sOut,
    offsets: Ints,
    labels: Ints,
    segments: int,
) -> None:
    """Give each token its place in its segment, and that segment's label."""
    segment = span_holding(offsets, segments, first)
    token = max(first, 0)  # Known not to be negative, it lets the inner loop vectorise.
    while token < stop:
        origin, end, label = offsets[segment], min(offsets[segment + 1], stop), labels[segment]
        for i in range(token, end):
            position_ids[i] = i - origin
            segment_ids[i] = label
        token = max(token, end)
        segment += 1
