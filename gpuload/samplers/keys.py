"""A user's lengths and sort keys, as arrays."""

from typing import Any

import numpy as np

from ..devices import Host, to_host

_WIDEST_SPAN = 1 << 31  # Two such spans combine within an int64.


def table_of(name: str, values: Any) -> Host:
    """A row for each sample, and a column for each component of its key."""
    try:
        table = to_host(values)
    except ValueError as error:
        raise ValueError(f"{name} must be all numbers, or all tuples of one size") from error
    if table.ndim not in (1, 2):
        raise ValueError(f"{name} must be a list of numbers or tuples, not of shape {table.shape}")
    if not table.size:
        raise ValueError(f"{name} is empty; a sampler needs at least one")
    return table.reshape(len(table), -1)


def lengths_of(name: str, values: Any, least: int) -> Host:
    table = table_of(name, values)
    if table.dtype.kind not in "iu" and (table.dtype.kind != "f" or (table % 1 != 0).any()):
        raise ValueError(f"{name} must be whole numbers, and these are {table.dtype}")
    if table.min() < least:
        row = table.min(axis=1).argmin()
        raise ValueError(f"{name} must be at least {least}, and item {row} is {shown(table[row])}")
    return table.astype(np.int64, copy=False)


def shown(row: Host) -> Any:
    """A key as users write it: an int or a tuple."""
    return row.item() if len(row) == 1 else tuple(row.tolist())


def ranks_of(table: Host) -> Host:
    """Small non-negative integers that compare as the rows do. NumPy sorts narrow ones by radix."""
    ranks = _column_ranks(table[:, 0])
    for column in map(_column_ranks, table.T[1:]):
        ranks = _column_ranks(ranks * (int(column.max()) + 1) + column)
    return narrowed(ranks)


def narrowed(ranks: Host) -> Host:
    return ranks.astype(np.min_scalar_type(ranks.max()))


def _column_ranks(column: Host) -> Host:
    if np.can_cast(column.dtype, np.int64):
        least = int(column.min())
        if int(column.max()) - least < _WIDEST_SPAN:
            return np.subtract(column, least, dtype=np.int64)
    return np.unique(column, return_inverse=True)[1]
