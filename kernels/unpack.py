"""From a record batch in Arrow's C data interface to the arrays of a block.

A run is one or more of the batch's columns that lie side by side in one array. One table of runs
serves every batch of those columns, so that a batch needs no Python for each column.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from .addresses import call, fence, load, load_element, store, store_element
from .collate import copy_range
from .kernel import on_host
from .transpose import interleave_into


class Run(NamedTuple):
    """Flags are places in ``nulls``. The byte before an array's flags says whether any is set.

    The first byte of all says so for every array.
    """

    target: int  # The array's address.
    unit: int  # Bytes in a number.
    flags: int
    pitch: int = 1  # Numbers in a row of the array.
    place: int = 0  # Of the run's first, among those.
    columns: int = 1
    # The rest is for a column of lists, whose items the array holds.
    offset_unit: int = 0
    starts: int = 0  # Address of int64s.
    lengths: int = 0  # Address of int64s.
    list_flags: int = 0
    rooms: int = 0  # Address of two int64s for each part: the ends of its free room in the array.


OK, UNEVEN, OVERFULL, OUTSIDE = range(4)
ARRAY_WORDS = 10  # In an ArrowArray.
_LENGTH, _NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN, _RELEASE = 0, 1, 2, 5, 6, 8


@register_jitable(forceinline=True)
def _word(address: int, index: int) -> int:
    return load_element(address, index, np.int64)


@register_jitable
def _values(array: int, unit: int) -> int:
    return _word(_word(array, _BUFFERS), 1) + _word(array, _OFFSET) * unit


@register_jitable
def _flag_nulls(array: int, nulls: int, flags: int, at: int, pitch: int) -> None:
    bits, first = _word(_word(array, _BUFFERS), 0), _word(array, _OFFSET)
    if bits and _word(array, _NULL_COUNT):
        store(nulls, np.int8, 1)
        store(nulls + flags - 1, np.int8, 1)
        for i in range(_word(array, _LENGTH)):
            is_valid = load(bits + (first + i >> 3), np.int8) >> (first + i & 7) & 1
            store(nulls + flags + at + i * pitch, np.int8, 1 - is_valid)


@register_jitable(forceinline=True)
def _spans(array: int, run: Run, row: int, shift: int, dtype: Any) -> bool:
    """Give each row its span. Return whether all lie within the items."""
    offsets, rows = _values(array, run.offset_unit), _word(array, _LENGTH)
    items = _word(_word(_word(array, _CHILDREN), 0), _LENGTH)
    is_inside = True
    for i in range(rows):
        start, stop = load_element(offsets, i, dtype), load_element(offsets, i + 1, dtype)
        store_element(run.starts, row + i, np.int64, start + shift)
        store_element(run.lengths, row + i, np.int64, stop - start)
        is_inside &= (start >= 0) & (start <= stop) & (stop <= items)
    return is_inside


@register_jitable
def _unpack_lists(array: int, run: Run, part: int, row: int, nulls: int) -> int:
    items, free = _word(_word(array, _CHILDREN), 0), _word(run.rooms, 2 * part)
    count = _word(items, _LENGTH)
    if free + count > _word(run.rooms, 2 * part + 1):
        return OVERFULL
    if run.offset_unit == 4:
        is_inside = _spans(array, run, row, free, np.int32)
    else:
        is_inside = _spans(array, run, row, free, np.int64)
    store_element(run.rooms, 2 * part, np.int64, free + count)
    copy_range(run.target + free * run.unit, _values(items, run.unit), count * run.unit)
    _flag_nulls(array, nulls, run.list_flags, row, 1)
    _flag_nulls(items, nulls, run.flags, free, 1)
    return OK if is_inside else OUTSIDE


@register_jitable
def _unpack_numbers(arrays: Any, run: Run, row: int, nulls: int) -> None:
    at, rows = row * run.pitch + run.place, _word(arrays[0], _LENGTH)
    for column in range(run.columns):
        _flag_nulls(arrays[column], nulls, run.flags, at + column, run.pitch)
        arrays[column] = _values(arrays[column], run.unit)
    target = run.target + at * run.unit
    if run.pitch == 1:
        copy_range(target, arrays[0], rows * run.unit)
    else:
        interleave_into(0, rows, target, arrays, run.columns, run.pitch, run.unit)


@on_host
def unpack(batch: int, runs: Any, columns: Any, part: int, row: int, nulls: int) -> int:
    """Copy a batch of a part to the block's ``row``, and release it. A part's must come in order.

    ``columns`` has the places in the batch of each run's columns. Returns ``OK``, or the damage.
    """
    damage = _unpack(batch, runs, columns, part, row, nulls)
    call(_word(batch, _RELEASE), batch)
    return damage


@register_jitable
def _unpack(batch: int, runs: Any, columns: Any, part: int, row: int, nulls: int) -> int:
    arrays = np.empty(len(columns), np.int64)
    for i, column in enumerate(columns):
        arrays[i] = _word(_word(batch, _CHILDREN), column)
        if _word(arrays[i], _LENGTH) != _word(batch, _LENGTH):
            return UNEVEN
    first = 0
    for r in runs:
        run = Run(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9], r[10])
        if run.offset_unit:
            damage = _unpack_lists(arrays[first], run, part, row, nulls)
            if damage:
                return damage
        else:
            _unpack_numbers(arrays[first:], run, row, nulls)
        first += run.columns
    fence()
    return OK
