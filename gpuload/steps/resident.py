"""Pieces of blocks that are already in memory."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ..columns.block import Block, concat
from ..context import Context
from .pieces import Piece, Span
from .step import Wanted

_PIECES_PER_BLOCK = 32  # Enough for a shuffle to mix well.


class Place(NamedTuple):
    """Where a piece's rows begin."""

    block: Block
    first: int


def pieces_of(block: Block, nbytes: int, block_bytes: int) -> Iterator[Piece]:
    """Divide a block whose rows take about ``nbytes`` in all."""
    rows = max(1, block.rows * block_bytes // (_PIECES_PER_BLOCK * max(nbytes, 1)))
    for first in range(0, block.rows, rows):
        count = min(rows, block.rows - first)
        yield Piece(Place(block, first), nbytes * count // block.rows, count, group=first)


def read_places(
    run: Context, spans: Sequence[Span], places: Sequence[Place], wanted: Wanted
) -> Block:
    """Within one block on the run's device, this copies no value."""
    parts = []
    for block, group in groupby(zip(places, spans, strict=True), lambda pair: pair[0].block):
        starts, stops = zip(*((p.first + s.start, p.first + s.end) for p, s in group), strict=True)
        with block.device.working("slice"):
            names = None if wanted is None else [name for name in block.stored if name in wanted]
            part = block.select(names).slices(starts, stops)
        parts.append(part.to(run.device))
    return concat(run.device, parts)
