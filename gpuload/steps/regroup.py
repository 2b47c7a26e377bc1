"""The base of the steps that turn each row into none, one or many."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from ..columns.block import Block
from ..context import Context
from ..devices import Array, Host
from .pieces import Piece, Span, edges_of
from .settle import settled
from .step import Derived, Step, Wanted, note_count


class Regroup(Derived):
    def __init__(self, upstream: Step, call: str) -> None:
        super().__init__(settled(upstream), call)

    @abstractmethod
    def apply(self, run: Context, block: Block) -> tuple[Block, Array]:
        """Return the new rows, and for each of them the ascending number of its old row."""

    def population(self) -> list[Step]:
        return list(map(self.on, self.upstream.population()))

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        return (piece.wrapped(rows=None) for piece in self.upstream.pieces(run, epoch))

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        sources = [Span(span.piece.origin) for span in spans]
        block, device = self.fetch(run, sources, wanted), run.device
        edges = edges_of(sources)
        if block.rows:
            block, parents = self.apply(run, block)
            edges = device.download(device.xp.searchsorted(parents, device.upload(edges)))
        return chosen(self, block, spans, edges)


def chosen(step: Step, block: Block, spans: Sequence[Span], edges: Host) -> Block:
    """Note the counts of the whole pieces that lie between ``edges``, and keep the spans' rows."""
    for span, start, stop in zip(spans, edges, edges[1:], strict=False):
        note_count(step, span.piece, int(stop - start))
    firsts = edges[:-1]
    return block.slices(firsts + [s.start for s in spans], firsts + [s.end for s in spans])
