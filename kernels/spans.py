"""Kernels over spans: runs of items given by a start and a length, or by offsets."""

from .kernel import Ints, IntsOut, Kernel


@Kernel
def enumerate_items(
    first: int, stop: int, owners: IntsOut, places: IntsOut, offsets: Ints, spans: int
) -> None:
    """Find the span that holds each item, and the item's place in it."""
    span, above = 0, spans
    while above - span > 1:
        middle = (span + above) >> 1
        if offsets[middle] <= first:
            span = middle
        else:
            above = middle
    for i in range(first, stop):
        while offsets[span + 1] <= i:
            span += 1
        owners[i] = span
        places[i] = i - offsets[span]


@Kernel
def reduce_spans(
    first: int,
    stop: int,
    out: IntsOut,
    values: Ints,
    starts: Ints,
    lengths: Ints,
    step: int,
    largest: int,
) -> None:
    """Sum each span of non-negative values, or take its largest. An empty span gives 0."""
    for i in range(first, stop):
        result = 0
        for place in range(lengths[i]):
            value = values[starts[i] + place * step]
            result = max(result, value) if largest else result + value
        out[i] = result
