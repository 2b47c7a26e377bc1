"""Kernels over spans: runs of items given by a start and a length, or by offsets."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .kernel import Ints, IntsOut, Kernel, on_host


@register_jitable(forceinline=True)
def span_holding(offsets: Any, spans: int, item: int) -> int:
    """The last of the spans that begins at or before an item."""
    span, above = 0, spans
    while above - span > 1:
        middle = (span + above) >> 1
        if offsets[middle] <= item:
            span = middle
        else:
            above = middle
    return span


@Kernel
def enumerate_items(
    first: int, stop: int, owners: IntsOut, places: IntsOut, offsets: Ints, spans: int
) -> None:
    """Find the span that holds each item, and the item's place in it."""
    span = span_holding(offsets, spans, first)
    for i in range(first, stop):
        while offsets[span + 1] <= i:
            span += 1
        owners[i] = span
        places[i] = i - offsets[span]


@Kernel
def reduce_spans(
    first: int,
    stop: int,
    totals: IntsOut,
    largests: IntsOut,
    addends: Ints,
    candidates: Ints,
    starts: Ints,
    lengths: Ints,
    step: int,
    lane_bits: int,
) -> None:
    """Sum each span's ``addends``, and find the largest of 0 and its ``candidates``.

    ``2 ** lane_bits`` neighbouring items take turns at a span's values, and each gives its part.
    """
    lanes = 1 << lane_bits
    for i in range(first, stop):
        span, place, total, largest = i >> lane_bits, i & (lanes - 1), 0, 0
        at, length = starts[span] + place * step, lengths[span]
        while place < length:
            total, largest = total + addends[at], max(largest, candidates[at])
            place, at = place + lanes, at + lanes * step
        totals[i], largests[i] = total, largest


@on_host
def take_spans(starts: Any, lengths: Any, codes: Any, all_starts: Any, all_lengths: Any) -> None:
    """Give each row the span that its code names."""
    for i in range(len(codes)):
        code = np.uint64(codes[i])
        starts[i], lengths[i] = all_starts[code], all_lengths[code]
