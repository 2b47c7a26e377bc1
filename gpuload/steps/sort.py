"""``sort``."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ..columns.block import Block, concat
from ..columns.cast import cast
from ..columns.column import Values
from ..context import Context
from ..devices import Array
from ..formats.identity import call
from ..schema import Schema, is_float, is_object, names_of
from .pieces import Piece, Span
from .resident import pieces_of, read_places
from .step import Derived, Step, Wanted


class Sort(Derived):
    def __init__(self, upstream: Step, columns: Sequence[str]) -> None:
        self.columns = names_of("columns", columns)
        if not self.columns:
            raise ValueError("sort needs at least one column")
        if upstream.traits.endless:
            raise ValueError("an endless dataset cannot be sorted; sort before repeat")
        traits = {"shuffled": False, "loose": False, "row_groups": False, "streamed": False}
        super().__init__(upstream, call("sort", *self.columns), **traits)

    def output(self, schema: Schema) -> Schema:
        for name in self.columns:
            if schema.field(name).shape:
                raise ValueError(f"column {name!r} is {schema[name]}; sort by scalar columns")
        return schema

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        with self.memo.lock:
            pieces = self.memo.own or self._sorted(run, epoch)
            self.memo.own = pieces if self.traits.stable else None
        return iter(pieces)

    def _sorted(self, run: Context, epoch: int) -> list[Piece]:
        blocks = list(self.blocks(self.upstream.pieces(run, epoch)))
        block = concat(run.device, [self.fetch(run, spans, None) for spans in blocks])
        for name in reversed(self.columns if block.rows else ()):
            block = block.take(_order(block, name))
        nbytes = sum(span.nbytes for spans in blocks for span in spans)
        return list(pieces_of(block, nbytes, self.traits.block_bytes))

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        return read_places(run, spans, [span.piece.origin for span in spans], wanted)


def _order(block: Block, name: str) -> Array:
    """Ascending and stable, with NaN and then nulls last."""
    device, column = block.device, block.column(name)
    if pa.types.is_null(column.field.type):
        return device.xp.arange(block.rows, dtype=np.int64)
    if is_object(column.field.type):
        from pyarrow.compute import sort_indices

        order = sort_indices(block.select([name]).to_arrow().column(0))
        return device.upload(order.to_numpy().astype(np.int64))
    floats = is_float(column.field.type)
    column = cast(device, name, column, pa.float64(), "") if floats else column
    assert isinstance(column, Values)
    keys = column.data + 0  # A radix sort would put -0.0 before 0.0.
    if column.valid is None:
        return device.argsort(keys)
    order = device.argsort(device.xp.where(column.valid, keys, keys.dtype.type(0)))
    return order.take(device.argsort((~column.valid).take(order)))
