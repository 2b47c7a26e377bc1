"""Fixing the blocks, for steps that need each row in one definite place."""

from collections.abc import Iterator, Sequence

from ..columns.block import Block, concat
from ..context import Context
from ..devices import Host
from .pieces import Piece, Span
from .step import Derived, Step, Wanted, joined, note_count


class Blockwise(Derived):
    """Each block that one process would read from upstream is one piece here."""

    def whole(self, run: Context, piece: Piece, wanted: Wanted) -> Block:
        return self.fetch(run, piece.origin, wanted)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        for number, spans in enumerate(self.blocks(self.upstream.pieces(run, epoch))):
            nbytes = sum(span.nbytes for span in spans)
            yield spans[0].piece.wrapped(origin=spans, nbytes=nbytes, rows=None, group=number)

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        parts = []
        for span in spans:
            block = self.whole(run, span.piece, wanted)
            note_count(self, span.piece, block.rows)
            parts.append(block.slice(span.start, span.end))
        return concat(run.device, parts)


class Settled(Blockwise):
    def __init__(self, upstream: Step) -> None:
        super().__init__(upstream, "", loose=False, row_groups=False)

    def count(self, run: Context, pieces: Sequence[Piece]) -> None:
        self.upstream.count(run, [span.piece for piece in pieces for span in piece.origin])
        for piece in pieces:
            piece.rows = sum(span.rows for span in piece.origin)

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        parts = [
            self.upstream.lengths(run, span.piece.origin, columns, ordered or span.stop is not None)
            for span in spans
        ]
        return [
            joined(
                [part[i][span.start : span.stop] for part, span in zip(parts, spans, strict=True)]
            )
            for i in range(len(columns))
        ]

    def index(self, run: Context, columns: Sequence[str]) -> None:
        self.upstream.index(run, columns)

    def population(self) -> list[Step]:
        return self.upstream.population()

    def walk(self) -> Iterator[Step]:
        return self.upstream.walk()


def settled(step: Step) -> Step:
    return Settled(step) if step.traits.loose else step
