"""The kernels that move values: a table of copy jobs, and the interleaving of columns.

A job fills one array of one batch, row by row. Row ``r`` takes ``lengths[r]`` items from the
source, beginning at item ``starts[r]``, and is padded to ``width`` items, or to
``offsets[r + 1] - offsets[r]``. Jobs hold addresses and byte counts, so one compiled kernel serves
every dtype and layout, and one launch serves every column and batch of a slab.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from .kernel import Ints, Kernel

TARGET = 0  # Address, a multiple of 16, with room for whole 16-byte vectors.
SOURCE = 1  # Address.
STARTS = 2  # Address of int64s, or 0: every row starts at the first item.
LENGTHS = 3  # Address of int64s, or 0: every row is full.
OFFSETS = 4  # Address of int64s, or 0: every row is WIDTH wide.
ROWS = 5
WIDTH = 6  # Items.
ITEM = 7  # Bytes in an item, which may be a tensor.
STRIDE = 8  # Bytes from one of a row's source items to the next.
UNIT = 9  # Bytes in a number: 1, 2, 4 or 8.
PAD = 10  # The padding number's bits.
LEFT = 11  # Whether the padding comes first.
BYTES = 12  # Size of the target.
TILE = 13  # On CUDA, how many tiles the jobs before this one have.
FIELDS = 14

WARP = 32
TILE_BYTES = 8 * WARP * 16  # A warp writes a tile: 8 rounds of adjacent 16-byte vectors.
_LOOK_AHEAD = 8  # Rows.


@intrinsic
def _load(_: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = ir.IntType(dtype.instance_type.bitwidth)
        value = builder.load(builder.inttoptr(arguments[0], number.as_pointer()))
        return builder.zext(value, ir.IntType(64))

    return types.int64(types.int64, dtype), emit


@intrinsic
def _store(_: Any, address: Any, dtype: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = ir.IntType(dtype.instance_type.bitwidth)
        pointer = builder.inttoptr(arguments[0], number.as_pointer())
        builder.store(builder.trunc(arguments[2], number), pointer)

    return types.void(types.int64, dtype, types.int64), emit


@intrinsic
def _memcpy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        copy = builder.module.declare_intrinsic("llvm.memcpy", [pointer, pointer, ir.IntType(64)])
        ends = [builder.inttoptr(address, pointer) for address in arguments[:2]]
        builder.call(copy, [*ends, arguments[2], ir.IntType(1)(0)])

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(fetch, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.int64), emit


_VECTOR = ir.VectorType(ir.IntType(64), 2)
_GLOBAL_MEMORY = 1


@intrinsic
def _load_vector(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _VECTOR.as_pointer(_GLOBAL_MEMORY))
        vector = builder.load(pointer, align=16)
        halves = [builder.extract_element(vector, ir.IntType(32)(half)) for half in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.int64, 2)(types.int64), emit


@intrinsic
def _store_vector(_: Any, address: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _VECTOR(None)
        for half in (0, 1):
            vector = builder.insert_element(vector, arguments[1 + half], ir.IntType(32)(half))
        pointer = builder.inttoptr(arguments[0], _VECTOR.as_pointer(_GLOBAL_MEMORY))
        builder.store(vector, pointer, align=16)

    return types.void(types.int64, types.int64, types.int64), emit


@register_jitable
def _entry(array: int, index: int) -> int:
    return _load(array + 8 * index, np.int64)


@register_jitable
def _load_number(address: int, unit: int) -> int:
    if unit == 4:
        return _load(address, np.int32)
    if unit == 8:
        return _load(address, np.int64)
    return _load(address, np.int16) if unit == 2 else _load(address, np.int8)


@register_jitable
def _job(jobs: Any, index: int) -> Any:
    """Copy a job's fields to registers, where no store through an address can alias them."""
    at = index * FIELDS
    # fmt: off
    return (
        jobs[at + TARGET], jobs[at + SOURCE], jobs[at + STARTS], jobs[at + LENGTHS],
        jobs[at + OFFSETS], jobs[at + ROWS], jobs[at + WIDTH], jobs[at + ITEM], jobs[at + STRIDE],
        jobs[at + UNIT], jobs[at + PAD], jobs[at + LEFT], jobs[at + BYTES], jobs[at + TILE],
    )
    # fmt: on


@register_jitable(forceinline=True)
def _row(job: Any, row: int) -> tuple[int, int, int, int, int]:
    """Return the row's source address, and where it and its data begin and end in the target."""
    item, width = job[ITEM], job[WIDTH]
    begin = row * width
    if job[OFFSETS]:
        begin = _entry(job[OFFSETS], row) - _entry(job[OFFSETS], 0)
        width = _entry(job[OFFSETS], row + 1) - _entry(job[OFFSETS], row)
    length = min(_entry(job[LENGTHS], row), width) if job[LENGTHS] else width
    data = begin + width - length if job[LEFT] else begin
    source = job[SOURCE] + (_entry(job[STARTS], row) * item if job[STARTS] else 0)
    return source, begin * item, data * item, (data + length) * item, (begin + width) * item


@register_jitable(forceinline=True)
def _gather_numbers(job: Any, dtype: Any, size: int) -> None:
    for row in range(job[ROWS]):
        value = _load(job[SOURCE] + size * _entry(job[STARTS], row), dtype)
        _store(job[TARGET] + size * row, dtype, value)


@register_jitable(forceinline=True)
def _repeat(target: int, size: int, value: int, dtype: Any, unit: int) -> None:
    for i in range(size // unit):
        _store(target + unit * i, dtype, value)


@register_jitable
def _fill(target: int, size: int, value: int, unit: int) -> None:
    if unit == 1 or value == 0:
        _repeat(target, size, value, np.int8, 1)
    elif unit == 2:
        _repeat(target, size, value, np.int16, 2)
    elif unit == 4:
        _repeat(target, size, value, np.int32, 4)
    else:
        _repeat(target, size, value, np.int64, 8)


@register_jitable(forceinline=True)
def _copy_rows(job: Any) -> None:
    target, item, stride = job[TARGET], job[ITEM], job[STRIDE]
    for row in range(job[ROWS]):
        if job[STARTS] and row + _LOOK_AHEAD < job[ROWS]:
            ahead = job[SOURCE] + item * _entry(job[STARTS], row + _LOOK_AHEAD)
            for line in range(4):
                _prefetch(ahead + 64 * line)
        source, begin, data, data_end, end = _row(job, row)
        if stride == item:
            _memcpy(target + data, source, data_end - data)
        elif stride == 0 and item == 1:
            _fill(target + data, data_end - data, _load(source, np.int8), 1)
        else:
            for i in range((data_end - data) // max(item, 1)):
                _memcpy(target + data + i * item, source + i * stride, item)
        padding = (end - begin) - (data_end - data)
        if padding:
            _fill(target + (begin if job[LEFT] else data_end), padding, job[PAD], job[UNIT])


@Kernel
def copy_by_row(first: int, stop: int, jobs: Ints) -> None:
    """The CPU's way through the jobs: an item is a job, and a row is a ``memcpy``."""
    for index in range(first, stop):
        job = _job(jobs, index)
        scalars = job[WIDTH] == 1 and job[STARTS] and not (job[LENGTHS] or job[OFFSETS])
        if scalars and job[ITEM] == 4:
            _gather_numbers(job, np.int32, 4)
        elif scalars and job[ITEM] == 8:
            _gather_numbers(job, np.int64, 8)
        elif scalars and job[ITEM] == 2:
            _gather_numbers(job, np.int16, 2)
        elif scalars and job[ITEM] == 1:
            _gather_numbers(job, np.int8, 1)
        else:
            _copy_rows(job)


@register_jitable
def _divide(value: int, divisor: int, inverse: float) -> int:
    """Floor division by a multiplication: a GPU has no instruction for 64-bit division."""
    quotient = int(value * inverse)
    rest = value - quotient * divisor
    return quotient + (rest >= divisor) - (rest < 0)


@register_jitable(forceinline=True)
def _row_holding(job: Any, item: int, row: int) -> int:
    """Bisect the offsets from ``row`` on."""
    item += _entry(job[OFFSETS], 0)
    above = job[ROWS]
    while above - row > 1:
        middle = (row + above) >> 1
        if _entry(job[OFFSETS], middle) <= item:
            row = middle
        else:
            above = middle
    return row


@register_jitable(forceinline=True)
def _vector(job: Any, at: int, row: int, per_item: float) -> tuple[int, int]:
    """Assemble the 16 target bytes at ``at``, which lies in ``row``."""
    item, unit, dense = job[ITEM], job[UNIT], job[STRIDE] == job[ITEM]
    source, _, data, data_end, end = _row(job, row)
    if dense and data <= at and at + 16 <= data_end and (source + at - data) & 15 == 0:
        return _load_vector(source + at - data)
    low = high = bit = 0
    while bit < 128 and at < job[BYTES]:
        while at >= end:
            row += 1
            source, _, data, data_end, end = _row(job, row)
        value = job[PAD]
        if data <= at < data_end:
            skipped = 0 if dense else _divide(at - data, item, per_item) * (job[STRIDE] - item)
            value = _load_number(source + at - data + skipped, unit)
        if bit < 64:
            low |= value << bit
        else:
            high |= value << (bit - 64)
        at += unit
        bit += 8 * unit
    return low, high


@Kernel
def copy_by_vector(first: int, stop: int, jobs: Ints, count: int) -> None:
    """The GPU's way through the jobs: an item is one lane of the warp that writes a tile.

    Work is divided by target bytes, so stores are wide and coalesced however long the rows are.
    """
    for thread in range(first, stop):
        tile, index, above = thread >> 5, 0, count
        while above - index > 1:
            middle = (index + above) >> 1
            if jobs[middle * FIELDS + TILE] <= tile:
                index = middle
            else:
                above = middle
        job = _job(jobs, index)
        row_bytes = max(job[WIDTH] * job[ITEM], 1)
        per_row, per_item = 1.0 / row_bytes, 1.0 / max(job[ITEM], 1)
        begin = (tile - job[TILE]) * TILE_BYTES
        at, end, row = begin + 16 * (thread & 31), min(begin + TILE_BYTES, job[BYTES]), 0
        while at < end:
            if job[OFFSETS]:
                row = _row_holding(job, _divide(at, job[ITEM], per_item), row)
            else:
                row = _divide(at, row_bytes, per_row)
            low, high = _vector(job, at, row, per_item)
            _store_vector(job[TARGET] + at, low, high)
            at += 16 * WARP


@register_jitable(forceinline=True)
def _interleave(
    first: int, stop: int, target: int, sources: Any, count: int, dtype: Any, size: int
) -> None:
    while first < stop:
        end = min(first + 256, stop)  # So that the target's lines stay in the nearest cache.
        for column in range(count):
            source = sources[column]
            for i in range(first, end):
                _store(target + size * (i * count + column), dtype, _load(source + size * i, dtype))
        first = end


@Kernel
def interleave(first: int, stop: int, target: int, sources: Ints, count: int, unit: int) -> None:
    """``target[i, column] = sources[column][i]``, for addresses of numbers of ``unit`` bytes."""
    if unit == 4:
        _interleave(first, stop, target, sources, count, np.int32, 4)
    elif unit == 8:
        _interleave(first, stop, target, sources, count, np.int64, 8)
    elif unit == 2:
        _interleave(first, stop, target, sources, count, np.int16, 2)
    else:
        _interleave(first, stop, target, sources, count, np.int8, 1)
