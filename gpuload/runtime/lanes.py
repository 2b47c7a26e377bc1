"""Dealing an epoch's rows to ranks, and batching one rank's share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import numpy as np

from ..batching.batchers import Batcher, ByLength, BySize, Cuts
from ..columns.block import Block, concat
from ..context import Context
from ..devices import Host
from ..errors import DataError
from ..randomness import uniform
from ..steps.pieces import Piece, Span, between, blocks, edges_of
from ..steps.step import Step

_MAX_BARREN_BLOCKS = 1000


@dataclass(frozen=True)
class Job:
    """What every lane of one pass has in common."""

    run: Context
    step: Step
    batcher: Batcher
    key: int  # The same on all ranks.

    def read(self, spans: Sequence[Span]) -> Block:
        return self.step.read(self.run, spans, None)

    def barren_after(self, barren: int, batches: int) -> int:
        """Count the latest blocks that gave no batch, so that an endless search for one ends."""
        if batches or not self.step.traits.endless:
            return 0
        if barren == _MAX_BARREN_BLOCKS:
            raise DataError(
                f"{barren} blocks in a row gave this rank no full batch, since bucket works within "
                "one block of one pass; use smaller batches, or leave out drop_remainder"
            )
        return barren + 1

    def in_random_order(self, block_of: Host, first_step: int = 0) -> Host:
        """Reorder batches within their blocks, in which they ascend in length.

        Each step draws a quantile, the same on every rank, and gets the batch that is nearest to
        it. So ranks meet long batches, and short ones, at the same steps.
        """
        order = np.arange(len(block_of))
        if isinstance(self.batcher, ByLength) and self.step.traits.shuffled:
            order[np.lexsort((uniform(first_step + order, self.key), block_of))] = order.copy()
        return order


class Anchor(NamedTuple):
    """A place from which a lane can be read without counting what came before."""

    block: int = 0
    row: int = 0  # Rows of that block that earlier batches took.
    step: int = 0


class Chunk(NamedTuple):
    """Consecutive batches, all from one block."""

    block: Block
    cuts: Cuts
    anchor: Anchor | None = None  # For resuming inside the chunk,
    after: Anchor | None = None  # and right after it.


class Round:
    """Pieces whose rows are divided evenly, a range to each rank."""

    def __init__(self, job: Job, pieces: list[Piece], world: int, turn: int) -> None:
        job.step.count(job.run, pieces)
        self.spans, self.world, self.turn = list(map(Span, pieces)), world, turn
        self.edges, self.block_bytes = edges_of(self.spans), job.step.traits.block_bytes

    def share(self, rank: int) -> Iterator[list[Span]]:
        """A rank's blocks."""
        if self.world == 1:
            return blocks(self.spans, self.block_bytes)
        rows, spare = divmod(int(self.edges[-1]), self.world)

        def spares_before(rank: int) -> int:  # They go to the ranks from ``turn`` on, in a circle.
            wrapped = max(self.turn + spare - self.world, 0)
            return min(rank, wrapped) + min(max(rank - self.turn, 0), spare)

        start, stop = (r * rows + spares_before(r) for r in (rank, rank + 1))
        return blocks(between(self.spans, self.edges, start, stop), self.block_bytes)


def rounds(job: Job, pieces: Iterable[Piece], world: int) -> Iterator[Round]:
    """A round is a lap, or in an endless dataset no more than a few blocks for each rank."""
    turn, limit = 0, 4 * world if job.step.traits.endless else None
    for _, lap in groupby(pieces, lambda piece: piece.lap):
        grouped = job.step.blocks(lap)
        while some := [span.piece for block in islice(grouped, limit) for span in block]:
            yield (made := Round(job, some, world, turn))
            turn = (turn + int(made.edges[-1])) % world


def stream(job: Job, blocks: Iterable[list[Span]], anchor: Anchor) -> Iterator[Chunk]:
    """Batch a rank's blocks as they are read, from an anchor on."""
    numbered = islice(enumerate(blocks), anchor.block, None)
    if isinstance(job.batcher, BySize):
        return _stream_by_size(job, job.batcher, numbered, anchor)
    return _stream_by_length(job, job.batcher, numbered, anchor.step)


def _stream_by_length(
    job: Job, batcher: ByLength, numbered: Iterable[tuple[int, list[Span]]], step: int
) -> Iterator[Chunk]:
    barren = 0
    for number, spans in numbered:
        block = job.read(spans)
        if block.rows:
            block, cuts = batcher.arrange(block)
            barren = job.barren_after(barren, len(cuts))
            order = job.in_random_order(np.zeros(len(cuts)), step)
            anchor, step = Anchor(number, 0, step), step + len(cuts)
            yield Chunk(block, cuts.at(order), anchor, Anchor(number + 1, 0, step))
        del block


def _stream_by_size(
    job: Job, batcher: BySize, numbered: Iterable[tuple[int, list[Span]]], anchor: Anchor
) -> Iterator[Chunk]:
    size, device, skip = batcher.size, job.run.device, anchor.row
    held: list[Block] = []

    def chunk(block: Block, cuts: Cuts, number: int, row: int, rows: int) -> Chunk:
        nonlocal anchor
        place = (number + 1, 0) if row == rows else (number, row)
        before, anchor = anchor, Anchor(*place, anchor.step + len(cuts))
        return Chunk(block, cuts, before, anchor)

    for number, spans in numbered:
        block, row, skip = job.read(spans), skip, 0
        if held:
            row = min(size - sum(part.rows for part in held), block.rows)
            held.append(block.slice(0, row).trimmed())
            if sum(part.rows for part in held) == size:
                yield chunk(concat(device, held), batcher.cut(size), number, row, block.rows)
                held = []
        stop = block.rows - (block.rows - row) % size
        if row < stop:
            yield chunk(block.slice(row, stop), batcher.cut(stop - row), number, stop, block.rows)
        if stop < block.rows:
            held.append(block.slice(stop, block.rows).trimmed())
        del block
    if held:
        rest = concat(device, held)
        yield chunk(rest, batcher.cut(rest.rows), number, 0, 0)


def dry_cuts(job: Job, batcher: ByLength, spans: list[Span]) -> Cuts:
    """The cuts that ``arrange`` will find, from the lengths alone."""
    lengths = job.step.lengths(job.run, spans, batcher.by, batcher.needs_order)
    return batcher.cut(batcher.keys(np, lengths))


def seek(job: Job, blocks: Iterable[list[Span]], step: int) -> Anchor:
    """Find the anchor for a step by counting."""
    batcher, done, number, barren = job.batcher, 0, 0, 0
    for block in blocks:
        if isinstance(batcher, BySize):
            job.step.count(job.run, [span.piece for span in block])
            rows = int(edges_of(block)[-1])
            if done + rows > step * batcher.size:
                return Anchor(number, step * batcher.size - done, step)
            done += rows
        else:
            batches = len(dry_cuts(job, batcher, block))
            if done + batches > step:
                return Anchor(number, 0, done)
            done += batches
            if edges_of(block)[-1]:
                barren = job.barren_after(barren, batches)
        number += 1
    return Anchor(number, 0, step)


class Lane:
    """A finite share, counted beforehand, so that any range of its rows can be asked for.

    Rows are numbered through all its blocks, each in the order in which it is batched.
    """

    def __init__(self, job: Job, blocks: Iterable[list[Span]]) -> None:
        self.job, self.blocks = job, list(blocks)

    @cached_property
    def edges(self) -> Host:
        self.job.step.count(self.job.run, [span.piece for block in self.blocks for span in block])
        return np.cumsum([0, *(sum(span.rows for span in block) for block in self.blocks)])

    def cuts(self) -> Cuts:
        batcher = self.job.batcher
        if isinstance(batcher, BySize):
            return batcher.cut(int(self.edges[-1]))
        each = [dry_cuts(self.job, batcher, block) for block in self.blocks]
        table = [
            np.stack([cuts.starts + first, cuts.stops + first, cuts.widths])
            for cuts, first in zip(each, self.edges, strict=False)
        ]
        return Cuts(*np.concatenate([np.zeros((3, 0), np.int64), *table], axis=1))

    @cached_property
    def count(self) -> int:
        return len(self.cuts())

    def block_of(self, rows: Host) -> Host:
        return np.searchsorted(self.edges, rows, "right") - 1

    def fetch(self, cuts: Cuts) -> Iterator[Chunk]:
        """Read the blocks that these batches are in, and no others."""
        firsts, lasts, edges = self.block_of(cuts.starts), self.block_of(cuts.stops - 1), self.edges
        changes = (np.diff(firsts, prepend=-1) != 0) | (np.diff(lasts, prepend=-1) != 0)
        held: dict[int, Block] = {}
        for a, b in pairwise([*np.flatnonzero(changes).tolist(), len(cuts)]):
            some, parts = cuts.at(slice(a, b)), []
            start, stop = int(some.starts.min()), int(some.stops.max())
            for number in range(firsts[a], lasts[a] + 1):
                if number not in held:
                    held.clear()
                    held[number] = self._arranged(number)
                first, end = edges[number : number + 2].tolist()
                part = held[number].slice(max(start, first) - first, min(stop, end) - first)
                parts.append(part if firsts[a] == lasts[a] else part.trimmed())
                del part
            shifted = Cuts(some.starts - start, some.stops - start, some.widths)
            yield Chunk(concat(self.job.run.device, parts), shifted)

    def _arranged(self, number: int) -> Block:
        job, spans = self.job, self.blocks[number]
        block = job.read(spans)
        if isinstance(job.batcher, BySize) or not block.rows:
            return block
        block, cuts = job.batcher.arrange(block)
        planned = dry_cuts(job, job.batcher, spans)
        if not (
            np.array_equal(cuts.stops, planned.stops)
            and np.array_equal(cuts.widths, planned.widths)
        ):
            raise DataError(
                f"the lengths of {', '.join(map(repr, job.batcher.by))} differ from those that the "
                "steps were counted with; a function that decides lengths must be deterministic"
            )
        return block
