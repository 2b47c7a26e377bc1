"""``read_parquet`` and its ``filters``."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..columns.block import Block
from ..context import Context
from ..devices import Array
from ..formats.identity import call, digest
from ..schema import Schema
from ..sources.parquet import Parquet, Query
from .pieces import Piece, Span
from .regroup import Regroup
from .select import Select
from .step import Step, Traits, Wanted

if TYPE_CHECKING:
    from ..sources.filters import Filters


class Scan(Step):
    schema: Schema

    def __init__(self, source: Parquet) -> None:
        self.source = source
        name = call("read_parquet", columns=tuple(source.schema), block_bytes=source.block_bytes)
        super().__init__(name, source.schema, Traits(source.block_bytes, row_groups=True))

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        with self.memo.lock:
            if self.memo.own is None:
                extents = self.source.extents()
                self.memo.own = [Piece(r, n, r.stop - r.start, group) for r, n, group in extents]
        return iter(self.memo.own)

    def data_digest(self) -> str:
        return self.source.data_digest()

    def stamp(self) -> str:
        return digest(self.call, self.index_key())

    def index_key(self) -> str:
        return self.source.index_key()

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        return self.source.read(run, [s.piece.origin.part(s.start, s.end) for s in spans], wanted)


class Where(Regroup):
    def __init__(self, upstream: Step, filters: "Filters") -> None:
        self.filters = filters
        super().__init__(upstream, filters.signature)

    def needs(self, wanted: frozenset[str]) -> frozenset[str]:
        return wanted | set(self.filters.columns)

    def apply(self, run: Context, block: Block) -> tuple[Block, Array]:
        kept = self.filters.kept(block)
        return block.take(kept), kept


def scanned(query: Query) -> Step:
    source, filters, columns = query
    step = Scan(source) if filters is None else Where(Scan(source), filters)
    return step if len(source.schema) == len(columns) else Select(step, columns)
