"""The planners of all ops that treat each row by itself."""

from collections.abc import Iterator, Sequence
from itertools import chain, takewhile

import numpy as np

from ..columns.block import Block, common_schema, empty
from ..devices import Host
from ..ops.op import FlatMapOp, RowOp, Wanted
from ..schema import Schema
from .fragments import Fragment, Span, Uncounted, edges_of
from .memo import MEMO, Fact
from .planner import Names, Planner, Spans

_INFERRED = Fact[Schema]()


class RowPlanner(Planner[RowOp]):
    """The rows stay where they are, so the input's fragments and counts serve."""

    def list_fragments(self, number: int) -> Iterator[Fragment]:
        return self.upstream.fragments(number)

    def stream(self, spans: Spans, wanted: Wanted) -> Iterator[Block]:
        if wanted == frozenset():
            return self.upstream.stream(spans, wanted)
        return chain.from_iterable(map(self._applied, self.fetch(spans, wanted)))

    def _applied(self, block: Block) -> Iterator[Block]:
        if block.rows:
            inferred = self.node.schema is None and self.op.schema(block.schema) is None
            block = self.op.apply(block, self.context)
            yield self.widened(block) if inferred else block

    def widened(self, block: Block) -> Block:
        """Keep inferred types from narrowing again, in a block of few rows or of only nulls."""
        with MEMO.exclusive(self.node):
            seen = MEMO.get(self.node, _INFERRED) or block.schema
            schema = MEMO.put(self.node, _INFERRED, common_schema([seen, block.schema]))
        return block.conformed(schema)

    def count(self, fragments: Sequence[Fragment]) -> None:
        self.upstream.count(fragments)

    def sources(self, columns: Names) -> list[str] | None:
        """The input columns that have the lengths of these, if all have one."""
        schema = self.upstream.node.schema or Schema()
        sources = [source for name in columns if (source := self.op.unchanged(name, schema))]
        return sources if len(sources) == len(columns) else None

    def lengths(self, spans: Spans, columns: Names, ordered: bool) -> list[Host]:
        if (sources := self.sources(columns)) is None:
            return super().lengths(spans, columns, ordered)
        return self.upstream.lengths(spans, sources, ordered)

    def index(self, columns: Names) -> None:
        if (sources := self.sources(columns)) is None:
            super().index(columns)
        else:
            self.upstream.index(sources)


class FlatMapPlanner(Planner[FlatMapOp]):
    """A fragment holds what became of one input fragment."""

    def list_fragments(self, number: int) -> Iterator[Fragment]:
        return (each.derived(each, Uncounted()) for each in self.upstream.fragments(number))

    def stream(self, spans: Spans, wanted: Wanted) -> Iterator[Block]:
        device, sources = self.device, [Span(span.fragment.parent) for span in spans]
        firsts = [0]  # Where each fragment that has begun does so, among the rows made.
        used = made = 0
        for block in chain(self.fetch(sources, wanted), [empty(device)]):
            counted = takewhile(lambda source: source.fragment.rows is not None, sources)
            ends = edges_of(counted)[len(firsts) :] - used
            ends, used = ends[ends <= block.rows], used + block.rows
            if block.rows:
                block, parents = self.op.apply(block, self.context)
                ends = device.download(device.xp.searchsorted(parents, device.upload(ends)))
            for end in (made + ends).tolist():
                self.record(spans[len(firsts) - 1].fragment, end - firsts[-1])
                firsts.append(end)
            begun = zip(spans, firsts, [*firsts[1:], made + block.rows], strict=False)
            bounds = [(a + s.start, b if s.stop is None else a + s.stop) for s, a, b in begun]
            if block.rows:
                yield block.slices(*np.clip(np.transpose(bounds) - made, 0, block.rows))
            made += block.rows
