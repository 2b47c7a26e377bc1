"""The table of copy jobs that moves values, and the CPU's kernel for it. ``tiles`` has the GPU's.

A job fills one array of one batch, row by row. Row ``r`` takes ``lengths[r]`` items from the
source, beginning at item ``starts[r]``, and is padded to ``width`` items, or to
``offsets[r + 1] - offsets[r]``. Jobs hold addresses and byte counts, so one compiled kernel serves
every dtype and layout, and one table serves every column and batch of a slab.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .addresses import (
    LINE,
    claim,
    fence,
    gather_line,
    int64s_at,
    load,
    memcpy,
    prefetch,
    store,
    store_element,
    stream_line,
)
from .fork_join import fork_join, thread_body
from .kernel import on_host

TARGET = 0  # Address, a multiple of 64.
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

TURN_BYTES = 256 << 10
_HEADER = 2
_LOOK_AHEAD = 8  # Rows.
_AHEAD_IN_RUN = 3 * LINE
_LONG_ROW = 8 * LINE


@register_jitable
def _entry(array: int, index: int) -> int:
    return load(array + 8 * index, np.int64)


@register_jitable
def read_job(jobs: Any, index: int) -> Any:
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
def locate_row(job: Any, row: int) -> tuple[int, int, int, int, int]:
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
    """After ``two_pass`` the rows come from more runs than a CPU would prefetch by itself."""
    target, source, starts, per_line = job[TARGET], job[SOURCE], job[STARTS], LINE // size
    streamed = job[BYTES] // LINE * per_line if job[BYTES] >= _LONG_ROW else 0
    for row in range(0, streamed, per_line):
        prefetch(source + size * _entry(starts, row) + _AHEAD_IN_RUN)
        prefetch(source + size * _entry(starts, row + per_line // 2) + _AHEAD_IN_RUN)
        gather_line(target + size * row, source, dtype, starts + 8 * row, np.int64)
    for row in range(streamed, job[ROWS]):
        store(target + size * row, dtype, load(source + size * _entry(starts, row), dtype))


@register_jitable(forceinline=True)
def _repeat(target: int, size: int, value: int, dtype: Any, unit: int) -> None:
    for i in range(size // unit):
        store_element(target, i, dtype, value)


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
def _stream(target: int, source: int, size: int, ahead: int) -> None:
    """Copy a long row past the cache, and fetch a later row's source at the same pace."""
    at = -target % LINE
    memcpy(target, source, at)
    while at + LINE <= size:
        prefetch(ahead + at)
        stream_line(target + at, source + at)
        at += LINE
    memcpy(target + at, source + at, size - at)


@register_jitable(forceinline=True)
def _start_of(job: Any, row: int) -> int:
    """Where a row's source begins, or the last row's if there is no such row."""
    start = _entry(job[STARTS], min(row, job[ROWS] - 1)) if job[STARTS] else 0
    return job[SOURCE] + start * job[ITEM]


@register_jitable(forceinline=True)
def _copy_rows(job: Any) -> None:
    target, item, stride = job[TARGET], job[ITEM], job[STRIDE]
    for row in range(job[ROWS]):
        source, begin, data, data_end, end = locate_row(job, row)
        ahead = _start_of(job, row + _LOOK_AHEAD)
        for at in range(0, min(data_end - data, _LONG_ROW), LINE):
            prefetch(ahead + at)
        if stride == item and data_end - data >= _LONG_ROW:
            _stream(target + data, source, data_end - data, _start_of(job, row + 2))
        elif stride == item:
            memcpy(target + data, source, data_end - data)
        else:
            for i in range((data_end - data) // max(item, 1)):
                memcpy(target + data + i * item, source + i * stride, item)
        padding = (end - begin) - (data_end - data)
        if padding:
            _fill(target + (begin if job[LEFT] else data_end), padding, job[PAD], job[UNIT])


@register_jitable(forceinline=True)
def _write_mask(job: Any) -> None:
    """Pad all rows at once, and then repeat one byte over the items of each."""
    target, width, value = job[TARGET], job[WIDTH], load(job[SOURCE], np.int8)
    _fill(target, job[ROWS] * width, job[PAD], 1)
    for row in range(job[ROWS]):
        length = min(_entry(job[LENGTHS], row), width)
        _repeat(target + row * width + (width - length) * job[LEFT], length, value, np.int8, 1)


@register_jitable(forceinline=True)
def _carry_out(job: Any) -> None:
    scalars = job[WIDTH] == 1 and job[STARTS] and not (job[LENGTHS] or job[OFFSETS])
    mask = job[STRIDE] == 0 and job[ITEM] == 1
    if scalars and job[ITEM] == 4:
        _gather_numbers(job, np.int32, 4)
    elif scalars and job[ITEM] == 8:
        _gather_numbers(job, np.int64, 8)
    elif scalars and job[ITEM] == 2:
        _gather_numbers(job, np.int16, 2)
    elif scalars and job[ITEM] == 1:
        _gather_numbers(job, np.int8, 1)
    elif mask and job[LENGTHS] and not (job[STARTS] or job[OFFSETS]):
        _write_mask(job)
    else:
        _copy_rows(job)


@thread_body
def _take_turns(shared: int) -> int:
    """Carry out jobs until none is left. Any number of threads may do so at once.

    ``shared`` has the count of turns that are taken, the count of jobs, and the jobs. Those form
    turns of about ``TURN_BYTES``. So a thread that starts late, or loses its core for a while,
    leaves its share to the others.
    """
    jobs = int64s_at(shared + 8 * _HEADER)
    mine, turn, size = claim(shared), 0, 0
    for index in range(_entry(shared, 1)):
        if size >= TURN_BYTES:
            mine = claim(shared) if turn == mine else mine
            turn, size = turn + 1, 0
        job = read_job(jobs, index)
        size += job[BYTES]
        if turn == mine:
            _carry_out(job)
    fence()
    return 0


def copy_by_row(helpers: int, jobs: Any, targets: Any) -> None:
    """``Device.copy``, in this thread and so many more."""
    _share_out(_take_turns(), helpers, jobs, targets)


@on_host
def _share_out(body: int, helpers: int, jobs: Any, targets: Any) -> None:
    """List the jobs target by target, so that each source is read in one go."""
    shared, at = np.empty(_HEADER + jobs.size, np.int64), _HEADER
    shared[0], shared[1] = 0, jobs.size // FIELDS
    for number, address in enumerate(targets):
        for part in range(len(jobs)):
            for field in range(FIELDS):
                shared[at + field] = jobs[part, number, field]
            shared[at + TARGET] += address
            at += FIELDS
    fork_join(body, shared, helpers)


@register_jitable
def copy_range(target: int, source: int, size: int) -> None:
    """Copy bytes past the cache. Call ``fence`` after the last."""
    if size < _LONG_ROW:
        memcpy(target, source, size)
    else:
        _stream(target, source, size, source + _LONG_ROW)


@on_host
def copy_ranges(ranges: Any) -> None:
    for target, source, size in ranges:
        copy_range(target, source, size)
    fence()
