"""Carrying out a table of copy jobs on a GPU, with one launch for each kind of job in it."""

import numpy as np

from ..kernels import tiles
from ..kernels.collate import (
    BYTES,
    ITEM,
    LENGTHS,
    OFFSETS,
    PAD,
    SOURCE,
    STARTS,
    STRIDE,
    TARGET,
    TILE,
    UNIT,
    WIDTH,
)
from .base import Device, Host

_WIDEST_WORD = 16


def copy(device: Device, jobs: Host, targets: Host) -> None:
    jobs = jobs.swapaxes(0, 1).copy()
    jobs[..., TARGET] += targets[:, None]
    jobs = jobs[jobs[..., BYTES] > 0]
    _count_in_words(jobs)
    field = jobs.T
    item_is_word, full = field[ITEM] == 1, (field[LENGTHS] | field[OFFSETS]) == 0
    gathers = item_is_word & full & (field[WIDTH] == 1) & (field[STARTS] != 0)
    adjacent = (field[STRIDE] == field[ITEM]) | (item_is_word & (field[STRIDE] == 0))
    for kernel, threads, chosen in [
        (tiles.gather_words, tiles.GATHERERS, jobs[gathers]),
        (tiles.copy_rows, tiles.WARP, jobs[~gathers & adjacent]),
        (tiles.copy_strided_rows, tiles.WARP, jobs[~gathers & ~adjacent]),
    ]:
        if len(chosen):
            counts = -(-chosen[:, BYTES] // tiles.TILE_WORDS)
            chosen[:, TILE] = np.cumsum(counts) - counts
            owners = np.repeat(np.arange(len(chosen), dtype=np.int32), counts)
            tables = device.upload(chosen.ravel()), device.upload(owners)
            device.launch(kernel, threads * len(owners), *tables)


def _count_in_words(jobs: Host) -> None:
    """Give each job the widest word that is aligned in all of its items, and padding as wide."""
    for size in 1, 2, 4:
        jobs[:, PAD] |= (jobs[:, PAD] << 8 * size) * (jobs[:, UNIT] <= size)
    multiples = jobs[:, SOURCE] | jobs[:, ITEM] | _WIDEST_WORD
    jobs[:, UNIT] = multiples & -multiples  # The lowest bit that is set.
    jobs[:, [SOURCE, ITEM, STRIDE, BYTES]] //= jobs[:, [UNIT]]
