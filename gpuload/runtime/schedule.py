"""Which batches each rank takes in one pass. Every rank works this out alone, and all agree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from ..batching.batchers import ByLength, Cuts
from ..devices import Host
from ..randomness import derive, uniform
from ..steps.pieces import Listing, Piece, Span
from . import lanes
from .lanes import Anchor, Chunk, Job, Lane

ENDLESS = 2**62


@dataclass(frozen=True, eq=False)
class Table:
    """Steps in order, each a range of the rows of some lane."""

    lanes: Host  # Of objects.
    cuts: Cuts

    def __len__(self) -> int:
        return len(self.cuts)

    @property
    def rows(self) -> int:
        return int((self.cuts.stops - self.cuts.starts).sum())

    @staticmethod
    def of(lane: Lane) -> "Table":
        cuts = lane.cuts()
        return Table(np.full(len(cuts), lane), cuts)

    @staticmethod
    def joined(tables: list["Table"]) -> "Table":
        cuts = [np.stack([t.cuts.starts, t.cuts.stops, t.cuts.widths]) for t in tables]
        owners = np.concatenate([np.empty(0, object), *(table.lanes for table in tables)])
        return Table(owners, Cuts(*np.concatenate([np.zeros((3, 0), np.int64), *cuts], axis=1)))

    def at(self, chosen: slice | Host) -> "Table":
        return Table(self.lanes[chosen], self.cuts.at(chosen))

    def split(self, steps: int) -> "Table":
        """Make ``steps`` steps by splitting the largest batches. Rows repeat only if too few."""
        sizes = self.cuts.stops - self.cuts.starts
        parts = np.ones_like(sizes)
        while missing := min(steps, int(sizes.sum())) - int(parts.sum()):
            largest = np.lexsort((-np.arange(len(sizes)), -sizes / parts))[:missing]
            parts[largest[parts[largest] < sizes[largest]]] += 1
        batch = np.repeat(np.arange(len(sizes)), parts)
        part = np.arange(len(batch)) - (np.cumsum(parts) - parts)[batch]
        edges = (
            self.cuts.starts[batch] - (-sizes[batch] * p // parts[batch]) for p in (part, part + 1)
        )
        table = Table(self.lanes[batch], Cuts(next(edges), next(edges), self.cuts.widths[batch]))
        return table.at(np.minimum(np.arange(steps), len(table) - 1))

    def chunks(self) -> Iterator[Chunk]:
        changes = np.flatnonzero(self.lanes[1:] != self.lanes[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(self)] if len(self) else []):
            yield from self.lanes[start].fetch(self.cuts.at(slice(start, stop)))


class Schedule:
    """The steps of ``world`` ranks: what an earlier world left over, then rounds of their own.

    A lone process, and any rank of an endless dataset, streams its rounds and counts nothing. The
    others are tables, which are made only for the ranks that are asked about.
    """

    def __init__(
        self, job: Job, pieces: Callable[[], Iterator[Piece]] | None, world: int, even: bool,
        inherited: list[Table] | None = None,
    ) -> None:  # fmt: skip
        self.job, self.world, self.even = job, world, even
        self._pieces, self._inherited = pieces, inherited
        self._endless = job.step.traits.endless
        self._indexed = False

    def _index(self) -> None:
        if not self._indexed:
            batcher = self.job.batcher
            self.job.step.index(self.job.run, batcher.by if isinstance(batcher, ByLength) else ())
            self._indexed = True

    @cached_property
    def _listing(self) -> Listing[Piece]:
        assert self._pieces is not None
        return Listing(self._pieces())

    @cached_property
    def _rounds(self) -> Listing[lanes.Round]:
        return Listing(lanes.rounds(self.job, self._listing, self.world))

    def _blocks(self, rank: int, keep: bool) -> Iterator[list[Span]]:
        """A rank's own rows. Pieces may hold their rows, so they are kept only if need be."""
        assert self._pieces is not None
        if self.world == 1:
            kept = keep or "_listing" in vars(self)
            return self.job.step.blocks(self._listing if kept else self._pieces())
        self._index()
        rounds = (
            lanes.rounds(self.job, self._pieces(), self.world) if self._endless else self._rounds
        )
        return (block for each in rounds for block in each.share(rank))

    @cached_property
    def _lanes(self) -> list[Lane]:
        self._index()
        return [Lane(self.job, self._blocks(rank, keep=True)) for rank in range(self.world)]

    def _uneven_count(self, rank: int) -> int:
        return self._lanes[rank].count if self._inherited is None else len(self._inherited[rank])

    @cached_property
    def _even_count(self) -> int:
        counts = map(self._uneven_count, range(self.world))
        return min(counts) if self.job.batcher.drop_remainder else max(counts)

    def count(self, rank: int) -> int:
        if self._endless:
            return ENDLESS
        return self._even_count if self.even else self._uneven_count(rank)

    def _uneven_table(self, rank: int) -> Table:
        return Table.of(self._lanes[rank]) if self._inherited is None else self._inherited[rank]

    def table(self, rank: int) -> tuple[Table, int]:
        """A rank's steps in a finite pass, and how many of them are not mere repeats."""
        table, steps = self._uneven_table(rank), self.count(rank)
        fresh = min(steps, table.rows)
        if steps and not len(table):  # It has no row at all, so it borrows one.
            table = self._uneven_table(next(r for r in range(self.world) if self._uneven_count(r)))
            table = table.at(slice(1))
            table = Table(
                table.lanes, Cuts(table.cuts.starts, table.cuts.starts + 1, table.cuts.widths)
            )
        if len(table) < steps:
            table = table.split(steps)
        elif self._inherited is None and isinstance(self.job.batcher, ByLength):
            # The last batches are a block's longest, so the surplus is drawn by lot.
            lots = uniform(np.arange(len(table)), derive("surplus", self.job.key, rank))
            table = table.at(np.sort(np.argsort(lots, kind="stable")[:steps]))
        if self._inherited is None and fresh:
            order = self.job.in_random_order(self._lanes[rank].block_of(table.cuts.starts[:fresh]))
            table = table.at(np.append(order, np.arange(fresh, len(table))))
        return table.at(slice(steps)), fresh

    def chunks(self, rank: int, step: int, anchor: Anchor | None) -> Iterator[Chunk]:
        """A rank's batches from ``step`` on. An anchor spares a stream the counting."""
        if not self._endless and (self._inherited or (self.world > 1 and self.even)):
            yield from self.table(rank)[0].at(slice(step, None)).chunks()
            return
        if self._inherited:
            yield from self._inherited[rank].at(slice(step, None)).chunks()
            step = max(step - len(self._inherited[rank]), 0)
        if anchor is None and step:
            self._index()
            anchor = lanes.seek(self.job, self._blocks(rank, keep=True), step)
        skip = step - (anchor := anchor or Anchor()).step
        for chunk in lanes.stream(self.job, self._blocks(rank, keep=False), anchor):
            if skip < len(chunk.cuts):
                yield chunk._replace(cuts=chunk.cuts.at(slice(skip, None)))
            skip = max(skip - len(chunk.cuts), 0)
            del chunk

    def resized(self, steps: int, world: int) -> "Schedule":
        """The rest of the pass for a new world size, once each old rank has taken ``steps``."""
        if self._endless:
            return self._resized_endless(steps, world)
        tables = map(self.table, range(self.world))
        rest = Table.joined([table.at(slice(steps, fresh)) for table, fresh in tables])
        if not self.job.batcher.drop_remainder:  # Split before dealing, so that no rank runs dry.
            rest = rest.split(min(-(-len(rest) // world) * world, rest.rows))
        return Schedule(self.job, None, world, self.even, _dealt(rest, world))

    def _resized_endless(self, steps: int, world: int) -> "Schedule":
        """What is left of the rounds that any old rank has begun is dealt; new rounds follow."""
        self._index()
        inherited, pieces = self._inherited or [Table.joined([])] * self.world, self._pieces
        assert pieces is not None
        begun = max(self._rounds_begun(r, max(steps - len(t), 0)) for r, t in enumerate(inherited))
        rounds, rests = list(islice(self._rounds, begun)), []
        for rank, earlier in enumerate(inherited):
            lane = Lane(self.job, (block for each in rounds for block in each.share(rank)))
            own = Table.of(lane)
            own = own.at(self.job.in_random_order(lane.block_of(own.cuts.starts)))
            rests.append(Table.joined([earlier, own]).at(slice(steps, None)))
        used, dealt = sum(len(each.spans) for each in rounds), _dealt(Table.joined(rests), world)
        return Schedule(self.job, lambda: islice(pieces(), used, None), world, self.even, dealt)

    def _rounds_begun(self, rank: int, steps: int) -> int:
        reached = 0

        def blocks() -> Iterator[list[Span]]:
            nonlocal reached
            for each in self._rounds:
                reached += 1
                yield from each.share(rank)

        lanes.seek(self.job, blocks(), steps)
        return reached


def _dealt(table: Table, world: int) -> list[Table]:
    edges = -(-len(table) * np.arange(world + 1) // world)
    return [table.at(slice(start, stop)) for start, stop in pairwise(edges.tolist())]
