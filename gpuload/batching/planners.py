"""Planning batches from lengths. ``Dataset.bucket`` and the samplers both use these."""

from collections.abc import Sequence

import numpy as np

from ..devices import Array, Device, Host
from ..kernels.bucket import assign_buckets, least_padding_bounds, tally

Limits = Host | Sequence[int] | int

UNLIMITED = 2**62
_LONGEST_TALLIED = 1 << 22


def capped(limits: Limits) -> Host:
    """As int64. No data reaches ``UNLIMITED``, so a larger limit means the same."""
    return np.array(np.minimum(limits, UNLIMITED, dtype=object), np.int64)


def histogram(lengths: Host) -> tuple[Host, Host]:
    """The distinct non-negative lengths in ascending order, and how many rows have each."""
    longest = int(lengths.max(initial=0))
    if longest > _LONGEST_TALLIED:
        distinct, counts = np.unique(lengths, return_counts=True)
        return distinct.astype(np.int64), counts
    counts = tally(lengths, longest)
    distinct = np.flatnonzero(counts)
    return distinct, counts[distinct]


def buckets_of(device: Device, lengths: Array, bounds: Host) -> Array:
    """The number of the first inclusive bound that holds each length, or ``len(bounds)``."""
    buckets = device.empty(len(lengths))
    device.launch(
        assign_buckets, len(lengths), buckets, lengths, device.upload(bounds), len(bounds)
    )
    return buckets


def capacities(widths: Host, max_tokens: int | None, max_rows: Limits | None) -> Host:
    """How many rows a batch of each width may have."""
    rows = np.full(len(widths), UNLIMITED if max_rows is None else capped(max_rows))
    return rows if max_tokens is None else np.minimum(rows, capped(max_tokens) // widths.clip(1))


def fixed_sizes(counts: Host, sizes: Host, drop_remainder: bool) -> tuple[Host, Host]:
    """Cut buckets of ``counts`` rows into batches of ``sizes``. Returns starts and stops."""
    batches = counts // sizes if drop_remainder else -(-counts // sizes)
    ends, bucket = np.cumsum(counts), np.repeat(np.arange(len(counts)), batches)
    place = np.arange(len(bucket)) - (np.cumsum(batches) - batches)[bucket]
    starts = (ends - counts)[bucket] + place * sizes[bucket]
    return starts, starts + np.minimum(sizes[bucket], ends[bucket] - starts)


def best_bounds(distinct: Host, counts: Host, buckets: int) -> Host:
    """The inclusive bounds of at most ``buckets`` buckets that need the least padding."""
    if len(distinct) <= buckets:
        return distinct
    return least_padding_bounds(distinct, counts, buckets)
