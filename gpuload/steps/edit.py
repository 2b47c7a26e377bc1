"""The base of the steps that keep every row where it is and change its columns."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from ..columns.block import Block
from ..context import Context
from ..devices import Host
from .pieces import Piece, Span
from .step import Derived, Step, Wanted


class Edit(Derived):
    @abstractmethod
    def apply(self, run: Context, block: Block) -> Block:
        """Change a block that has rows. It may lack the columns that nobody wants."""

    def lengths_source(self, name: str) -> str | None:
        """The input column with the same lengths, or for a scalar the same values, if any.

        Its index then serves.
        """
        return None

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        return self.upstream.pieces(run, epoch)

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        if wanted == frozenset():
            return self.upstream.read(run, spans, wanted)
        block = self.fetch(run, spans, wanted)
        return self.apply(run, block) if block.rows else block

    def population(self) -> list[Step]:
        return list(map(self.on, self.upstream.population()))

    def count(self, run: Context, pieces: Sequence[Piece]) -> None:
        self.upstream.count(run, pieces)

    def sources(self, columns: Sequence[str]) -> list[str] | None:
        sources = [source for name in columns if (source := self.lengths_source(name))]
        return sources if len(sources) == len(columns) else None

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        if (sources := self.sources(columns)) is None:
            return super().lengths(run, spans, columns, ordered)
        return self.upstream.lengths(run, spans, sources, ordered)

    def index(self, run: Context, columns: Sequence[str]) -> None:
        if (sources := self.sources(columns)) is None:
            super().index(run, columns)
        else:
            self.upstream.index(run, sources)
