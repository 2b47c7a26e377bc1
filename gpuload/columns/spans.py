"""Index arithmetic on a device."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..devices import CPU, Array, Device, Host
from ..kernels.spans import enumerate_items, reduce_spans
from .column import Lists

_LONG_SPAN = 512  # One thread of a GPU reads fewer items in less time than a second launch takes.


class Reduced(NamedTuple):
    """For each span, the sum and the largest of some non-negative int64s; 0 where it is empty."""

    total: Array
    largest: Array


def offsets_of(device: Device, lengths: Array) -> Array:
    offsets = device.xp.zeros(len(lengths) + 1, np.int64)
    if len(lengths):
        device.xp.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def enumerate_spans(device: Device, offsets: Array, total: int) -> tuple[Array, Array]:
    """For each of the ``total`` items, return its span and its place in that span."""
    owners, places = device.empty(total), device.empty(total)
    device.launch(enumerate_items, total, owners, places, offsets, len(offsets) - 1)
    return owners, places


def ranges(device: Device, starts: Host, stops: Host) -> Array:
    """Concatenate ``arange(start, stop)`` for each pair."""
    lengths = stops - starts
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    owners, places = enumerate_spans(device, device.upload(offsets), int(offsets[-1]))
    places += device.upload(starts).take(owners)
    return places


def reduce(
    device: Device, values: Reduced, starts: Array, lengths: Array, step: int = 1
) -> Reduced:
    """Combine the results in each span. On a GPU, long spans take two passes, of many threads."""
    spans, bits = len(starts), 0
    mean = len(values.total) // max(spans, 1)
    if device is not CPU and mean >= _LONG_SPAN:
        bits = mean.bit_length() // 2  # At least a warp, and both passes are equally long.
        parts = Reduced(device.empty(spans << bits), device.empty(spans << bits))
        device.launch(reduce_spans, spans << bits, *parts, *values, starts, lengths, step, bits)
        values, step = parts, 1
        starts = device.xp.arange(0, spans << bits, 1 << bits, dtype=np.int64)
        lengths = device.xp.full(spans, 1 << bits, np.int64)
    out = Reduced(device.empty(spans), device.empty(spans))
    device.launch(reduce_spans, spans, *out, *values, starts, lengths, step, 0)
    return out


def per_row(device: Device, values: Array, lists: list[Lists]) -> Reduced:
    """Reduce a non-negative int64 for each item beneath ``lists`` to one for each outermost row."""
    found = Reduced(values, values)
    for level in reversed(lists):
        found = reduce(device, found, level.starts, level.lengths, level.step)
    return found


def first_flagged(device: Device, flags: Array, lists: list[Lists]) -> int | None:
    """Find the first flagged item that some row holds; unreachable items do not count."""
    if not flags.any():
        return None
    flags = flags.reshape(len(flags), -1).any(axis=1)
    if not lists:
        return int(flags.argmax())
    marks = device.xp.where(flags, device.xp.arange(len(flags), 0, -1, dtype=np.int64), 0)
    found = per_row(device, marks, lists).largest
    mark = int(found.max()) if len(found) else 0
    return len(flags) - mark if mark else None


def count_longer(device: Device, limits: Sequence[tuple[Array, int]]) -> int:
    """How many rows have a length over its limit in any of these pairs. The host waits for it."""
    if not limits:
        return 0
    longer = functools.reduce(operator.or_, (lengths > limit for lengths, limit in limits))
    return int(device.download(longer.sum(keepdims=True))[0])
