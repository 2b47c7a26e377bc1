"""``take``."""

from collections.abc import Iterator, Sequence

from ..columns.block import Block
from ..context import Context
from ..devices import Host
from ..errors import whole
from ..formats.identity import call
from .pieces import Piece, Span
from .settle import settled
from .step import Derived, Step, Wanted


class Take(Derived):
    def __init__(self, upstream: Step, rows: int) -> None:
        self.rows = whole("n", rows, least=0)
        super().__init__(settled(upstream), call("take", self.rows), endless=False, streamed=False)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        missing, pieces = self.rows, self.upstream.pieces(run, epoch)
        while missing and (piece := next(pieces, None)) is not None:
            self.upstream.count(run, [piece])
            span = Span(piece).part(0, min(missing, Span(piece).rows))
            missing -= span.rows
            yield piece.wrapped(origin=span, rows=span.rows, nbytes=span.nbytes)

    def population(self) -> list[Step]:
        return self.upstream.population() if self.traits.shuffled else [self]

    def _sources(self, spans: Sequence[Span]) -> list[Span]:
        return [span.piece.origin.part(span.start, span.end) for span in spans]

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        return self.upstream.read(run, self._sources(spans), wanted)

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        if self.traits.stable:
            return super().lengths(run, spans, columns, ordered)
        return self.upstream.lengths(run, self._sources(spans), columns, ordered)
