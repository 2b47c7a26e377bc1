"""``mix`` takes rows from several inputs, in proportion.

Row ``j`` of an input falls due at a random time between ``j / weight`` and ``(j + 1) / weight``,
and rows come in order of time. So every prefix has the right proportions to within a row, and any
stretch of the mix can be worked out without the ones before it.
"""

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from ..columns.block import Block
from ..devices import Host
from ..formats import estimates, randomness
from ..ops.mix import Mix
from ..ops.op import Op, Wanted
from . import mixing
from .fragments import Fragment, Span, between, edges_of
from .merging import RowQueue, merged, rows_at_hand
from .planner import Names, Planner, Spans, joined_columns

# An input may come in many small parts, such as the passes of a repeat. The mix's own parts then
# start at this size and double, so that its first batch does not wait for a whole block.
_FIRST_PART_ROWS = 256


class Clock(NamedTuple):
    weight: float
    key: int

    def times(self, first: int, stop: int) -> Host:
        rows = np.arange(first, stop)
        return (rows + randomness.uniform(rows, self.key)) / self.weight

    def time(self, row: int) -> float:
        return float(self.times(row, row + 1)[0])

    def due(self, time: float) -> int:
        """How many rows fall due before ``time``."""
        rows = max(int(time * self.weight) - 2, 0)
        return rows + int((self.times(rows, rows + 5) < time).sum())


class _Part(NamedTuple):
    """The consecutive rows that one input gives to one fragment."""

    clock: Clock
    first: int
    spans: list[Span]


class _Parts(list[_Part]):
    """A fragment's origin: one for each input."""


class _Cursor:
    """An input's rows, handed out in order and counted as they are reached."""

    def __init__(self, source: Planner[Op], number: int, clock: Clock) -> None:
        def counted() -> Iterator[Span]:
            for fragment in source.fragments(number):
                source.count([fragment])
                if fragment.rows:
                    yield Span(fragment)

        self.clock, self.position, self.lap, self._rest = clock, 0, 0, counted()
        self.groups: set[Hashable] = set()  # The first few that it has given rows of.
        self.ahead = deque(islice(self._rest, estimates.MIX_SAMPLE))

    def reach(self, stop: int) -> int:
        """Look as far as row ``stop``, and return how many rows there are up to it."""
        end = self.position + sum(span.rows for span in self.ahead)
        while end < stop and (span := next(self._rest, None)) is not None:
            self.ahead.append(span)
            end += span.rows
        return min(end, stop)

    def advance(self, stop: int) -> _Part:
        part = _Part(self.clock, self.position, [])
        while self.position < stop:
            span = self.ahead.popleft()
            rows = min(span.rows, stop - self.position)
            if rows < span.rows:
                self.ahead.appendleft(span.part(rows, span.rows))
            part.spans.append(span.part(0, rows))
            self.position, self.lap = self.position + rows, span.fragment.lap
            if len(self.groups) < mixing.ENOUGH_KINDS:
                self.groups.add(span.fragment.group)
        return part


class MixPlanner(Planner[Mix]):
    def list_fragments(self, number: int) -> Iterator[Fragment]:
        seed, salt = self.op.seed, number if self.traits.shuffled else 0
        cursors = [
            _Cursor(source, number, Clock(weight, randomness.mix_key(seed, salt, i)))
            for i, (source, weight) in enumerate(zip(self.inputs, self.op.weights, strict=True))
        ]
        if not all(cursor.ahead for cursor in cursors):
            return
        samples = [[(span.rows, span.nbytes) for span in cursor.ahead] for cursor in cursors]
        period = estimates.mix_rows(samples, self.op.weights, self.traits.block_bytes)
        for group in count():
            time = end = (group + 1) * period
            for cursor in cursors:
                if (rows := cursor.reach(due := cursor.clock.due(end))) < due:
                    time = min(time, cursor.clock.time(rows))
            lap = min(cursor.lap for cursor in cursors)
            parts = _Parts(cursor.advance(cursor.clock.due(time)) for cursor in cursors)
            if spans := [span for part in parts for span in part.spans]:
                nbytes, rows = sum(s.nbytes for s in spans), sum(s.rows for s in spans)
                yield Fragment(parts, nbytes, rows, group, key=(seed, salt, group), lap=lap)
            if time < end:
                for source, cursor in zip(self.inputs, cursors, strict=True):
                    mixing.judge_sample(self, source, number, cursor.groups)
                return

    def reads(self, span: Span) -> tuple[list[tuple[Planner[Op], list[Span]]], Host]:
        """What to read from each input, and the order in which those rows then come."""
        parts = span.fragment.origin_as(_Parts)
        edges = [edges_of(part.spans) for part in parts]
        times = [p.clock.times(p.first, p.first + e[-1]) for p, e in zip(parts, edges, strict=True)]
        order = np.argsort(np.concatenate(times), kind="stable")[span.start : span.stop]
        bases = np.cumsum([0, *map(len, times)])
        owners = np.searchsorted(bases, order, "right") - 1
        reads, position = [], 0
        for i in np.flatnonzero(np.bincount(owners)).tolist():
            own = owners == i
            rows = order[own] - bases[i]
            start, stop = int(rows[0]), int(rows[-1]) + 1
            reads.append((self.inputs[i], between(parts[i].spans, edges[i], start, stop)))
            order[own] = rows - start + position
            position += len(rows)
        return reads, order

    def stream(self, spans: Spans, wanted: Wanted) -> Iterator[Block]:
        least = _FIRST_PART_ROWS
        for reads, order in map(self.reads, spans):
            sizes = [sum(span.rows for span in sources) for _, sources in reads]
            owners = np.searchsorted(np.cumsum(sizes), order, "right")
            asked = (wanted or None) if self.node.schema else None
            queues = [RowQueue(source.stream(sources, asked)) for source, sources in reads]
            while len(owners):
                for queue, rows in zip(queues, np.bincount(owners[:least]), strict=False):
                    queue.fill(rows, self.part_bytes)
                count = rows_at_hand(queues, owners)
                yield self.conformed(merged(self.device, queues, owners[:count]), asked)
                owners, least = owners[count:], 2 * least if count >= least else least

    def lengths(self, spans: Spans, columns: Names, ordered: bool) -> list[Host]:
        mixed = []
        for reads, order in map(self.reads, spans):
            parts = [source.lengths(sources, columns, ordered) for source, sources in reads]
            mixed.append([lengths.take(order) for lengths in joined_columns(parts, columns)])
        return joined_columns(mixed, columns)

    def index(self, columns: Names) -> None:
        for source in self.inputs:
            source.index(columns)
