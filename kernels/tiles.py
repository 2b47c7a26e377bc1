"""The GPU's kernels for the copy jobs of ``collate``, one for each kind of job.

A job's ``UNIT`` is here its *word*: the most bytes, up to 16, that its alignment lets a thread
move at once. ``SOURCE``, ``ITEM``, ``STRIDE`` and ``BYTES`` count words. The target is cut into
*tiles* of equally many words, so the work is even however long the rows are, and ``owners`` names
each tile's job.

Neighbouring threads move neighbouring words, so that a warp's accesses coalesce and the ends of a
row need no code of their own. A thread loads four words before it stores any, to keep the memory
busy. Places within a tile are int32s, because a GPU needs several instructions for a wider sum.
"""

from typing import Annotated, Any

import numpy as np
from numba.extending import register_jitable

from .addresses import divide, load_word, store_word
from .collate import (
    BYTES,
    ITEM,
    OFFSETS,
    PAD,
    ROWS,
    SOURCE,
    STARTS,
    STRIDE,
    TARGET,
    TILE,
    UNIT,
    WIDTH,
    locate_row,
    read_job,
)
from .kernel import Ints, Kernel

Int32s = Annotated[Any, np.int32, "in"]

TILE_WORDS = 2048
WARP = 32  # Threads that share a tile of rows.
# Threads that share a tile of a gather. With many, few columns compete for the cache at a time.
GATHERERS = 256


@register_jitable(forceinline=True)
def _extent(job: Any, tile: int) -> tuple[int, Any]:
    """The word of the target at which a tile begins, and its number of words."""
    begin = (tile - job[TILE]) * TILE_WORDS
    return begin, np.int32(min(job[BYTES] - begin, TILE_WORDS))


@register_jitable(forceinline=True)
def _int64(array: int, index: Any) -> int:
    return load_word(array + 8 * index, 8)[0]


@register_jitable(forceinline=True)
def _gather_tile(job: Any, thread: int, size: int) -> None:
    begin, words = _extent(job, thread // GATHERERS)
    source, target = size * job[SOURCE], job[TARGET] + size * begin
    index = job[STARTS] + 8 * begin
    i, last = np.int32(thread % GATHERERS), np.int32(words - 1)
    while i <= last:
        # Writing the last word several times is cheaper than testing for the end.
        j = min(np.int32(i + GATHERERS), last)
        k = min(np.int32(i + 2 * GATHERERS), last)
        m = min(np.int32(i + 3 * GATHERERS), last)
        a = load_word(source + size * _int64(index, i), size)
        b = load_word(source + size * _int64(index, j), size)
        c = load_word(source + size * _int64(index, k), size)
        d = load_word(source + size * _int64(index, m), size)
        store_word(target + size * i, size, a)
        store_word(target + size * j, size, b)
        store_word(target + size * k, size, c)
        store_word(target + size * m, size, d)
        i = np.int32(i + 4 * GATHERERS)


@Kernel
def gather_words(first: int, stop: int, jobs: Ints, owners: Int32s) -> None:
    """For jobs whose every row is one word: ``target[i] = source[starts[i]]``."""
    for thread in range(first, stop):
        job = read_job(jobs, owners[thread // GATHERERS])
        if job[UNIT] == 4:
            _gather_tile(job, thread, 4)
        elif job[UNIT] == 8:
            _gather_tile(job, thread, 8)
        elif job[UNIT] == 16:
            _gather_tile(job, thread, 16)
        elif job[UNIT] == 2:
            _gather_tile(job, thread, 2)
        else:
            _gather_tile(job, thread, 1)


@register_jitable(forceinline=True)
def _rows_holding(job: Any, low: int, high: int) -> tuple[int, int]:
    """The rows in which two words of the target lie."""
    if not job[OFFSETS]:
        size = job[WIDTH] * job[ITEM]
        return divide(low, size, 1.0 / size), divide(high, size, 1.0 / size)
    offsets, size = job[OFFSETS], job[ITEM]
    low = _int64(offsets, 0) + divide(low, size, 1.0 / size)
    high = _int64(offsets, 0) + divide(high, size, 1.0 / size)
    first, last, candidates = 0, 0, job[ROWS]
    while candidates > 1:  # Two bisections in step, which wait for memory together.
        half = candidates >> 1
        first += half if _int64(offsets, first + half) <= low else 0
        last += half if _int64(offsets, last + half) <= high else 0
        candidates -= half
    return first, last


@register_jitable(forceinline=True)
def _word_at(job: Any, row: Any, i: Any, size: int, strided: bool) -> tuple[int, int]:
    """What belongs at word ``i`` of the tile: a word of the row's data, or padding."""
    source, skipped, data, data_words = row
    place = np.uint32(i - data)
    if place >= np.uint32(data_words):
        return job[PAD], job[PAD]
    if strided:
        items = divide(skipped + place, job[ITEM], 1.0 / job[ITEM])
        return load_word(source + size * (place + items * (job[STRIDE] - job[ITEM])), size)
    pitch = np.uint32(size * min(job[STRIDE], 1))
    return load_word(source + np.int64(pitch * place), size)


@register_jitable(forceinline=True)
def _copy_tile(job: Any, thread: int, size: int, strided: bool) -> None:
    begin, words = _extent(job, thread // WARP)
    row, last = _rows_holding(job, begin, begin + words - 1)
    # Short rows go several at a time. More lanes to a row coalesce better, but each of them has to
    # locate it, so a row of n words gets about the square root of 2 n.
    lanes, rows_at_once = np.int32(WARP), np.int32(1)
    while lanes > 1 and 2 * words < lanes * lanes * (last - row):
        lanes, rows_at_once = np.int32(lanes >> 1), np.int32(2 * rows_at_once)
    row += thread % WARP * rows_at_once // WARP
    lane, target = np.int32(thread & (lanes - 1)), job[TARGET] + size * begin
    while row <= last:
        source, row_begin, data_begin, data_end, row_end = locate_row(job, row)
        i = np.int32(max(row_begin - begin, 0) + lane)
        end = np.int32(min(row_end - begin, words))
        skipped = max(begin - data_begin, 0)  # The row's data in the tiles before this one.
        data = np.int32(min(data_begin + skipped - begin, words))
        data_words = np.int32(min(max(data_end - data_begin - skipped, 0), words - data))
        source += skipped if strided or job[STRIDE] else 0
        found = size * source, skipped, data, data_words
        while i < end:
            j, k, m = np.int32(i + lanes), np.int32(i + 2 * lanes), np.int32(i + 3 * lanes)
            a, b = _word_at(job, found, i, size, strided), _word_at(job, found, j, size, strided)
            c, d = _word_at(job, found, k, size, strided), _word_at(job, found, m, size, strided)
            store_word(target + size * i, size, a)
            if j < end:
                store_word(target + size * j, size, b)
            if k < end:
                store_word(target + size * k, size, c)
            if m < end:
                store_word(target + size * m, size, d)
            i = np.int32(m + lanes)
        row += rows_at_once


@register_jitable(forceinline=True)
def _copy_tile_of_any_word(job: Any, thread: int, strided: bool) -> None:
    if job[UNIT] == 4:
        _copy_tile(job, thread, 4, strided)
    elif job[UNIT] == 8:
        _copy_tile(job, thread, 8, strided)
    elif job[UNIT] == 16:
        _copy_tile(job, thread, 16, strided)
    elif job[UNIT] == 2:
        _copy_tile(job, thread, 2, strided)
    else:
        _copy_tile(job, thread, 1, strided)


@Kernel
def copy_rows(first: int, stop: int, jobs: Ints, owners: Int32s) -> None:
    """For jobs whose rows are adjacent items of the source, or one word over and over."""
    for thread in range(first, stop):
        _copy_tile_of_any_word(read_job(jobs, owners[thread // WARP]), thread, False)


@Kernel
def copy_strided_rows(first: int, stop: int, jobs: Ints, owners: Int32s) -> None:
    """For any job, at the price of a division for each word."""
    for thread in range(first, stop):
        _copy_tile_of_any_word(read_job(jobs, owners[thread // WARP]), thread, True)
