"""``flatten``: the items of each row's lists become rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..columns.block import Block, empty
from ..columns.column import once_each
from ..columns.spans import enumerate_spans, offsets_of
from ..context import Context
from ..devices import Array, Host
from ..formats.identity import call
from ..kernels.flatten import open_rows
from ..schema import Field, Schema
from .lockstep import in_lockstep
from .pieces import Piece, Span, edges_of
from .regroup import Regroup
from .settle import settled
from .step import Derived, Step, Wanted


def _lists(schema: Schema) -> list[str]:
    names = [name for name, field in schema.items() if field.shape]
    if not names:
        raise ValueError(f"flatten needs a list column, and there is none among {list(schema)}")
    return names


class _Flattening(Derived):
    def output(self, schema: Schema) -> Schema:
        _lists(schema)
        return Schema({name: Field(field.type, field.shape[1:]) for name, field in schema.items()})

    def needs(self, wanted: frozenset[str]) -> frozenset[str]:
        assert self.upstream.schema is not None
        return wanted | {_lists(self.upstream.schema)[0]}


def _lengths(block: Block) -> Array:
    name = _lists(block.schema)[0]
    return in_lockstep(block, [name], "flatten")[name].lengths


def _items(block: Block, rows: Array, places: Array) -> Block:
    """Item ``places[i]`` of row ``rows[i]``, for each ``i``. Scalars are repeated."""
    lists = in_lockstep(block, _lists(block.schema), "flatten")
    steps = {column.step for column in lists.values()}
    locate = {step: once_each(lambda s, step=step: s.take(rows) + places * step) for step in steps}  # type: ignore[misc]
    index = {name: locate[column.step](column.starts) for name, column in lists.items()}
    items = {name: column.items for name, column in lists.items()}
    return block.take(rows).merged(Block(block.device, items, len(rows), index))


class Flatten(_Flattening, Regroup):
    def __init__(self, upstream: Step) -> None:
        super().__init__(upstream, "flatten()")

    def apply(self, run: Context, block: Block) -> tuple[Block, Array]:
        offsets = offsets_of(run.device, _lengths(block))
        rows, places = enumerate_spans(run.device, offsets, int(offsets[-1]))
        return _items(block, rows, places), rows


class _Open(NamedTuple):
    """Rows of one upstream piece, each with the turn of its first item."""

    piece: Piece
    rows: Host
    opened: Host
    lengths: Host


class Interleave(_Flattening):
    """Takes items in turn. A piece is the turns from the opening of one upstream piece to the next.

    Which rows are still open depends on all lengths before, so listing the pieces reads those.
    """

    def __init__(self, upstream: Step, slots: int) -> None:
        self.slots = slots
        super().__init__(settled(upstream), call("flatten", cycle_length=slots), positions=None)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        free, held = np.arange(self.slots), list[_Open]()
        for piece in self.upstream.pieces(run, epoch):
            block = self.fetch(run, [Span(piece)], frozenset())
            if block.rows:
                first, lengths = int(free.min()), run.device.download(_lengths(block))
                held.append(_Open(piece, np.arange(block.rows), open_rows(lengths, free), lengths))
                yield self._piece(held, first, stop := int(free.min()))
                held = [rest for rows in held if len((rest := self._after(rows, stop)).rows)]
        if held:
            yield self._piece(held, int(free.min()), int(free.max()))

    def _after(self, held: _Open, turn: int) -> _Open:
        kept = self._taken(held, turn) < held.lengths
        return _Open(held.piece, held.rows[kept], held.opened[kept], held.lengths[kept])

    def _taken(self, held: _Open, turn: int) -> Host:
        """How many items of each row come before ``turn``."""
        return np.clip(-((held.opened - turn) // self.slots), 0, held.lengths)

    def _piece(self, held: list[_Open], first: int, stop: int) -> Piece:
        rows = sum(int((self._taken(part, stop) - self._taken(part, first)).sum()) for part in held)
        return held[-1].piece.wrapped(origin=(list(held), first, stop), rows=rows)

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        device, spans = run.device, [span for span in spans if span.rows]
        if not spans:
            return empty(device)
        sources = list({Span(part.piece): None for s in spans for part in s.piece.origin[0]})
        block = self.fetch(run, sources, wanted)
        at = dict(zip((source.piece for source in sources), edges_of(sources), strict=False))
        chosen = []
        for span in spans:
            held, first, stop = span.piece.origin
            table = [
                [
                    part.rows + at[part.piece],
                    part.opened,
                    *(self._taken(part, t) for t in (first, stop)),
                ]
                for part in held
            ]
            rows, opened, begins, ends = map(device.upload, np.concatenate(table, axis=1))
            offsets = offsets_of(device, ends - begins)
            owners, places = enumerate_spans(device, offsets, Span(span.piece).rows)
            places += begins.take(owners)
            order = device.argsort(opened.take(owners) + places * self.slots)[
                span.start : span.stop
            ]
            chosen.append((rows.take(owners.take(order)), places.take(order)))
        return _items(block, *(device.concatenate(list(c)) for c in zip(*chosen, strict=True)))
