"""Planning batches from lengths. ``Dataset.bucket`` and the samplers both use these."""

import numpy as np

from ..devices import Array, Device, Host
from ..kernels.bucket import assign_buckets, least_padding_bounds, tally

UNLIMITED = 2**62
_LONGEST_TALLIED = 1 << 22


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


def capacities(widths: Host, max_tokens: int | None, max_rows: Host | int | None) -> Host:
    """How many rows a batch of each width may have."""
    by_tokens = (
        np.full(len(widths), UNLIMITED) if max_tokens is None else max_tokens // widths.clip(1)
    )
    return np.minimum(by_tokens, UNLIMITED if max_rows is None else max_rows)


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
