"""Choosing, packing and joining the rows of columns."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from ..devices import CPU, Array, Device
from ..kernels.transpose import interleave, interleave_vectors
from .column import Column, Lists, Values, folded, map_rows, row_arrays, validity
from .copier import Copier, Copy
from .spans import offsets_of

_VECTORS_PER_THREAD = 4


def take(device: Device, columns: Sequence[Column], index: Array) -> list[Column]:
    """Choose rows, in one launch. A list's items stay where they are."""
    copier = Copier(device)
    constant = {id(c.lengths) for c in columns if isinstance(c, Lists) and c.size is not None}
    taken: dict[int, Array] = {}  # By id, so that columns which share an array go on sharing it.
    alike: dict[Hashable, dict[int, Array]] = {}
    for array in chain.from_iterable(map(row_arrays, columns)):
        if id(array) in constant and len(array) >= len(index):
            taken[id(array)] = array[: len(index)]
        else:
            alike.setdefault((array.dtype, array.shape[1:]), {})[id(array)] = array
    for arrays in alike.values():
        sources = list(arrays.values())
        gathered = copier.whole_of_each(sources, Copy(sources[0], index), len(index), len(index))
        taken.update(zip(arrays, gathered, strict=True))
    copier.launch()
    return [map_rows(column, lambda array: taken[id(array)]) for column in columns]


def items_of(device: Device, lists: Lists, offsets: Array, total: int) -> Column:
    """The items of all rows, one after the other."""
    copier = Copier(device)
    copy = partial(Copy, starts=lists.starts, offsets=offsets, step=lists.step)
    items = map_rows(lists.items, lambda array: copier.whole(copy(array), len(lists), total))
    copier.launch()
    return items


def compact(device: Device, column: Column) -> Column:
    """Copy every list's items to lie in order, with no gap and no overlap, as Arrow's do."""
    if isinstance(column, Values):
        return column
    offsets = offsets_of(device, column.lengths)
    items = compact(device, items_of(device, column, offsets, int(offsets[-1])))
    if column.size is not None and isinstance(items, Values):
        return folded(device, items, len(column), column.size)
    return replace(column, starts=offsets[:-1], items=items, step=1)


def trim(device: Device, column: Column, *, strings: bool = True) -> Column:
    """Let go of items that no row holds, where they are the most. Overlaps stay shared.

    ``strings=False`` stops at the elements, and leaves the bytes of strings where they are.
    """
    if isinstance(column, Values) or (column.is_bytes and not strings):
        return column
    total = int(column.lengths.sum())
    if 2 * total < len(column.items):
        offsets = offsets_of(device, column.lengths)
        items = items_of(device, column, offsets, total)
        column = replace(column, starts=offsets[:-1], items=items, step=1)
    return replace(column, items=trim(device, column.items, strings=strings))


def concat(device: Device, columns: Sequence[Column]) -> Column:
    """Join columns of one field."""
    columns = [trim(device, column) for column in columns]
    if len(set(map(_structure, columns))) > 1:
        columns = [compact(device, column) for column in columns]
    return _join(device, columns)


def _structure(column: Column) -> tuple[int, ...]:
    return () if isinstance(column, Values) else (column.step, *_structure(column.items))


def _join(device: Device, columns: Sequence[Column]) -> Column:
    first, valid, empty = columns[0], None, None
    if any(column.valid is not None for column in columns):
        valid = device.concatenate([validity(device, column) for column in columns])
    if any(column.empty is not None for column in columns):
        empty = device.concatenate(
            [device.xp.zeros(len(c), np.uint8) if c.empty is None else c.empty for c in columns]
        )
    if isinstance(first, Values):
        data = device.concatenate([row_arrays(column)[0] for column in columns])
        return Values(data, first.type, valid, empty, first.meaning)
    lists = [column for column in columns if isinstance(column, Lists)]
    bases = np.cumsum([0] + [len(column.items) for column in lists[:-1]]).tolist()
    starts, done = device.empty(sum(map(len, lists))), 0
    for column, base in zip(lists, bases, strict=True):
        device.xp.add(column.starts, base, out=starts[done : done + len(column)])
        done += len(column)
    return replace(
        first,
        starts=starts,
        lengths=device.concatenate([column.lengths for column in lists]),
        items=_join(device, [column.items for column in lists]),
        valid=valid,
        empty=empty,
        structs=max(column.structs for column in lists),
    )


def interleaved(device: Device, arrays: list[Array]) -> Array:
    """Stack arrays along a new last axis."""
    first, count = arrays[0], len(arrays)
    vectors = -(-first.nbytes * count // 16)
    out = device.allocate(16 * vectors)
    sources = device.upload(np.array([device.address(array) for array in arrays], np.int64))
    arguments = device.address(out), sources, count, first.dtype.itemsize
    if device is CPU:
        device.launch(interleave, first.size, *arguments)
    else:
        threads = -(-vectors // _VECTORS_PER_THREAD)
        device.launch(interleave_vectors, threads, threads, *arguments, first.size)
    return out[: first.nbytes * count].view(first.dtype).reshape(*first.shape, count)
