"""Dealing the rows of a pass to the ranks, and counting the batches of one rank's shard."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice

import numpy as np

from ..batching.batchers import Batcher, ByLength, BySize, Cuts
from ..devices import Host
from ..errors import DataError
from ..formats import estimates
from ..formats.randomness import uniform
from ..formats.state import Anchor
from ..ops.op import Op
from ..threads import cached_property
from .fragments import Fragment, Span, between, blocks, edges_of
from .planner import Planner

_MAX_BARREN_BLOCKS = 1000


@dataclass(frozen=True)
class Pass:
    """What all ranks have in common in one pass."""

    planner: Planner[Op]
    batcher: Batcher
    key: int

    def rows_of(self, blocks: list[list[Span]]) -> list[int]:
        self.planner.count([span.fragment for block in blocks for span in block])
        return [sum(span.rows for span in block) for block in blocks]

    def bucket_cuts(self, block: list[Span]) -> Cuts:
        """The cuts that bucketing will find in a block, from the lengths alone."""
        batcher = self.batcher
        assert isinstance(batcher, ByLength)
        lengths = self.planner.lengths(block, batcher.by, batcher.needs_order)
        return batcher.cut(batcher.keys(np, lengths))

    def in_random_order(self, block_of: Host, first_step: int = 0) -> Host:
        """Reorder batches within their blocks, in which they ascend in length.

        Each step draws a quantile, the same on every rank, and gets the batch that is nearest to
        it. So ranks meet long batches, and short ones, at the same steps.
        """
        order = np.arange(len(block_of))
        if isinstance(self.batcher, ByLength) and self.planner.traits.shuffled:
            order[np.lexsort((uniform(first_step + order, self.key), block_of))] = order.copy()
        return order

    def barren_after(self, barren: int, batches: int) -> int:
        """Count the latest blocks that gave no batch, so that an endless search for one ends."""
        if batches or not self.planner.traits.endless:
            return 0
        if barren == _MAX_BARREN_BLOCKS:
            raise DataError(
                f"{barren} blocks in a row gave this rank no full batch, since bucket works within "
                "one block of one pass; use smaller batches, or leave out drop_remainder"
            )
        return barren + 1

    def seek(self, blocks: Iterable[list[Span]], step: int) -> Anchor:
        """Find the anchor for a step by counting."""
        done = number = barren = 0
        for block in blocks:
            if isinstance(self.batcher, BySize):
                (rows,), before = self.rows_of([block]), step * self.batcher.size
                if done + rows > before:
                    return Anchor(number, before - done, step)
                done += rows
            else:
                if done + (batches := len(self.bucket_cuts(block))) > step:
                    return Anchor(number, 0, done)
                done += batches
                if edges_of(block)[-1]:
                    barren = self.barren_after(barren, batches)
            number += 1
        return Anchor(number, 0, step)


class Deal:
    """Fragments whose rows are divided evenly, a range to each rank.

    The rows that are left over go to the ranks from ``turn`` on, in a circle.
    """

    def __init__(self, planner: Planner[Op], spans: list[Span], world: int, turn: int):
        planner.count([span.fragment for span in spans])
        self.spans, self.world, self.turn = spans, world, turn
        self.edges, self.block_bytes = edges_of(self.spans), planner.traits.block_bytes

    def blocks(self, rank: int) -> Iterator[list[Span]]:
        if self.world == 1:
            return blocks(self.spans, self.block_bytes)
        rows, spare = divmod(int(self.edges[-1]), self.world)
        wrapped = max(self.turn + spare - self.world, 0)
        start, stop = (
            r * rows + min(r, wrapped) + min(max(r - self.turn, 0), spare) for r in (rank, rank + 1)
        )
        return blocks(between(self.spans, self.edges, start, stop), self.block_bytes)


def deals(planner: Planner[Op], fragments: Iterable[Fragment], world: int) -> Iterator[Deal]:
    """One for each pass of a repeat, or in an endless dataset for a few blocks of each rank."""
    turn, limit = 0, estimates.BLOCKS_DEALT_AT_ONCE * world if planner.traits.endless else None
    for _, in_pass in groupby(fragments, lambda fragment: fragment.turn):
        grouped = planner.blocks(in_pass)
        while some := list(chain.from_iterable(islice(grouped, limit))):
            yield (deal := Deal(planner, some, world, turn))
            turn = (turn + int(deal.edges[-1])) % world


class Shard:
    """One rank's blocks, counted beforehand, so that any of its batches can be asked for.

    Rows are numbered through all its blocks, each in the order in which it is batched.
    """

    def __init__(self, pass_: Pass, blocks: Iterable[list[Span]]) -> None:
        self.pass_, self.blocks = pass_, list(blocks)

    @cached_property
    def edges(self) -> Host:
        return np.cumsum([0, *self.pass_.rows_of(self.blocks)])

    def cuts(self) -> Cuts:
        if isinstance(self.pass_.batcher, BySize):
            return self.pass_.batcher.cut(int(self.edges[-1]))
        each = list(map(self.pass_.bucket_cuts, self.blocks))
        return Cuts.joined(map(Cuts.shifted, each, self.edges))

    @cached_property
    def count(self) -> int:
        return len(self.cuts())

    def block_of(self, rows: Host) -> Host:
        return np.searchsorted(self.edges, rows, "right") - 1
