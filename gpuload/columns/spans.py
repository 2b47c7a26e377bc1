"""Index arithmetic on a device."""

import numpy as np

from ..devices import Array, Device, Host
from ..kernels.spans import enumerate_items, reduce_spans
from .column import Lists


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
    device: Device, values: Array, starts: Array, lengths: Array, step: int = 1, *, largest: bool
) -> Array:
    out = device.empty(len(starts))
    device.launch(reduce_spans, len(starts), out, values, starts, lengths, step, largest)
    return out


def per_row(device: Device, values: Array, lists: list[Lists], *, largest: bool) -> Array:
    """Reduce a non-negative int64 for each item beneath ``lists`` to one for each outermost row."""
    for level in reversed(lists):
        values = reduce(device, values, level.starts, level.lengths, level.step, largest=largest)
    return values


def first_flagged(device: Device, flags: Array, lists: list[Lists]) -> int | None:
    """Find the first flagged item that some row holds; unreachable items do not count."""
    if not flags.any():
        return None
    flags = flags.reshape(len(flags), -1).any(axis=1)
    if not lists:
        return int(flags.argmax())
    marks = device.xp.where(flags, device.xp.arange(len(flags), 0, -1, dtype=np.int64), 0)
    found = per_row(device, marks, lists, largest=True)
    mark = int(found.max()) if len(found) else 0
    return len(flags) - mark if mark else None
