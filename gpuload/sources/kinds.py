"""What the footers show of rows that are sorted by their source, their label or the like."""

import posixpath
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from ..errors import DataError
from . import chunks
from .footers import File

_GROUPS_SAMPLED = 64
_COLUMNS_SAMPLED = 64


def labels(groups: Sequence[tuple[File, int]]) -> Iterator[tuple[str, list[Hashable]]]:
    """Yield what has one value throughout most row groups, and its values in a sample of them."""
    sample = groups[:: -(-len(groups) // _GROUPS_SAMPLED) or 1]
    yield "folder", [posixpath.dirname(file.found.name) for file, _ in sample]
    leaves = sample[0][0].layout.leaves.items() if sample else ()
    for name in islice((n for n, leaf in leaves if not leaf.field.shape), _COLUMNS_SAMPLED):
        values: list[Hashable] = []
        for seen, (file, group) in enumerate(sample, 1):
            values += _sole_value(file, group, name)
            if 2 * (seen - len(values)) >= len(sample):
                break
        else:
            yield repr(name), values


def _sole_value(file: File, group: int, name: str) -> list[Hashable]:
    if (leaf := file.layout.leaves.get(name)) is None:
        return []
    try:
        (chunk,) = file.chunks(group, [name])
    except DataError:  # The column may be one that nobody reads.
        return []
    found = chunks.statistics(chunk, leaf.physical_type)
    return (
        [found.min_raw] if found and found.num_values > 1 and found.min_raw == found.max_raw else []
    )
