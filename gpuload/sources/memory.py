"""``from_frame`` and ``from_rows``."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Any

from ..columns import frames, rows
from ..columns.block import Block, common_schema
from ..columns.column import Lists, Values, levels
from ..context import Context
from ..devices import CPU
from ..errors import DataError, whole
from ..formats.identity import call, code, digest
from ..steps.pieces import Piece, Span
from ..steps.resident import Place, pieces_of, read_places
from ..steps.step import Step, Traits, Wanted

BLOCK_BYTES = 256 << 20
_ROWS_PER_PIECE = 1024
_ROWS_PER_BLOCK = 65_536  # Or a first batch of narrow rows would wait for millions of them.


class _InMemory(Step):
    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        return read_places(run, spans, [span.piece.origin for span in spans], wanted)

    def stamp(self) -> None:
        return None


class Frame(_InMemory):
    def __init__(self, name: str, block: Block, block_bytes: int) -> None:
        self.block, self.nbytes = block, _used_bytes(block)
        traits = Traits(whole("block_bytes", block_bytes))
        super().__init__(call(name, block_bytes=traits.block_bytes), block.schema or None, traits)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"block": self.block.to(CPU)}

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        return pieces_of(self.block, self.nbytes, self.traits.block_bytes)

    def data_digest(self) -> str:
        if self.memo.own is None:
            parts = []
            for name in self.block.stored:
                with self.block.device.working("digest"):
                    column = self.block.select([name]).compacted().to(CPU).stored[name]
                lists, values = levels(column)
                arrays = [*(level.lengths for level in lists), _defined(values)]
                masks = [*(level.valid for level in lists), values.valid]
                arrays += [mask for mask in masks if mask is not None and not mask.all()]
                parts.append(
                    digest(name, column.field, *(array.ravel().view("u1").data for array in arrays))
                )
            self.memo.own = digest(*parts)
        return self.memo.own


def _defined(values: Values) -> Any:
    return values.data if values.valid is None else values.data[values.valid]


def _used_bytes(block: Block) -> int:
    """The size of the rows alone, though a sliced frame's buffers hold more."""
    total = 0
    with block.device.working("measure"):
        for column in block.stored.values():
            items = len(column)
            while isinstance(column, Lists):
                total, items, column = total + 16 * items, int(column.lengths.sum()), column.items
            total += column.data[:1].nbytes * items
    return total


def from_frame(data: Any, block_bytes: int) -> Frame:
    if frames.library(data) and hasattr(data, "columns"):
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        data = data.reset_index(named) if named else data
    elif type(data).__module__ == "polars.dataframe.frame":
        _check_polars(data.schema)
    return Frame("from_frame", frames.from_frame(data, "the data"), block_bytes)


def _check_polars(schema: Mapping[str, Any]) -> None:
    """Polars exports objects as their addresses, and 128-bit integers in a form of its own."""
    for name, dtype in schema.items():
        if re.search("Object|Int128", re.sub("'[^']*'", "", repr(dtype))):  # Names are quoted.
            raise DataError(f"column {name!r} is a Polars {dtype}; convert it or leave it out")


class GeneratedRows(_InMemory):
    """Rows from a new iterator in each pass. A piece carries its rows, as they cannot be sought."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self.function = function
        traits = Traits(BLOCK_BYTES, stable=False, streamed=True)
        super().__init__(call("from_rows", function), None, traits)

    def code_digest(self) -> str:
        return code(self.function)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        iterator, schema = iter(self.function()), None
        for number in count():
            if not (given := list(islice(iterator, _ROWS_PER_PIECE))):
                return
            block = rows.from_rows(given, schema or {})
            schema = common_schema([schema or block.schema, block.schema])
            nbytes = max(block.nbytes, block.rows * BLOCK_BYTES // _ROWS_PER_BLOCK)
            yield Piece(Place(block.conformed(schema), 0), nbytes, block.rows, number)


def from_rows(given: Any) -> Step:
    if callable(given):
        return GeneratedRows(given)
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        raise TypeError(f"from_rows takes rows; pass a {type(given).__name__} to from_frame")
    if isinstance(given, Iterator) or not isinstance(given, Iterable):
        raise TypeError(
            "from_rows needs a sequence of rows, or a function that returns a new iterator for "
            f"each epoch, not {type(given).__name__}"
        )
    return Frame("from_rows", rows.from_rows(list(given), {}), BLOCK_BYTES)
