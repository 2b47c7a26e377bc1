"""The planners of the ops that keep a range of the rows."""

from collections.abc import Iterator
from dataclasses import replace

from ..columns.block import Block
from ..devices import Host
from ..ops.op import Wanted
from ..ops.take import Take
from .fragments import Fragment, Span
from .planner import Names, Planner, Spans


class TakePlanner(Planner[Take]):
    """A fragment is a span of the input."""

    def list_fragments(self, number: int) -> Iterator[Fragment]:
        missing, fragments = self.op.count, self.upstream.fragments(number)
        while missing and (fragment := next(fragments, None)) is not None:
            self.upstream.count([fragment])
            span = Span(fragment).part(0, min(missing, Span(fragment).rows))
            missing -= span.rows
            yield replace(fragment, origin=span, nbytes=span.nbytes, size=span.rows)

    def stream(self, spans: Spans, wanted: Wanted) -> Iterator[Block]:
        return self.upstream.stream(_sources(spans), wanted)

    def lengths(self, spans: Spans, columns: Names, ordered: bool) -> list[Host]:
        if self.traits.stable:
            return super().lengths(spans, columns, ordered)
        return self.upstream.lengths(_sources(spans), columns, ordered)


def _sources(spans: Spans) -> list[Span]:
    return [span.fragment.origin_as(Span).part(span.start, span.end) for span in spans]
